//! A deployment simulated request by request: a FIFO queue at the gateway, and replicas that take time to start.

use std::collections::VecDeque;
use std::time::Duration;

use berth_adaptive::{Advice, Fleet, Goal, Learner, Second};

/// Steps of the simulation in one second.
const STEPS: u32 = 20;

/// How a replica shares itself among the requests that it holds.
#[derive(Clone, Copy, Debug)]
pub enum Server {
    /// This many run at full speed, and the rest wait inside.
    Workers(usize),
    /// All run, on one processor.
    Shared,
    /// All run, and this many take twice as long as one.
    Batch(f64),
}

struct Request {
    arrived: f64,
    work_left: f64,
    /// Seconds lost to queues and to sharing.
    waited: f64,
    counted_late: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub arrived: f64,
    /// Late at the gateway or, if there is no concurrency limit, inside a replica.
    pub late: f64,
    pub seconds: f64,
    pub replica_seconds: f64,
    pub starts: u32,
    /// Starts that were given up before the replica was ready.
    pub cancelled: u32,
    pub most: u32,
}

impl Totals {
    pub fn late_share(&self) -> f64 {
        self.late / self.arrived
    }

    pub fn mean_replicas(&self) -> f64 {
        self.replica_seconds / self.seconds
    }
}

pub struct World {
    pub goal: Goal,
    pub server: Server,
    /// The mean time of a request that runs alone, in seconds. Times are exponentially distributed.
    pub service: f64,
    /// How long replicas really take to start, whatever the goal says.
    pub startup: u64,
    /// The most replicas that there is room for.
    pub room: u32,
    /// What a replica with any work reports as its utilization.
    pub busy_reads: Option<f64>,
    pub learner: Learner,
    pub advice: Option<Advice>,
    pub now: u64,
    /// How far the time told to the learner lags behind.
    pub clock_error: fn(u64) -> u64,
    random: fastrand::Rng,
    queue: VecDeque<Request>,
    ready: Vec<Vec<Request>>,
    draining: Vec<Vec<Request>>,
    /// When each starting replica was ordered, oldest first.
    starting: VecDeque<u64>,
    totals: Totals,
}

impl World {
    pub fn new(goal: Goal, server: Server, service: f64, seed: u64) -> Self {
        Self {
            goal,
            server,
            service,
            startup: goal.startup.as_secs(),
            room: u32::MAX,
            busy_reads: None,
            learner: Learner::default(),
            advice: None,
            now: 1_800_000_000,
            clock_error: |_| 0,
            random: fastrand::Rng::with_seed(seed),
            queue: VecDeque::new(),
            ready: (0..goal.min).map(|_| Vec::new()).collect(),
            draining: Vec::new(),
            starting: VecDeque::new(),
            totals: Totals::default(),
        }
    }

    /// Runs under the learner's advice. `rate` gives requests a second for each second of the run.
    pub fn run(&mut self, seconds: u64, rate: impl Fn(u64) -> f64) -> Totals {
        self.run_with(seconds, rate, |world, second| {
            if !world.learner.observe(
                world.now - (world.clock_error)(world.now),
                second,
                &world.goal,
            ) {
                return None;
            }
            let ages: Vec<_> = world
                .starting
                .iter()
                .map(|since| Duration::from_secs(world.now + 1 - since))
                .collect();
            world.advice =
                world.learner.advise(&Fleet { ready: second.ready, starting: &ages }, &world.goal);
            world.advice.as_ref().map(|advice| advice.replicas)
        })
    }

    /// Runs under the rule that keeps slots 60% full, and shrinks to the highest count of five minutes.
    pub fn run_at_60_percent(&mut self, seconds: u64, rate: impl Fn(u64) -> f64) -> Totals {
        let (mut running, mut counts) = (0.0, VecDeque::new());
        self.run_with(seconds, rate, |world, second| {
            running += second.running / 15.0;
            (world.now % 15 == 14).then(|| {
                let slots = f64::from(world.goal.slots.unwrap_or(1));
                counts.push_front((std::mem::take(&mut running) / slots / 0.6).ceil() as u32);
                counts.truncate(20);
                counts.iter().fold(world.goal.min, |a, b| a.max(*b)).min(world.goal.max)
            })
        })
    }

