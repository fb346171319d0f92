use std::collections::BTreeMap;

use berth_model::batch::{
    Fault, Format, Label, NewJob, Order, Outcome, Part, Place, Step, Survey, Tally, Task,
};
use berth_model::command::{Command, Rejection};
use berth_model::edit::Edit;
use berth_model::ids::{Name, NodeId};
use berth_model::limits::JOBS_KEPT;
use berth_model::report::{Condition, Failure, Life};
use berth_model::state::{HostMode, Job, JobEnding, JobState};
use proptest::prelude::*;

use super::fleet::{Fleet, key, ready, seeded, spec};

const RECORDS_PER_SHARD: u64 = 10;

impl Fleet {
    fn with_job(hosts: usize, replicas: u32) -> Self {
        let mut fleet = Self::of(&vec![("a", 1); hosts]);
        fleet.apply("m", "");
        fleet.create_job("j", replicas).unwrap();
        fleet.settle();
        fleet
    }

    fn change_job(&mut self, edit: Edit) -> Result<(), Rejection> {
        let (project, edit) = (Name::default_project(), edit.into());
        self.try_commit(Command::Edit { project, edit, receipt: None }).map(drop)
    }

    /// Each replica takes a host's one GPU.
    fn create_job(&mut self, name: &str, replicas: u32) -> Result<(), Rejection> {
        let output = Place::at(&format!("gs://b/{name}")).unwrap();
        let label = Label {
            location: key("l").name,
            model: key("m").name,
            model_version: 1,
            model_display_name: "m".into(),
            about: Default::default(),
            output: output.path.clone(),
            annex: Default::default(),
        };
        let order = Order {
            inputs: Vec::new(),
            format: Format::Jsonl,
            shaping: Default::default(),
            output,
            parameters: None,
            batch_size: 1,
            replicas,
        };
        let rest = format!(
            "resources: {{cpu: 1, memory: 1Gi, gpu: {{count: 1}}}}; scaling: {{min: {replicas}, required: 1}}"
        );
        self.change_job(Edit::CreateJob(NewJob { spec: spec(name, &rest), label, order }.into()))
    }

    fn job(&self) -> &Job {
        self.state.job(&key("j")).unwrap()
    }

    fn job_state(&self) -> JobState {
        self.state.state_of_job(&key("j"), self.job())
    }

    fn tasks(&self) -> Vec<(u64, Task)> {
        self.state.unfinished_jobs().flat_map(|(_, _, work)| work.tasks.clone()).collect()
    }

    fn hosts_at_work(&self) -> Vec<u64> {
        self.tasks().iter().map(|(_, task)| task.host.0).collect()
    }

    /// It goes on reporting the outcome for ever, as the most stubborn agent would.
    fn tell(&mut self, (number, task): &(u64, Task), outcome: Outcome) {
        let of_host = self.outcomes.entry(task.host).or_default();
        of_host.entry(key("j")).or_default().insert(*number, outcome);
    }

    /// A run is named after its task.
    fn finish(&mut self, task: &(u64, Task), shards: u32) {
        let records = u64::from(shards) * RECORDS_PER_SHARD;
        let tally = Tally { succeeded: RECORDS_PER_SHARD - 1, failed: 1 };
        let outcome = match task.1.step {
            Step::Survey => Outcome::Surveyed(Survey { sha256: String::new(), shards, records }),
            Step::Predict(_) => Outcome::Predicted(Part { run: task.0, tally }, vec!["bad".into()]),
            Step::Publish => Outcome::Published,
        };
        self.tell(task, outcome);
    }

    fn finish_first(&mut self, shards: u32) {
        self.finish(&self.tasks()[0], shards);
        self.settle();
    }

    fn fail_first(&mut self, fault: Fault) {
        self.tell(&self.tasks()[0], Outcome::Failed(fault, "it broke".into()));
        self.settle();
    }
}

#[test]
fn replicas_keep_shards_in_hand_but_not_the_last_and_go_before_publishing() {
    let mut fleet = Fleet::with_job(2, 2);
    assert_eq!(fleet.job_state(), JobState::Pending);
    fleet.finish_first(8);
    assert_eq!((fleet.job_state(), fleet.tasks().len()), (JobState::Running, 6));
    fleet.finish_first(8);
    assert_eq!(fleet.tasks().len(), 5);
    (0..7).for_each(|_| fleet.finish_first(8));
    assert_eq!((fleet.job_state(), fleet.job().incomplete()), (JobState::Running, Some(0)));
    assert!(!fleet.state.deployments.contains_key(&key("j")));
    fleet.finish_first(8);
    assert_eq!(fleet.job_state(), JobState::Succeeded);
}

