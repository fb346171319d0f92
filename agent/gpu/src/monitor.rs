//! The one thread that calls the driver.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::Poll;
use std::time::{Duration, Instant};

use berth_model::hardware::{Claim, DeviceId, Gpu};
use berth_model::ids::ReplicaId;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use crate::samples::{CHANGE_HUNG_AFTER, HUNG, HUNG_AFTER, Samples};
use crate::{Demand, GpuSource, Readings, Remedy, Stage, Steward, Tenant};

/// NVML's duty cycle covers as little as the last sixth of a second.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// Enough to empty a full card, switch its mode and fill it again.
const READYING_LIMIT: Duration = Duration::from_secs(120);

/// Runs a steward in the background. Dropping it ends the thread without waiting for it, since a
/// driver call cannot be interrupted.
pub struct Monitor {
    shared: Arc<Shared>,
    inbox: mpsc::Sender<Message>,
    demand: Demand,
}

#[derive(Default)]
struct Shared {
    /// Never held across a driver call.
    state: Mutex<State>,
    settled: Condvar,
}

#[derive(Default)]
struct State {
    samples: Samples,
    remedies: Vec<(ReplicaId, Remedy)>,
    /// A survey has found nothing to change.
    has_settled: bool,
}

enum Message {
    Demand(Demand),
    Ready(Request),
}

struct Request {
    replica: ReplicaId,
    claims: Vec<Claim>,
    deadline: Instant,
    answer: oneshot::Sender<Result<Vec<DeviceId>, String>>,
}

impl Monitor {
    /// Only reads.
    pub fn start(source: impl GpuSource) -> std::io::Result<Self> {
        Self::run(Steward::observing(source), Demand::default())
    }

    /// `demand` must be complete from the start, since a slice that it lacks is destroyed.
    pub fn run(steward: Steward, demand: Demand) -> std::io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let (inbox, messages) = mpsc::channel();
        let worker =
            Worker { steward, shared: shared.clone(), demand: demand.clone(), waiting: Vec::new() };
        std::thread::Builder::new().name("gpu-monitor".into()).spawn(|| worker.run(messages))?;
        Ok(Self { shared, inbox, demand })
    }

    /// Blocks until the cards have been read and need no change, or `limit` has passed.
    pub fn wait_for_first(&self, limit: Duration) {
        let mut state = self.shared.state.lock();
        self.shared.settled.wait_while_for(&mut state, |state| !state.has_settled, limit);
    }

    /// The latest readings, with each duty cycle averaged since the last call. Never waits for the
    /// driver.
    pub fn take(&self) -> Readings {
        self.shared.state.lock().samples.take(Instant::now())
    }

    pub fn gpus(&self) -> Vec<Gpu> {
        self.shared.state.lock().samples.latest(Instant::now()).gpus
    }

    pub fn take_remedies(&self) -> Vec<(ReplicaId, Remedy)> {
        let mut remedies = std::mem::take(&mut self.shared.state.lock().remedies);
        remedies.retain(|(id, remedy)| self.demand.still_needs(id, remedy));
        remedies
    }

    pub fn set_demand(&mut self, demand: Demand) {
        if demand != self.demand {
            self.demand = demand.clone();
            let _ = self.inbox.send(Message::Demand(demand));
        }
    }

    /// Readies a replica's devices, and yields their UUIDs or the reason that it cannot. They
    /// are kept only if the demand names the replica.
    pub fn ready(
        &self,
        replica: ReplicaId,
        claims: Vec<Claim>,
    ) -> impl Future<Output = Result<Vec<DeviceId>, String>> + Send + use<> {
        let (answer, mut answered) = oneshot::channel();
        let shared = self.shared.clone();
        // Those were meant for its last launch.
        shared.state.lock().remedies.retain(|(id, _)| *id != replica);
        if claims.is_empty() {
            let _ = answer.send(Ok(Vec::new()));
        } else {
            let deadline = Instant::now() + READYING_LIMIT;
            let _ = self.inbox.send(Message::Ready(Request { replica, claims, deadline, answer }));
        }
        async move {
            loop {
                if let Ok(answer) = tokio::time::timeout(SAMPLE_INTERVAL, &mut answered).await {
                    return answer.unwrap_or_else(|_| Err("the agent is stopping".into()));
                }
                if shared.state.lock().samples.is_hung(Instant::now()) {
                    return Err(HUNG.into());
                }
            }
        }
    }
}

