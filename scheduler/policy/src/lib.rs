//! berth's decisions: how many replicas, where they go, and in what order they are replaced.
//!
//! Each is a pure function of the state, the readings and the time, and comes with its reason.

mod back_off;
mod deploy;
mod evacuation;
mod fit;
mod host_loss;
mod jobs;
mod memory;
mod observations;
mod offer;
mod placement;
mod plan;
mod quota;
mod ranking;
mod readings;
pub mod replay;
mod risk;
mod rollout;
mod scaling;
mod traffic;
mod trial;
mod victim;

pub use crate::fit::could_supply;
pub use back_off::{recent_setbacks, retry_at};
pub use host_loss::{LossWatch, is_braked};
pub use jobs::plan_jobs;
pub use memory::unremembered;
pub use observations::{Measured, MetricId, Observations, View};
pub use offer::check_offered;
pub use plan::{Explanation, Pending, Plan, explain, plan};
pub use scaling::{Flow, Sample, Scaler, Subject, Total, Verdict};

#[cfg(test)]
mod tests;