#[test]
fn a_job_waits_for_room_and_starts_on_the_replicas_that_fit() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("m", "resources: {gpu: {count: 1}}");
    fleet.create_job("j", 3).unwrap();
    fleet.run(5);
    assert_eq!(fleet.job_state(), JobState::Queued);
    fleet.commit(Command::Delete(key("m")));
    fleet.settle();
    fleet.finish_first(24);
    assert_eq!((fleet.job_state(), fleet.hosts_at_work()), (JobState::Running, vec![0; 3]));
}

#[test]
fn a_silent_hosts_shard_moves_only_once_another_replica_is_idle() {
    let mut fleet = Fleet::with_job(2, 2);
    fleet.finish_first(2);
    let hosts = fleet.hosts_at_work();
    fleet.silent.insert(NodeId(hosts[1]));
    fleet.run(10);
    fleet.settle();
    assert_eq!(fleet.hosts_at_work(), hosts);
    fleet.finish_first(2);
    assert_eq!(fleet.hosts_at_work(), [hosts[0]]);
}

#[test]
fn a_job_fails_only_when_it_has_given_up_on_every_replica() {
    let mut fleet = Fleet::with_job(2, 2);
    fleet.finish_first(1);
    let first = fleet.hosts_at_work();
    fleet.fail_first(Fault::Replica);
    assert_ne!(fleet.hosts_at_work(), first);
    (0..2).for_each(|_| fleet.fail_first(Fault::Storage));
    assert_eq!(fleet.job().ending, None);
    fleet.fail_first(Fault::Storage);
    fleet.finish_first(1);
    assert_eq!(fleet.job().ending, Some(JobEnding::Failed(Fault::Replica, "it broke".into())));
    assert_eq!((fleet.job_state(), fleet.job().incomplete()), (JobState::Failed, Some(10)));
}

#[test]
fn output_that_cannot_be_published_is_no_success() {
    let mut fleet = Fleet::with_job(1, 1);
    (0..2).for_each(|_| fleet.finish_first(1));
    (0..3).for_each(|_| fleet.fail_first(Fault::Storage));
    assert_eq!(fleet.job_state(), JobState::Failed);
}

#[test]
fn a_model_that_cannot_start_fails_its_job_while_other_replicas_wait_for_room() {
    let mut fleet = Fleet::with_job(1, 2);
    fleet.change_job(Edit::CancelJob { job: key("j").name }).unwrap();
    fleet.settle();
    let last_failure =
        Some(Failure { message: "it exited".into(), log: vec!["no weights".into()] });
    fleet.newcomers = Life { condition: Condition::Broken, last_failure, ..Life::default() };
    fleet.create_job("k", 2).unwrap();
    fleet.settle();
    let Some(JobEnding::Failed(_, cause)) = &fleet.state.jobs[&key("k")].ending else { panic!() };
    assert!(cause.ends_with("it exited\nno weights"), "{cause}");
}

