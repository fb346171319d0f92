//! Founding the cluster, and joining it with a token. A machine starts once it has been admitted.

use std::time::Duration;

use berth_model::access::{MemberRole, TokenHash};
use berth_model::command::{CLUSTER_VERSION, Command, Join, SchedulerRecord};
use berth_model::ids::{Address, Name, NodeId};
use berth_model::state::{JoinToken, State};
use berth_scheduler::consensus::Stored;

use crate::checks::CallId;
use crate::drivers::{Gateway, Host, Scheduler};
use crate::env::Event;
use crate::hardware::{self, parsed};
use crate::{World, clock};

pub const FOUNDER: NodeId = NodeId(1);
const ZONES: [&str; 3] = ["a", "b", "c"];

pub struct Applicant {
    role: MemberRole,
    /// The commands that have yet to succeed, last first.
    steps: Vec<Command>,
    call: Option<CallId>,
}

pub fn founding_state() -> State {
    State::founded(FOUNDER, name(FOUNDER), record(FOUNDER), b"sealed")
}

fn name(id: NodeId) -> Name {
    parsed(format!("m{}", id.0))
}

fn record(id: NodeId) -> SchedulerRecord {
    let address = Address { host: parsed(name(id).as_str()), port: 7443 };
    SchedulerRecord { address, version: CLUSTER_VERSION }
}

impl World {
    /// A host goes to the zone that has fewest.
    pub fn join(&mut self, role: MemberRole) {
        let id = self.env.add_machine();
        let token = TokenHash([id.0 as u8; 32]);
        let expires = clock::START + Duration::from_secs(86_400);
        let scheduler = (role == MemberRole::Scheduler).then(|| record(id));
        let steps = vec![
            Command::Join(Join {
                token,
                id,
                role,
                name: name(id),
                name_was_chosen: true,
                scheduler,
            }),
            Command::CreateJoinToken(token, JoinToken { role, expires, uses_left: 1 }),
        ];
        self.applicants.insert(id, Applicant { role, steps, call: None });
        self.env.schedule(0, Event::Enrol(id));
    }

    pub(crate) fn enrol(&mut self, id: NodeId) {
        let mut applicant = self.applicants.remove(&id).expect("it has applied");
        if let Some(result) = applicant.call.and_then(|call| self.env.checks.answer(call)) {
            applicant.steps.pop_if(|_| result.is_ok());
            applicant.call = None;
        }
        let Some(step) = applicant.steps.last() else { return self.admit(id, applicant.role) };
        applicant.call = applicant.call.or_else(|| self.call(step.clone()));
        self.applicants.insert(id, applicant);
        let pause = self.env.random.u64(20..200);
        self.env.schedule(pause, Event::Enrol(id));
    }

    fn admit(&mut self, id: NodeId, role: MemberRole) {
        let directory = self.state().directory();
        match role {
            MemberRole::Scheduler => {
                self.schedulers.insert(id, Scheduler::new(id, Stored::default()));
            }
            MemberRole::Agent => {
                let zones = || self.hosts.values().map(|host| host.inventory.zone.as_str());
                let size = |zone: &&str| zones().filter(|other| other == zone).count();
                let zone = ZONES.into_iter().min_by_key(size).expect("there are zones");
                let inventory = hardware::inventory(id, zone);
                self.hosts.insert(id, Host::new(id, inventory, directory));
            }
            MemberRole::Gateway => drop(self.gateways.insert(id, Gateway::new(id, directory))),
        }
        self.start(id);
    }
}
