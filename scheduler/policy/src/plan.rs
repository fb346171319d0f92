//! Puts the decisions together, for the control loop and for `berth why`.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_model::api;
use berth_model::command::{Change, Decision};
use berth_model::ids::Key;
use berth_model::report::Condition;
use berth_model::spec::Scaling;
use berth_model::state::{Deployment, Phase, Replica, Stage};

use crate::rollout::{self, Step};
use crate::trial::Trial;
use crate::{Verdict, View, deploy, risk};

/// Keeps an entry small and the leader responsive. Applying a plan brings about the next one.
pub const CHANGES_PER_PLAN: usize = 256;

#[derive(Debug, Default)]
pub struct Plan {
    pub decisions: Vec<Decision>,
    /// Deployments to plan again when room appears.
    pub pending: BTreeSet<Key>,
}

/// Replicas that are wanted, and that no host can take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub count: u32,
    pub reason: String,
    /// A host was passed over for a setback.
    pub backing_off: bool,
}

/// Plans for deployments from `due`, removing each, until the plan is full.
pub fn plan(view: View, due: &mut BTreeSet<Key>) -> Plan {
    let mut draft =
        Draft { trial: Trial::from(view), changes: Vec::new(), budget: CHANGES_PER_PLAN };
    let mut plan = Plan::default();
    while draft.budget > 0
        && let Some(key) = due.pop_first()
    {
        let Some(deployment) = view.state.deployments.get(&key) else { continue };
        if draft.decide(view, &key, deployment) {
            plan.pending.insert(key.clone());
        }
        let changes = std::mem::take(&mut draft.changes);
        if !changes.is_empty() {
            let generation = deployment.generation;
            plan.decisions.push(Decision { deployment: key, generation, changes });
        }
    }
    plan
}

/// The state as it will be, so that each choice sees those before it.
struct Draft<'a> {
    trial: Trial<'a>,
    changes: Vec<Change>,
    budget: usize,
}

impl Draft<'_> {
    /// Returns whether it waits for room, on a host or in its quota.
    fn decide(&mut self, view: View, key: &Key, deployment: &Deployment) -> bool {
        for replica in view.state.replicas_of(deployment) {
            if let Some(change) = reported_progress(view, replica) {
                if let (Change::Route { .. }, Some(took)) =
                    (&change, startup(view, deployment, replica))
                {
                    self.push(key, Change::Started { took });
                }
                self.push(key, change);
            }
        }
        if !deployment.phase.wants_replicas() || view.state.is_paused() {
            return false;
        }
        let verdict = view.verdict(key, deployment);
        if verdict.count != deployment.desired {
            self.push(key, Change::Scale { desired: verdict.count, reason: verdict.reason() });
        } else if let Some(change) = deploy::undeploy(view, key, deployment) {
            self.push(key, change);
            return false;
        }
        let pending = loop {
            if self.budget == 0 {
                return false;
            }
            let view = self.trial.view();
            let deployment = &view.state.deployments[key];
            let step = rollout::next_step(view, key, deployment);
            if let Some(failure) = deploy::out_of_hosts(view, key, deployment, &step) {
                self.push(key, Change::Fail(failure));
                return false;
            }
            match step {
                Step::Change(change) => self.push(key, change),
                Step::Pending(pending) => break Some(pending),
                Step::Nothing => break None,
            }
        };
        let view = self.trial.view();
        if let Some(outcome) =
            deploy::outcome(view, key, &view.state.deployments[key], pending.as_ref())
        {
            self.push(key, outcome);
        }
        pending.is_some() || verdict.quota_step().is_some()
    }

    fn push(&mut self, key: &Key, change: Change) {
        let applied = self.trial.apply(key, change.clone());
        debug_assert_eq!(applied, Ok(()), "{change:?}");
        self.changes.push(change);
        self.budget = self.budget.saturating_sub(1);
    }
}

/// Records that a replica has become ready, or is gone.
fn reported_progress(view: View, replica: &Replica) -> Option<Change> {
    let host = view.host(replica.host)?;
    let report = host.replicas.get(&replica.id);
    if let Stage::Stopping { revision } = replica.stage {
        // An agent that has not seen the stop might yet start it.
        let has_seen_stop =
            host.stamp.epoch == view.state.stamp.epoch && host.stamp.revision >= revision;
        return (has_seen_stop && report.is_none())
            .then(|| Change::Release { replica: replica.id.clone() });
    }
    let port = report.filter(|report| report.life.condition == Condition::Ready)?.life.port?;
    (replica.stage != Stage::Routed { port })
        .then(|| Change::Route { replica: replica.id.clone(), port })
}

/// For a replica that has just become ready. Its host's timings leave out any wait for a leader.
fn startup(view: View, deployment: &Deployment, replica: &Replica) -> Option<Duration> {
    /// For making a slice, and for the messages there and back.
    const UNTIMED: Duration = Duration::from_secs(2);
    let counts = view.state.version >= 2
        && deployment.phase.wants_replicas()
        && replica.stage == Stage::Starting
        && replica.template == deployment.version.template;
    let (life, passed) =
        (&view.report(replica).filter(|_| counts)?.life, view.now.since(replica.created));
    let timed = life.startup.map(|it| it.pull.max(it.fetch) + it.load);
    Some(timed.map_or(passed, |timed| passed.clamp(timed, timed + UNTIMED)))
}

/// The reasons behind a deployment as it stands.
#[derive(Clone, Debug, Default)]
pub struct Explanation {
    /// In force now.
    pub min: u32,
    pub max: u32,
    /// With this many ready, it counts as deployed.
    pub required: u32,
    pub count: String,
    /// The same, step by step.
    pub steps: Vec<api::Step>,
    pub pending: Option<Pending>,
    pub warnings: Vec<String>,
}

pub fn explain<'a>(view: View<'a>, key: &Key, deployment: &'a Deployment) -> Explanation {
    if !deployment.phase.wants_replicas() {
        let count = match &deployment.phase {
            Phase::Undeployed(reason) => reason.clone(),
            _ => deployment.resizes.back().map(|last| last.reason.clone()).unwrap_or_default(),
        };
        let Scaling { min, max, .. } = deployment.version.settings.scaling;
        return Explanation { count, min, max, ..Explanation::default() };
    }
    let missing = deployment.desired.saturating_sub(view.live(deployment).count() as u32);
    let pending = match rollout::next_step(view, key, deployment) {
        Step::Change(_) | Step::Pending(_) if view.state.is_paused() => {
            let reason = "the cluster is paused until `berth cluster resume`".into();
            Some(Pending { count: missing, reason, backing_off: false })
        }
        Step::Pending(pending) => Some(pending),
        _ if missing > 0 => {
            let reason = "there is room, and the leader has yet to commit the placement".into();
            Some(Pending { count: missing, reason, backing_off: false })
        }
        _ => None,
    };
    let verdict = view.verdict(key, deployment);
    let mut warnings = risk::warnings(view, key, deployment);
    if view.state.is_paused() && verdict.count != deployment.desired {
        warnings.push(format!("it would have {}, but the cluster is paused", verdict.count));
    }
    let capped = verdict.quota_step().filter(|_| pending.is_none());
    warnings.extend(capped.map(|step| format!("it cannot grow: {}", step.text)));
    let (count, Verdict { min, max, steps, .. }) = (verdict.reason(), verdict);
    let required = deploy::Counts::of(view, key, deployment).required as u32;
    Explanation { min, max, required, count, steps, pending, warnings }
}