    pub fn count(&self) -> u32 {
        (self.ready.len() + self.starting.len()) as u32
    }

    fn run_with(
        &mut self,
        seconds: u64,
        rate: impl Fn(u64) -> f64,
        mut decide: impl FnMut(&mut Self, &Second) -> Option<u32>,
    ) -> Totals {
        for elapsed in 0..seconds {
            while self.starting.pop_front_if(|since| *since + self.startup <= self.now).is_some() {
                self.ready.push(Vec::new());
            }
            let second = self.second(rate(elapsed));
            let count = decide(self, &second);
            self.now += 1;
            // A waiting request wakes a deployment from zero, whatever the policy.
            let least = u32::from(!self.queue.is_empty());
            self.resize(count.unwrap_or(self.count()).max(least).min(self.room));
            self.totals.seconds += 1.0;
            self.totals.replica_seconds += f64::from(self.count()) + self.draining.len() as f64;
            self.totals.most = self.totals.most.max(self.count());
        }
        std::mem::take(&mut self.totals)
    }

    fn resize(&mut self, count: u32) {
        while self.count() < count {
            self.starting.push_back(self.now);
            self.totals.starts += 1;
        }
        while self.count() > count {
            if self.starting.pop_back().is_none() {
                self.draining.extend(self.ready.pop());
            } else {
                self.totals.cancelled += 1;
            }
        }
        self.draining.retain(|requests| !requests.is_empty());
    }

    fn exponential(&mut self) -> f64 {
        -(1.0 - self.random.f64()).ln()
    }

    fn second(&mut self, rate: f64) -> Second {
        let mut second = Second { ready: self.ready.len() as u32, ..Second::default() };
        let mut next = self.exponential() / rate;
        let mut busy = 0.0;
        for step in 1..=STEPS {
            let offset = f64::from(step) / f64::from(STEPS);
            let time = self.now as f64 + offset;
            while next < offset {
                let work_left = self.service * self.exponential();
                self.queue.push_back(Request {
                    arrived: time,
                    work_left,
                    waited: 0.0,
                    counted_late: false,
                });
                second.arrived += 1.0;
                next += self.exponential() / rate;
            }
            self.admit(time, &mut second);
            busy += self.ready.iter().filter(|requests| !requests.is_empty()).count() as f64
                / f64::from(STEPS);
            self.work(&mut second);
        }
        second.waiting = self.queue.len() as f64;
        second.utilization = self.busy_reads.map(|reads| reads * busy);
        self.totals.arrived += second.arrived;
        self.totals.late += second.late;
        second
    }

    fn admit(&mut self, time: f64, second: &mut Second) {
        let slots = self.goal.slots.map_or(usize::MAX, |slots| slots as usize);
        while !self.queue.is_empty()
            && let Some(emptiest) = self.ready.iter_mut().min_by_key(|requests| requests.len())
            && emptiest.len() < slots
        {
            emptiest.extend(self.queue.pop_front());
        }
        let overdue = self
            .queue
            .partition_point(|request| time - request.arrived >= self.goal.wait.as_secs_f64());
        for request in
            self.queue.range_mut(..overdue).rev().take_while(|request| !request.counted_late)
        {
            request.counted_late = true;
            second.late += 1.0;
        }
    }

    fn work(&mut self, second: &mut Second) {
        let step = 1.0 / f64::from(STEPS);
        for requests in self.ready.iter_mut().chain(&mut self.draining) {
            let crowd = requests.len() as f64;
            second.running += crowd * step;
            for (place, request) in requests.iter_mut().enumerate() {
                let speed = match self.server {
                    Server::Workers(count) => f64::from(place < count),
                    Server::Shared => 1.0 / crowd,
                    Server::Batch(size) => 1.0 / (1.0 + (crowd - 1.0) / size),
                };
                request.work_left -= speed * step;
                request.waited += (1.0 - speed) * step;
            }
            for done in requests.extract_if(.., |request| request.work_left <= 0.0) {
                second.finished += 1.0;
                let late_inside =
                    self.goal.slots.is_none() && done.waited > self.goal.wait.as_secs_f64();
                self.totals.late += f64::from(late_inside && !done.counted_late);
            }
        }
    }
}
