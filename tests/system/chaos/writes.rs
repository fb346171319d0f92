//! Writers that change deployments through any scheduler, and check each change before the next.

use std::time::Duration;

use berth_model::api::{DeploymentState, Status};
use berth_model::command::Applied;
use fastrand::Rng;
use tokio::task::JoinSet;

use super::Shared;
use super::api::{self, Reply};
use super::fleet::{FIRST_REPLICAS, Fleet, ROLLING, Specs};
use crate::harness::Caller;

/// These ask for more GPUs than any host has, so they can change quickly and start nothing.
pub const PARKED: &str = "parked";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Create,
    Replace,
    Resize,
    Delete,
}

impl Change {
    pub const ALL: [Self; 4] = [Self::Create, Self::Replace, Self::Resize, Self::Delete];
}

/// A deployment's `scaling.min` and `scaling.max`, if it exists. `max` tells the writes apart.
type Bounds = Option<(u32, u32)>;

/// A deployment that has one writer, who therefore knows what it may hold.
pub struct Register {
    name: String,
    gpus: u32,
    known: Bounds,
    /// Each of these may take effect once, at any time.
    in_doubt: Vec<Bounds>,
    release: u32,
    writes: u32,
}

impl Register {
    fn new(name: &str, gpus: u32, known: Bounds) -> Self {
        Self { name: name.into(), gpus, known, in_doubt: Vec::new(), release: 0, writes: 0 }
    }

    pub fn check(&mut self, status: &Status) {
        let found = (status.deployments.iter())
            .find(|it| it.name.as_str() == self.name && it.state != DeploymentState::Deleting)
            .map(|it| (it.min, it.max));
        if found != self.known {
            let Self { name, known, in_doubt, .. } = self;
            let Some(landed) = in_doubt.iter().position(|it| *it == found) else {
                panic!(
                    "{name} is {found:?}, but {known:?} was acknowledged; in doubt: {in_doubt:?}"
                )
            };
            *known = in_doubt.swap_remove(landed);
        }
    }

    fn next_change(&mut self, random: &mut Rng) -> (Change, Bounds) {
        self.writes += 1;
        let change = match (self.known, random.u8(..3)) {
            (None, _) => Change::Create,
            (_, 0) if self.name != ROLLING => return (Change::Delete, None),
            (_, 1) => Change::Resize,
            _ => Change::Replace,
        };
        self.release += u32::from(change == Change::Replace);
        (change, Some((random.u32(1..=FIRST_REPLICAS), 10 + self.writes % 990)))
    }
}

struct Writer {
    schedulers: [Caller; 3],
    specs: Specs,
    history: Shared,
    random: Rng,
    generation: u64,
}

pub fn start(
    workers: &mut JoinSet<Vec<Register>>,
    fleet: &Fleet,
    history: &Shared,
    mut random: Rng,
) {
    let rolling = Register::new(ROLLING, 1, Some((FIRST_REPLICAS, FIRST_REPLICAS)));
    let running = vec![rolling, Register::new("passing", 1, None)];
    // A write stands while the rest of its group take their turns, so it has faults to outlast.
    let parked = |group| {
        let register = |index| Register::new(&format!("{PARKED}-{group}{index}"), 64, None);
        (0..6).map(register).collect()
    };
    for (registers, pause_ms) in [(running, 700), (parked('a'), 150), (parked('b'), 150)] {
        let writer = Writer {
            schedulers: fleet.schedulers(),
            specs: fleet.specs.clone(),
            history: history.clone(),
            random: random.fork(),
            generation: 0,
        };
        workers.spawn(writer.run(registers, Duration::from_millis(pause_ms)));
    }
}

impl Writer {
    async fn run(mut self, mut registers: Vec<Register>, pause: Duration) -> Vec<Register> {
        while !self.history.lock().ending {
            if let Some(status) = api::status(&self.any_scheduler()).await {
                registers.iter_mut().for_each(|register| register.check(&status));
                registers.rotate_left(1);
                self.write(&mut registers[0]).await;
            }
            tokio::time::sleep(pause).await;
        }
        registers
    }

    fn any_scheduler(&mut self) -> Caller {
        self.random.choice(&self.schedulers).unwrap().clone()
    }

    async fn write(&mut self, register: &mut Register) {
        let (change, bounds) = register.next_change(&mut self.random);
        let Register { name, gpus, release, .. } = &*register;
        let (method, path, spec) = match bounds {
            Some(it) => {
                ("POST", "/api/v1/apply".into(), self.specs.text(name, *gpus, *release, it))
            }
            None => ("DELETE", format!("/api/v1/deployments/{name}"), String::new()),
        };
        match api::call(&self.any_scheduler(), method, &path, spec).await {
            Reply::Whole { status: 200, text } => {
                let applied: Option<[Applied; 1]> = serde_json::from_str(&text).unwrap();
                if let Some([Applied { generation, .. }]) = applied {
                    assert!(generation > self.generation, "the log went back, to {generation}");
                    self.generation = generation;
                }
                register.known = bounds;
                *self.history.lock().acknowledged.entry(change).or_default() += 1;
            }
            // A delete that was in doubt came first, which the next check will confirm.
            Reply::Whole { status: 404, .. } if register.in_doubt.contains(&bounds) => {}
            Reply::Whole { status: 503, .. } | Reply::NeverSent(_) => {}
            Reply::Whole { status: 504, .. } | Reply::Lost(_) => {
                register.in_doubt.push(bounds);
                self.history.lock().writes_in_doubt += 1;
            }
            refused => panic!("{change:?} of {name} got {refused:?}"),
        }
    }
}
