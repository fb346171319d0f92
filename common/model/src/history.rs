//! The JSON body that gives a deployment's load history, with what is needed to replay it.

use serde::{Deserialize, Serialize};

use crate::spec::Scaling;
use crate::units::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub scaling: Scaling,
    /// As stated.
    pub concurrency_limit: Option<u32>,
    pub has_gpu: bool,
    /// The usual time that a replica has taken to start.
    pub startup_seconds: Option<f64>,
    /// Earlier minutes were served with other resources.
    pub sized_since: Timestamp,
    /// Oldest first. One that is left out is unknown.
    pub minutes: Vec<MinuteLoad>,
}

/// The means of [`crate::state::Minute`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MinuteLoad {
    /// When it began.
    pub at: Timestamp,
    pub requests_per_second: Option<f32>,
    pub running: Option<f32>,
    pub cpu: Option<f32>,
    pub gpu: Option<f32>,
}

impl History {
    /// The concurrency limit in force.
    pub fn limit(&self) -> Option<u32> {
        self.concurrency_limit.or(self.scaling.implied_limit())
    }
}