#[test]
fn only_so_many_ended_jobs_are_kept() {
    let mut fleet = Fleet::with_job(1, 1);
    for number in 0..JOBS_KEPT + 3 {
        let job = key(&format!("k{number:04}")).name;
        fleet.create_job(job.as_str(), 1).unwrap();
        fleet.change_job(Edit::CancelJob { job }).unwrap();
    }
    let is_kept = |name| fleet.state.jobs.contains_key(&key(name));
    assert_eq!(["j", "k0001", "k0002"].map(is_kept), [true, false, true]);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn one_run_of_each_shard_is_published_whatever_fails(
        shards in 1..12u32,
        events in prop::collection::vec((0..16u8, any::<prop::sample::Index>()), 0..60),
    ) {
        let mut fleet = Fleet::with_job(4, 3);
        // Every task that was ever handed out, since its host may finish it at any later time.
        let (mut given, mut accepted, mut published) = (BTreeMap::new(), BTreeMap::new(), None);
        let mut events = events.into_iter();
        for _ in 0..200 {
            given.extend(fleet.tasks());
            let Some(work) = fleet.job().work.clone() else { break };
            for (shard, part) in &work.parts {
                prop_assert_eq!(*accepted.entry(*shard).or_insert(*part), *part);
                prop_assert_eq!(given[&part.run].step, Step::Predict(*shard));
            }
            for task in work.tasks.values().filter(|task| task.step == Step::Publish) {
                let told = &fleet.state.assignments(task.host).unwrap().jobs[&key("j")].parts;
                prop_assert_eq!(published.get_or_insert_with(|| told.clone()), &accepted);
                prop_assert_eq!(told, &accepted);
            }
            let all: Vec<_> = given.clone().into_iter().collect();
            match events.next() {
                Some((0..4, pick)) => fleet.finish(pick.get(&all), shards),
                Some((4..9, pick)) if !work.tasks.is_empty() => {
                    fleet.finish(pick.get(&fleet.tasks()), shards)
                }
                Some((9, pick)) if work.setbacks.is_empty() && work.failed_publishings == 0 => {
                    fleet.tell(pick.get(&all), Outcome::Failed(Fault::Storage, String::new()))
                }
                Some((10 | 11, pick)) => fleet.silent = [NodeId(pick.index(5) as u64)].into(),
                Some((12, pick)) => fleet.run(pick.index(40) as u64),
                Some((13, _)) => fleet.forget_readings(),
                Some((14, pick)) if pick.index(8) == 0 => {
                    fleet.change_job(Edit::CancelJob { job: key("j").name }).unwrap()
                }
                Some(_) => {}
                None => {
                    fleet.silent.clear();
                    fleet.tasks().iter().for_each(|task| fleet.finish(task, shards));
                    fleet.run(1);
                }
            }
            fleet.settle();
        }
        let (job, runs) = (fleet.job(), accepted.len() as u64);
        prop_assert_eq!(job.tally, Tally { succeeded: runs * (RECORDS_PER_SHARD - 1), failed: runs });
        match fleet.job_state() {
            JobState::Succeeded => prop_assert_eq!(published.map(|it| it.len()), Some(shards as usize)),
            other => prop_assert_eq!(other, JobState::Cancelled),
        }
        fleet.silent.clear();
        fleet.run(2);
        fleet.settle();
        prop_assert!(!fleet.state.deployments.contains_key(&key("j")));
    }

    #[test]
    fn a_job_ends_and_holds_nothing_whatever_people_do_meanwhile(
        events in prop::collection::vec((0..16u8, any::<prop::sample::Index>()), 0..30),
    ) {
        let mut fleet = Fleet::with_job(4, 2);
        for (event, pick) in events {
            // The first host stays. Any of these may be refused.
            let host = NodeId(1 + pick.index(3) as u64);
            match event {
                0 | 1 => drop(fleet.try_commit(Command::SetPaused(event == 0))),
                2 => drop(fleet.try_commit(Command::RemoveMember(host))),
                3 => drop(fleet.try_commit(Command::SetHostMode(host, HostMode::Draining))),
                4 => drop(fleet.try_commit(Command::Delete(key(["m", "m", "j"][pick.index(3)])))),
                5 => drop(fleet.change_job(Edit::DeleteJob { job: key("j").name })),
                6 => {
                    let last_failure = Some(Failure::without_log("it exited"));
                    fleet.newcomers = Life { condition: Condition::Broken, last_failure, ..ready() };
                }
                7 => fleet.silent = [host].into(),
                8 => fleet.run(pick.index(40) as u64),
                _ if fleet.tasks().is_empty() => {}
                9 => {
                    let fault = *pick.get(&[Fault::Storage, Fault::Replica]);
                    fleet.tell(pick.get(&fleet.tasks()), Outcome::Failed(fault, String::new()))
                }
                _ => fleet.finish(pick.get(&fleet.tasks()), 8),
            }
            fleet.step();
        }
        fleet.commit(Command::SetPaused(false));
        fleet.silent.clear();
        for _ in 0..20 {
            fleet.tasks().iter().for_each(|task| fleet.finish(task, 8));
            fleet.run(1);
            fleet.settle();
        }
        prop_assert_eq!(fleet.state.unfinished_jobs().count(), 0);
        prop_assert!(!fleet.state.deployments.contains_key(&key("j")));
        for job in fleet.state.jobs.values().filter(|it| it.ending == Some(JobEnding::Succeeded)) {
            prop_assert_eq!(job.incomplete(), Some(0));
        }
    }
}
