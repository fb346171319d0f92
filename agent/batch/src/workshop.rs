//! Runs the tasks that the host is assigned, and no others.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use berth_artifacts::Storage;
use berth_model::assignment::Assignments;
use berth_model::batch::{Fault, JobAssignment, Outcome, Outcomes, Step, Task};
use berth_model::ids::{Key, ReplicaId, Stamp};
use berth_model::report::Life;
use berth_proxy::hop;
use berth_wire::credentials::Credentials;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::files::Files;
use crate::link::{Connector, Link};
use crate::predictor::Predictor;
use crate::{Result, Trouble, publish, shard, survey};

/// Requests in flight to a replica that states no concurrency limit.
const USUAL_WIDTH: u32 = 4;
const MAX_WIDTH: u32 = 32;
/// Spreads out the few tries that a task gets.
const PAUSE_AFTER_SETBACK: Duration = Duration::from_secs(1);

type Finished = (Key, u64, Outcome);

pub struct Workshop {
    storage: Storage,
    connector: Connector,
    stamp: Stamp,
    jobs: BTreeMap<Key, Job>,
    replicas: BTreeMap<ReplicaId, (watch::Sender<Option<Life>>, Arc<Predictor>)>,
    finished: (mpsc::UnboundedSender<Finished>, mpsc::UnboundedReceiver<Finished>),
}

struct Job {
    files: Arc<Files>,
    tasks: BTreeMap<u64, (AbortOnDropHandle<()>, Option<Outcome>)>,
}

impl Workshop {
    /// Supervisors listen on `ip`.
    pub fn new(credentials: &Credentials, ip: IpAddr, storage: Storage) -> anyhow::Result<Self> {
        let own = Some(credentials.certificate.clone());
        let tls = Arc::new(berth_wire::tls::client(&credentials.ca, own, &[hop::ALPN])?).into();
        Ok(Self {
            storage,
            connector: Connector { tls, host: credentials.id, ip },
            stamp: Stamp::default(),
            jobs: BTreeMap::new(),
            replicas: BTreeMap::new(),
            finished: mpsc::unbounded_channel(),
        })
    }

    pub fn converge<'a>(
        &mut self,
        assigned: &Assignments,
        life_of: impl Fn(&ReplicaId) -> Option<&'a Life>,
    ) {
        let before = std::mem::replace(&mut self.stamp, assigned.stamp);
        if before != assigned.stamp {
            // A restored cluster gives the same numbers to other tasks.
            let is_same_epoch = before.epoch == assigned.stamp.epoch;
            self.replicas.retain(|id, _| assigned.replicas.contains_key(id));
            self.jobs.retain(|key, _| is_same_epoch && assigned.jobs.contains_key(key));
            for (key, job) in &assigned.jobs {
                self.follow(key, job, assigned);
            }
        }
        for (id, (told, _)) in &self.replicas {
            if life_of(id) != told.borrow().as_ref() {
                told.send_replace(life_of(id).cloned());
            }
        }
    }

    pub fn uses(&self, replica: &ReplicaId) -> bool {
        self.replicas.contains_key(replica)
    }

    /// Returns when a task has ended.
    pub async fn finished(&mut self) {
        let (key, number, outcome) = self.finished.1.recv().await.expect("we hold a sender");
        if let Some(task) = self.jobs.get_mut(&key).and_then(|job| job.tasks.get_mut(&number)) {
            task.1 = Some(outcome);
        }
    }

    pub fn outcomes(&self) -> Outcomes {
        let of_job = |job: &Job| {
            let ended =
                job.tasks.iter().filter_map(|(number, task)| Some((*number, task.1.clone()?)));
            ended.collect()
        };
        self.jobs.iter().map(|(key, job)| (key.clone(), of_job(job))).collect()
    }

    fn follow(&mut self, key: &Key, wanted: &JobAssignment, assigned: &Assignments) {
        let (files, mut tasks) = self.jobs.remove(key).map(|it| (it.files, it.tasks)).unzip();
        let files = files.filter(|files| files.project == wanted.project).unwrap_or_else(|| {
            Files::new(self.storage.clone(), wanted.order.clone(), wanted.project.clone()).into()
        });
        let mut start = |number: u64, task| {
            let work = self.work(files.clone(), wanted, task, assigned);
            let (key, finished) = (key.clone(), self.finished.0.clone());
            let running = tokio::spawn(async move {
                let outcome = conclude(&key, work).await;
                let _ = finished.send((key, number, outcome));
            });
            (AbortOnDropHandle::new(running), None)
        };
        let keep_or_start = |(number, task): (&u64, _)| {
            let running = tasks.as_mut().and_then(|tasks| tasks.remove(number));
            (*number, running.unwrap_or_else(|| start(*number, task)))
        };
        let tasks = wanted.tasks.iter().map(keep_or_start).collect();
        self.jobs.insert(key.clone(), Job { files, tasks });
    }

    fn work(
        &mut self,
        files: Arc<Files>,
        job: &JobAssignment,
        task: &Task,
        assigned: &Assignments,
    ) -> BoxFuture<'static, Result<Outcome>> {
        let (survey, parts) = (job.survey.clone(), job.parts.clone());
        match task.step {
            Step::Survey => async move { survey::run(&files).await.map(Outcome::Surveyed) }.boxed(),
            Step::Predict(shard) => {
                let predictor =
                    task.replica.as_ref().and_then(|id| self.predictor(id, job, assigned));
                async move {
                    match survey.zip(predictor) {
                        Some((survey, it)) => shard::run(&files, &survey, shard, &it).await,
                        // Its replica is stopping, so it is about to be withdrawn.
                        None => std::future::pending().await,
                    }
                }
                .boxed()
            }
            Step::Publish => async move {
                let shards = survey.map_or(0, |survey| survey.shards);
                publish::run(&files, shards, &parts).await.map(|()| Outcome::Published)
            }
            .boxed(),
        }
    }

    fn predictor(
        &mut self,
        replica: &ReplicaId,
        job: &JobAssignment,
        assigned: &Assignments,
    ) -> Option<Arc<Predictor>> {
        if !self.uses(replica) {
            let template = assigned.replicas.get(replica)?.template().ok()?;
            let (told, life) = watch::channel(None);
            let link = Link {
                connector: self.connector.clone(),
                replica: replica.clone(),
                route: template.model.predict_route().into(),
                life,
                sender: Default::default(),
            };
            let width = template.concurrency_limit.unwrap_or(USUAL_WIDTH).min(MAX_WIDTH);
            let predictor = Predictor::new(Box::new(link), job.order.parameters.clone(), width);
            self.replicas.insert(replica.clone(), (told, predictor.into()));
        }
        Some(self.replicas[replica].1.clone())
    }
}

async fn conclude(job: &Key, work: BoxFuture<'_, Result<Outcome>>) -> Outcome {
    /// A cause enters the replicated state.
    const MAX_CAUSE_CHARS: usize = 3000;
    let Trouble(fault, cause) = match work.await {
        Ok(outcome) => return outcome,
        Err(trouble) => trouble,
    };
    tracing::warn!("batch job {job}: {cause:?}");
    if fault == Fault::Storage {
        tokio::time::sleep(PAUSE_AFTER_SETBACK).await;
    }
    Outcome::Failed(fault, cause.chars().take(MAX_CAUSE_CHARS).collect())
}
