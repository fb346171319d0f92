//! Which host takes which step of a batch job.

use std::collections::{BTreeMap, BTreeSet};

use berth_model::batch::{Fault, JobChange, Outcome, Step, Task};
use berth_model::ids::{Key, ReplicaId};
use berth_model::state::{Job, Replica, Stage, Work};

use crate::plan::CHANGES_PER_PLAN;
use crate::trial::Trial;
use crate::{View, deploy};

/// One to work on, and enough behind it that a replica never waits for the log.
const SHARDS_IN_HAND: usize = 3;

/// Plans for jobs from `due`, removing each, until the plan is full.
pub fn plan_jobs(view: View, due: &mut BTreeSet<Key>) -> Vec<(Key, Vec<JobChange>)> {
    let (mut trial, mut plan, mut budget) = (Trial::from(view), Vec::new(), CHANGES_PER_PLAN);
    while budget > 0
        && let Some(key) = due.pop_first()
    {
        let mut changes = Vec::new();
        for decide in [collect, give_up, hand_out] {
            let Some(subject) = Subject::of(trial.view(), &key) else { break };
            for change in decide(&subject).into_iter().take(budget) {
                // An outcome that ends the job withdraws its other tasks.
                if trial.apply_to_job(&key, change.clone()).is_ok() {
                    changes.push(change);
                    budget -= 1;
                }
            }
        }
        if !changes.is_empty() {
            plan.push((key, changes));
        }
    }
    plan
}

struct Subject<'a> {
    view: View<'a>,
    key: &'a Key,
    job: &'a Job,
    work: &'a Work,
    live: Vec<&'a Replica>,
}

impl<'a> Subject<'a> {
    fn of(view: View<'a>, key: &'a Key) -> Option<Self> {
        let job = view.state.job(key).ok()?;
        let deployment = view.state.deployments.get(key);
        let live = deployment.into_iter().flat_map(|it| view.live(it)).collect();
        Some(Self { view, key, job, work: job.work.as_ref()?, live })
    }

    /// The replicas that can be given a task.
    fn workers(&self) -> impl Iterator<Item = &'a Replica> {
        let live = self.live.iter().copied();
        live.filter(|it| self.view.host(it.host).is_some() && !self.work.has_given_up_on(&it.id))
    }

    fn tasks_in_hand(&self) -> BTreeMap<&'a ReplicaId, usize> {
        let mut counts = BTreeMap::new();
        for replica in self.work.tasks.values().flat_map(|task| &task.replica) {
            *counts.entry(replica).or_default() += 1;
        }
        counts
    }
}

/// Records finished tasks, and takes back those that will not finish.
fn collect(subject: &Subject) -> Vec<JobChange> {
    let Subject { view, key, job, work, live } = subject;
    let live: BTreeSet<_> = live.iter().map(|it| &it.id).collect();
    // A silent host may only be restarting its agent, so its work is left until another wants it.
    let is_work_wanted = job.open_steps().is_empty() && {
        let in_hand = subject.tasks_in_hand();
        subject.workers().any(|it| view.is_ready(it) && !in_hand.contains_key(&it.id))
    };
    let review = |(number, task): (&u64, &Task)| {
        let report = view.host(task.host);
        let current = report.filter(|report| report.stamp.epoch == view.state.stamp.epoch);
        let outcome = match current.map(|report| &report.jobs) {
            Some(Some(jobs)) => jobs.get(key).and_then(|tasks| tasks.get(number)).cloned(),
            Some(None) => {
                let cause = "its host's agent is too old to run batch jobs: upgrade it";
                Some(Outcome::Failed(Fault::Replica, cause.into()))
            }
            None => None,
        };
        let is_silent = report.is_none() && !view.awaits_hosts();
        let is_forlorn = match &task.replica {
            Some(id) => {
                !live.contains(id) || work.has_given_up_on(id) || (is_silent && is_work_wanted)
            }
            None => is_silent,
        };
        let recorded = outcome.map(|outcome| JobChange::Record(*number, outcome));
        recorded.or(is_forlorn.then_some(JobChange::Withdraw(*number)))
    };
    work.tasks.iter().filter_map(review).collect()
}

/// Fails a job that has replicas, none of which will ever do its work.
fn give_up(Subject { view, work, live, .. }: &Subject) -> Vec<JobChange> {
    let obstacle = |replica: &&Replica| match work.has_given_up_on(&replica.id) {
        true => Some(work.setbacks[&replica.id].1.clone()),
        false => deploy::hopeless(*view, &[replica]).next().map(|it| it.with_last_words()),
    };
    let obstacles: Option<Vec<_>> = live.iter().map(obstacle).collect();
    obstacles.into_iter().flatten().take(1).map(JobChange::Fail).collect()
}

fn hand_out(subject: &Subject) -> Vec<JobChange> {
    let open = subject.job.open_steps();
    let tasks = match open.first() {
        None => Vec::new(),
        // While the model loads.
        Some(Step::Survey) => subject.workers().take(1).map(|it| task(it, Step::Survey)).collect(),
        Some(Step::Predict(_)) => deal(subject, open),
        Some(Step::Publish) => publisher(subject).into_iter().collect(),
    };
    tasks.into_iter().map(JobChange::Hand).collect()
}

fn task(replica: &Replica, step: Step) -> Task {
    Task { host: replica.host, replica: Some(replica.id.clone()), step }
}

/// In rounds, like cards. The last shards wait for whichever replica is free first.
fn deal(subject: &Subject, shards: Vec<Step>) -> Vec<Task> {
    let routed = subject.workers().filter(|it| matches!(it.stage, Stage::Routed { .. }));
    let (ready, restarting): (Vec<_>, Vec<_>) = routed.partition(|it| subject.view.is_ready(it));
    // Only a task finds out that a server will not come back.
    let (takers, most) = if ready.is_empty() { (restarting, 1) } else { (ready, SHARDS_IN_HAND) };
    let (in_hand, others) = (subject.tasks_in_hand(), subject.work.order.replicas.max(1) - 1);
    let (mut shards, mut tasks) = (shards.into_iter(), Vec::new());
    for round in 0..most {
        for replica in takers.iter().filter(|it| *in_hand.get(&it.id).unwrap_or(&0) <= round) {
            if shards.len() > round * others as usize {
                tasks.extend(shards.next().map(|step| task(replica, step)));
            }
        }
    }
    tasks
}

/// A host that has worked on the job can reach its files. Each try goes to another.
fn publisher(Subject { view, work, .. }: &Subject) -> Option<Task> {
    let is_able = |host: &_| view.host(*host).is_some_and(|report| report.jobs.is_some());
    let all = view.state.hosts.keys().copied().filter(is_able);
    let (known, strangers): (Vec<_>, Vec<_>) = all.partition(|host| work.hosts.contains(host));
    let hosts = if known.is_empty() && !view.awaits_hosts() { strangers } else { known };
    let host = hosts.into_iter().cycle().nth(work.failed_publishings as usize)?;
    Some(Task { host, replica: None, step: Step::Publish })
}
