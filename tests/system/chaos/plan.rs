//! Which faults strike, with which others, and for how long.

use std::time::Duration;

use fastrand::Rng;

use self::Fault::*;
use self::Target::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Leader,
    TwoSchedulers,
    AllSchedulers,
    Agent,
    Gateway,
    Supervisor,
    ModelServer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill(Target),
    Pause(Target),
    /// Both ways, with the leader and some agents and gateways on one side.
    Split,
    /// One member cannot hear the others, or they cannot hear it.
    OneWayCut,
    /// A host is cut off until its replicas have been replaced.
    HostLoss,
}

pub const KINDS: [Fault; 14] = [
    Kill(Leader),
    Kill(TwoSchedulers),
    Kill(AllSchedulers),
    Kill(Agent),
    Kill(Gateway),
    Kill(Supervisor),
    Kill(ModelServer),
    Pause(Leader),
    Pause(Agent),
    Pause(Gateway),
    Pause(Supervisor),
    Pause(ModelServer),
    Split,
    OneWayCut,
];
/// It takes over half a minute, so only long runs have it.
const HOST_LOSS_EVERY: usize = 30;
/// Long enough for hosts to turn suspect and for cluster connections to time out.
const LONG_HOLD: Duration = Duration::from_secs(7);

impl Fault {
    pub fn deposes_leader(self) -> bool {
        matches!(self, Kill(Leader) | Pause(Leader) | Split)
    }

    /// Two faults that could pick one process never go together. A leader is deposed before
    /// anything else strikes, since only then must an election succeed.
    fn can_follow(self, first: Self) -> bool {
        let processes = |fault| match fault {
            Kill(target) | Pause(target) => Some(match target {
                Leader | TwoSchedulers | AllSchedulers => AllSchedulers,
                Supervisor | ModelServer => Supervisor,
                Agent | Gateway => target,
            }),
            Split | OneWayCut | HostLoss => None,
        };
        !self.deposes_leader() && self != HostLoss && processes(self) != processes(first)
    }
}

/// Faults that overlap, and are healed together.
pub struct Round {
    pub faults: Vec<Fault>,
    pub hold: Duration,
    /// Picks the victims.
    pub random: Rng,
}

/// Every kind strikes once before any strikes again.
pub fn rounds(count: usize, random: &mut Rng) -> Vec<Round> {
    let (mut rounds, mut unused) = (Vec::<Round>::new(), Vec::new());
    for number in 1..=count {
        if unused.is_empty() {
            unused.extend(KINDS);
            random.shuffle(&mut unused);
        }
        let fault = if number % HOST_LOSS_EVERY == 0 { HostLoss } else { unused.pop().unwrap() };
        match rounds.last_mut().map(|round| &mut round.faults) {
            Some(open) if open.len() == 1 && fault.can_follow(open[0]) && random.u8(..4) > 0 => {
                open.push(fault);
            }
            _ => {
                let short = Duration::from_millis(random.u64(200..2000));
                let hold = if random.u8(..6) == 0 { LONG_HOLD } else { short };
                rounds.push(Round { faults: vec![fault], hold, random: random.fork() });
            }
        }
    }
    rounds
}
