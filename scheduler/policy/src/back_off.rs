//! How long a deployment stays off a host that could not prepare its replica.

use std::time::Duration;

use berth_model::command::Change;
use berth_model::ids::NodeId;
use berth_model::report::Condition;
use berth_model::state::{Deployment, Phase, Replica, Setback};
use berth_model::units::Timestamp;

use crate::View;

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(300);
/// After this, a host that nothing has tried again is as good as any other.
const HELD_AGAINST_FOR: Duration = Duration::from_secs(600);
/// A cause enters the replicated state.
const MAX_CAUSE_CHARS: usize = 600;

/// Takes an unprepared replica off its host.
pub fn retreat(view: View, replica: &Replica) -> Option<Change> {
    let life = &view.report(replica)?.life;
    (life.condition == Condition::Unprepared).then(|| {
        let cause = life.last_failure.as_ref().map_or("it gave no cause", |it| &it.message);
        let cause = cause.chars().take(MAX_CAUSE_CHARS).collect();
        Change::SetBack { replica: replica.id.clone(), cause }
    })
}

pub fn retry_at(setback: &Setback) -> Timestamp {
    let doubled = FIRST.saturating_mul(2u32.saturating_pow(setback.count.saturating_sub(1)));
    setback.at + doubled.min(LONGEST)
}

/// The setback that keeps the deployment off `host` for now.
pub fn barring<'a>(view: View, deployment: &'a Deployment, host: NodeId) -> Option<&'a Setback> {
    // One that lies ahead was timed by another leader's clock.
    let holds = |setback: &Setback| (setback.at..retry_at(setback)).contains(&view.now);
    let setbacks = &deployment.setbacks;
    // With so many hosts failing at once, the rest wait too.
    let all_fail = || setbacks.is_full() && setbacks.iter().all(|(_, it)| holds(it));
    match setbacks.on(host) {
        Some(own) => Some(own).filter(|own| holds(own)),
        None => setbacks.iter().next().filter(|_| all_fail()).map(|(_, any)| any),
    }
}

/// The setbacks that still count against their hosts.
pub fn recent_setbacks<'a>(
    view: View<'a>,
    deployment: &'a Deployment,
) -> impl Iterator<Item = (NodeId, &'a Setback)> {
    let is_deploying = matches!(deployment.phase, Phase::Deploying { .. });
    deployment.setbacks.iter().filter(move |(host, setback)| {
        view.state.hosts.contains_key(host)
            && (is_deploying || view.now.since(setback.at) < HELD_AGAINST_FOR)
    })
}

pub fn ends_between(deployment: &Deployment, after: Timestamp, until: Timestamp) -> bool {
    deployment.setbacks.iter().map(|(_, it)| retry_at(it)).any(|end| after < end && end <= until)
}
