//! Tests that need root: separate hosts in network namespaces, and separate users.

mod artifacts;
mod chaos;
mod containers;
mod draining;
mod full_disk;
#[path = "../cluster/tests/harness/mod.rs"]
mod harness;
mod isolation;
mod nvidia_client;
mod package;
mod vertex;

use crate::harness::{Cluster, Network, Sandbox};

async fn cluster_of_hosts(schedulers: usize, zones: &[&str]) -> Cluster {
    let mut sandbox = Sandbox::new();
    sandbox.network = Some(Network::new());
    Cluster::start_in(sandbox, schedulers, zones).await
}
