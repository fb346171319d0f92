//! Stand-ins for the code that runs each service. Each does what the real one does, in order.

mod agent;
mod gateway;
mod scheduler;
mod subscribers;
mod uplink;

use std::sync::Arc;

use berth_agent::reconciler;
use berth_model::access::MemberRole;
use berth_model::assignment::Assignments;
use berth_model::report::{GatewayReport, HostReport};
use berth_model::routes::{Directory, RouteUpdate};
use berth_scheduler::consensus::Message;

pub use self::agent::Host;
pub use self::gateway::Gateway;
pub use self::scheduler::Scheduler;
use crate::checks::CallId;
use crate::env::Env;
use crate::network::Stream;

pub trait Driver {
    /// From what is on disk.
    fn start(&mut self, env: &mut Env);
    /// Without warning.
    fn stop(&mut self, env: &mut Env);
    fn handle(&mut self, env: &mut Env, input: Input);
}

#[derive(Debug)]
pub enum Input {
    Timer,
    Synced,
    Frame(Stream, Frame),
    Raft(Message),
    Call(CallId),
    Retire(bool),
    News(reconciler::Event),
}

#[derive(Clone, Debug)]
pub enum Frame {
    Hello(MemberRole),
    Report(Arc<HostReport>),
    Traffic(Arc<GatewayReport>),
    Directory(Directory),
    Assignments(Assignments),
    Routes(RouteUpdate),
}
