//! Whether a deploy has succeeded or failed.

use berth_model::command::Change;
use berth_model::ids::Key;
use berth_model::limits::{FAILED_STARTS_PER_DEPLOY, SETBACKS_PER_DEPLOY};
use berth_model::report::{Condition, Failure, Life};
use berth_model::state::{Deployment, Phase, Replica, Stage};
use berth_model::units::show_duration;

use crate::rollout::Step;
use crate::{Pending, View, back_off, scaling};

pub fn outcome<'a>(
    view: View<'a>,
    key: &Key,
    deployment: &'a Deployment,
    pending: Option<&Pending>,
) -> Option<Change> {
    let Phase::Deploying { .. } = deployment.phase else { return None };
    let (current, outdated) = by_template(view, deployment);
    let settings = &deployment.version.settings;
    let ready = current.iter().filter(|each| view.is_ready(each)).count();
    let Counts { required, min } = Counts::of(view, key, deployment);
    if outdated.is_empty() && ready >= required {
        return Some(Change::Succeed);
    }

    // Those that are not required may fail, but an update goes no further than its first failure.
    let spare = if outdated.is_empty() { min - required } else { 0 };
    if let Some(failure) = hopeless(view, &current).nth(spare) {
        return Some(Change::Fail(failure));
    }

    let lives = || never_ready(view, &current);
    if !timed_out(view, deployment) {
        return None;
    }
    let last_failure = lives().find_map(|(_, life)| life.last_failure.as_ref());
    let timeout = show_duration(settings.deploy_timeout);
    let mut message =
        format!("{ready} of {required} replicas were ready after deployTimeout ({timeout})");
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

pub struct Counts {
    /// With this many ready, a deploy has succeeded.
    pub required: usize,
    min: usize,
}

impl Counts {
    /// Even with a min of 0, only a replica that starts shows that a template works.
    pub fn of<'a>(view: View<'a>, key: &Key, deployment: &'a Deployment) -> Self {
        let subject = view.subject(key, deployment);
        let is_untried = subject.is_deploying
            && deployment.fallback().is_none_or(|it| it.template != subject.template);
        let min = scaling::bounds(&subject).min.max(is_untried.into()).min(deployment.desired);
        let required = subject.scaling.required.map_or(min, |required| required.min(min));
        Self { required: required as usize, min: min as usize }
    }
}

fn never_ready<'a>(
    view: View<'a>,
    replicas: &[&'a Replica],
) -> impl Iterator<Item = (&'a Replica, &'a Life)> {
    let starting = replicas.iter().filter(|replica| replica.stage == Stage::Starting);
    starting.filter_map(move |replica| Some((*replica, &view.report(replica)?.life)))
}

pub fn hopeless<'a>(view: View<'a>, replicas: &[&'a Replica]) -> impl Iterator<Item = Failure> {
    never_ready(view, replicas).filter_map(move |(replica, life)| {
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
    })
}

/// For a deploy that succeeded with fewer than min, the errors of the rest.
pub fn shortfall<'a>(view: View<'a>, key: &Key, deployment: &'a Deployment) -> Option<String> {
    const ERRORS_SHOWN: usize = 3;
    deployment.version.settings.scaling.required.filter(|_| deployment.phase == Phase::Deployed)?;
    let (current, _) = by_template(view, deployment);
    let ready = current.iter().filter(|each| view.is_ready(each)).count();
    let min = Counts::of(view, key, deployment).min;
    let errors = never_ready(view, &current).filter_map(|(replica, life)| {
        Some(format!("; replica {}: {}", replica.id, life.last_failure.as_ref()?.message))
    });
    let errors: String = errors.take(ERRORS_SHOWN).collect();
    (ready < min).then(|| format!("deployed with {ready} of min {min} replicas ready{errors}"))
}

/// Ends a deployment that has been at zero for longer than the cluster allows.
pub fn undeploy(view: View, key: &Key, deployment: &Deployment) -> Option<Change> {
    let limit = view.state.undeploy_after?;
    let at_zero = deployment.resizes.back().filter(|resize| resize.to == 0)?;
    let has_listened = view.seen.scaler(key)?.knows_all_work(view.now);
    let fix = deployment.listing().map_or("apply it again", |_| "deploy the model in its place");
    (has_listened && view.now.since(at_zero.at) >= limit).then(|| Change::Undeploy {
        reason: format!("undeployed after {} at zero; {fix}", show_duration(limit)),
    })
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
    key: &Key,
    deployment: &'a Deployment,
    next: &Step,
) -> Option<Failure> {
    let Phase::Deploying { .. } = deployment.phase else { return None };
    let setbacks = || back_off::recent_setbacks(view, deployment);
    let (host, latest) = setbacks().max_by_key(|(_, setback)| setback.at)?;
    let attempts = setbacks().fold(0, |sum, (_, setback)| setback.count.saturating_add(sum));
    let (current, outdated) = by_template(view, deployment);
    let is_short =
        current.len() < Counts::of(view, key, deployment).required || !outdated.is_empty();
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