struct Worker {
    steward: Steward,
    shared: Arc<Shared>,
    demand: Demand,
    waiting: Vec<Request>,
}

impl Worker {
    fn run(mut self, messages: mpsc::Receiver<Message>) {
        let mut next_survey = Instant::now();
        loop {
            let mut pause = SAMPLE_INTERVAL;
            self.begin_call(HUNG_AFTER);
            if Instant::now() < next_survey {
                self.publish();
            } else if self.survey() {
                pause = Duration::ZERO;
            } else {
                next_survey = Instant::now() + SURVEY_INTERVAL;
            }
            let first = match messages.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            for message in first.into_iter().chain(messages.try_iter()) {
                next_survey = Instant::now();
                match message {
                    Message::Demand(demand) => self.demand = demand,
                    Message::Ready(request) => self.waiting.push(request),
                }
            }
        }
    }

    /// Returns whether it changed anything, which is then to be read back.
    fn survey(&mut self) -> bool {
        self.waiting.retain(|request| !request.answer.is_closed());
        let mut demand = self.demand.clone();
        for Request { replica, claims, .. } in &self.waiting {
            let tenant = Tenant { claims: claims.clone(), stage: Stage::Readying, server: None };
            demand.tenants.insert(replica.clone(), tenant);
        }
        let changes = self.steward.survey(&demand, Instant::now());
        self.publish();
        self.answer_requests();
        for (card, change) in &changes {
            self.begin_call(CHANGE_HUNG_AFTER);
            self.steward.apply(card, *change, Instant::now());
        }
        if changes.is_empty() {
            self.shared.state.lock().has_settled = true;
            self.shared.settled.notify_all();
        }
        !changes.is_empty()
    }

    fn answer_requests(&mut self) {
        let now = Instant::now();
        for request in std::mem::take(&mut self.waiting) {
            let answer = match self.steward.resolve(&request.claims, now) {
                Poll::Ready(answer) => answer,
                Poll::Pending if now < request.deadline => {
                    self.waiting.push(request);
                    continue;
                }
                Poll::Pending => Err("its GPU is still in use by something else".into()),
            };
            let _ = request.answer.send(answer);
        }
    }

    fn begin_call(&self, limit: Duration) {
        self.shared.state.lock().samples.begin_call(Instant::now(), limit);
    }

    fn publish(&mut self) {
        let readings = self.steward.sample();
        let mut state = self.shared.state.lock();
        state.samples.finish_read(readings);
        state.remedies.extend(self.steward.take_remedies());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::{Driver, Machine, SimulatedGpus};
    use crate::{Ledger, Rules};

    const PATIENCE: Duration = Duration::from_secs(30);

    #[test]
    fn callers_never_wait_for_a_hung_source() {
        let gpus = SimulatedGpus::from(Machine::of("t4", 2).with_driver(Driver::Hung));
        let monitor = Monitor::start(gpus.clone()).unwrap();
        monitor.wait_for_first(Duration::from_millis(10));
        assert_eq!(monitor.take().gpus, []);
        gpus.set(Machine::of("t4", 2));
        monitor.wait_for_first(PATIENCE);
        assert_eq!(monitor.take().gpus.len(), 2);
    }

    #[test]
    fn dropping_the_monitor_ends_its_thread() {
        let (alive, watcher) = mpsc::channel::<()>();
        let save = move |_: &Ledger| alive.send(()).map_err(|error| error.to_string());
        let gpus = SimulatedGpus::from(Machine::of("t4", 1).with_driver(Driver::NotLoaded));
        let steward = Steward::new(gpus, Rules::default(), Ledger::default(), save);
        drop(Monitor::run(steward, Demand::default()).unwrap());
        assert_eq!(watcher.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
    }

    #[tokio::test]
    async fn a_hung_driver_fails_a_launch_that_waits_for_it() {
        let machine = Machine::of("t4", 1);
        let claims = vec![Claim::whole(machine.cards[0].uuid.clone())];
        let monitor = Monitor::start(SimulatedGpus::from(machine.with_driver(Driver::Hung)));
        let outcome = monitor.unwrap().ready("m-1".parse().unwrap(), claims);
        assert_eq!(outcome.await, Err(HUNG.into()));
    }
}
