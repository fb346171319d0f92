//! The gateway: checks tokens, picks the least loaded ready replica, queues when there is none, and
//! streams requests and answers through.

mod balancer;
mod forward;
mod link;
mod path;
mod pool;
mod replay;
mod service;

pub use service::Gateway;
