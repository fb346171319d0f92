//! The gateway: checks tokens, picks the least loaded ready replica, queues when there is none, and
//! streams requests and answers through.

mod balancer;
mod endpoint;
mod forward;
mod link;
mod path;
mod patience;
mod pool;
mod refusal;
mod replay;
mod room;
mod service;
mod tally;
mod traffic;

pub use service::Gateway;
