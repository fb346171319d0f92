//! Whether a deploy has succeeded or failed.

use berth_model::command::Change;
use berth_model::limits::{FAILED_STARTS_PER_DEPLOY, SETBACKS_PER_DEPLOY};
use berth_model::report::{Condition, Failure};
use berth_model::state::{Deployment, Phase, Replica, Stage};
use berth_model::units::show_duration;

use crate::rollout::Step;
use crate::{Pending, View, back_off};

pub fn outcome<'a>(
    view: View<'a>,
    deployment: &'a Deployment,
    pending: Option<&Pending>,
) -> Option<Change> {
    let Phase::Deploying { .. } = deployment.phase else { return None };
    let (current, outdated) = by_template(view, deployment);
    let settings = &deployment.version.settings;
    let (ready, min) =
        (current.iter().filter(|each| view.is_ready(each)).count(), settings.scaling.min);
    if outdated.is_empty() && ready >= min as usize {
        return Some(Change::Succeed);
    }

    let never_ready = || current.iter().filter(|replica| replica.stage == Stage::Starting);
    let lives = || never_ready().filter_map(|replica| Some((replica, &view.report(replica)?.life)));
    let hopeless = lives().find_map(|(replica, life)| {
        let failure = life.last_failure.as_ref()?;
        let what = match life.condition {
            Condition::Broken => "cannot start".into(),
            Condition::Ready => return None,
            _ if life.restarts >= FAILED_STARTS_PER_DEPLOY => {
                format!("failed {} starts", life.restarts)
            }
            _ => return None,
        };
        let host = &view.state.hosts[&replica.host].name;
        let message = format!("replica {} on {host} {what}: {}", replica.id, failure.message);
        Some(Failure { message, log: failure.log.clone() })
    });
    if let Some(failure) = hopeless {
        return Some(Change::Fail(failure));
    }

    if !timed_out(view, deployment) {
        return None;
    }
    let last_failure = lives().find_map(|(_, life)| life.last_failure.as_ref());
    let timeout = show_duration(settings.deploy_timeout);
    let mut message =
        format!("{ready} of {min} replicas were ready after deployTimeout ({timeout})");
    let unfinished = lives().find_map(|(_, life)| match &life.condition {
        Condition::Preparing(text) | Condition::Waiting(text) => Some(text),
        _ => None,
    });
    let causes = [
        pending.map(|pending| &pending.reason),
        unfinished,
        last_failure.map(|last| &last.message),
    ];
    for cause in causes.into_iter().flatten() {
        message += &format!("; {cause}");
    }
    let log = last_failure.map(|failure| failure.log.clone()).unwrap_or_default();
    Some(Change::Fail(Failure { message, log }))
}

/// The live replicas that have the current template, and the others.
fn by_template<'a>(
    view: View<'a>,
    deployment: &'a Deployment,
) -> (Vec<&'a Replica>, Vec<&'a Replica>) {
    view.live(deployment).partition(|replica| replica.template == deployment.version.template)
}

/// Fails a deploy whose `next` step could only go back to a host that has let it down.
pub fn out_of_hosts<'a>(
    view: View<'a>,
    deployment: &'a Deployment,
    next: &Step,
) -> Option<Failure> {
    let Phase::Deploying { .. } = deployment.phase else { return None };
    let setbacks = || back_off::recent_setbacks(view, deployment);
    let (host, latest) = setbacks().max_by_key(|(_, setback)| setback.at)?;
    let attempts = setbacks().fold(0, |sum, (_, setback)| setback.count.saturating_add(sum));
    let (current, outdated) = by_template(view, deployment);
    let is_short =
        current.len() < deployment.version.settings.scaling.min as usize || !outdated.is_empty();
    let none_untried = match next {
        Step::Change(Change::Place { host, .. }) => {
            deployment.setbacks.on(*host).is_some()
                // A large fleet is not tried to its end.
                || (deployment.setbacks.is_full() && !current.iter().any(|it| view.is_ready(it)))
        }
        Step::Pending(pending) => pending.backing_off,
        _ => false,
    };
    (attempts >= SETBACKS_PER_DEPLOY && is_short && none_untried).then(|| {
        let (host, cause) = (&view.state.hosts[&host].name, &latest.cause);
        Failure::without_log(format!(
            "{attempts} attempts to prepare a replica failed, the last on {host}: {cause}"
        ))
    })
}

pub fn timed_out<'a>(view: View<'a>, deployment: &'a Deployment) -> bool {
    let Phase::Deploying { since, .. } = deployment.phase else { return false };
    // Time in which this scheduler was not running says nothing about the deploy.
    view.now.since(since.max(view.listening_since())) >= deployment.version.settings.deploy_timeout
        // Nor does the wait for an old replica's streams, which has its own deadline.
        && !view.present(deployment).any(|replica| replica.is_stopping() && view.report(replica).is_some())
}
