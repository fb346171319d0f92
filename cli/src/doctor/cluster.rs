//! Learning what to call, from data directories and from a client's configuration.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use berth_model::access::MemberRole;
use berth_model::api::Status;
use berth_model::ids::Address;
use berth_model::routes::{Directory, RouteTable};
use berth_wire::clock::wall_now;
use berth_wire::disk::Record;
use berth_wire::identity::Identity;
use berth_wire::tls;

use super::finding::Verdict;
use super::verdicts::{self, Supervisor};
use crate::client::{Client, ClientConfig};

#[derive(Default)]
pub struct Known {
    /// Of the services that have joined from this host.
    pub roles: Vec<MemberRole>,
    /// Each with the CA that must vouch for it.
    pub schedulers: BTreeMap<Address, Vec<u8>>,
    pub supervisors: Vec<Supervisor>,
}

impl Known {
    /// Takes no lock, so the service may be running.
    pub fn read_data_dir(&mut self, dir: &Path) -> Result<()> {
        let Some(identity) = Identity::load(dir)? else { return Ok(()) };
        self.roles.push(identity.membership.role);
        let schedulers = Directory::load(dir)?.unwrap_or_default().schedulers.into_values();
        self.schedulers.extend(schedulers.map(|address| (address, identity.ca().to_vec())));
        if let Some(routes) = RouteTable::load(dir)? {
            let splits = routes.endpoints.values().flat_map(|route| &route.splits);
            let targets = splits.flat_map(|split| &split.targets).map(|target| Supervisor {
                address: target.address.clone(),
                replica: Some(target.replica.to_string()),
            });
            self.supervisors = targets.collect();
        }
        Ok(())
    }

    /// Asks for the cluster's status, and returns the verdict on the clock.
    pub async fn ask(&mut self, config: &ClientConfig, idle_port: u16) -> Result<Verdict> {
        let mut client = Client::new(config)?;
        let ca = tls::certificate_from_pem(&std::fs::read(&config.ca_file)?)?;
        // Connecting first keeps schedulers that are down out of the timing.
        client.reachable_url().await;
        let asked = wall_now();
        let status: Status = client.get("status").await.inspect_err(|_| {
            // Only now, since `api` may name a load balancer, which passes no UDP.
            let listed = config.api.iter().filter_map(|url| {
                Address::parse(url.strip_prefix("https://")?.trim_end_matches('/'), 443).ok()
            });
            self.schedulers.extend(listed.map(|address| (address, ca.clone())));
        })?;
        let clock = verdicts::clock(asked..=wall_now(), status.time);
        for scheduler in &status.schedulers {
            self.schedulers.insert(parse(&scheduler.address)?, ca.clone());
        }
        self.supervisors = supervisors_in(&status, idle_port)?;
        Ok(clock)
    }
}

fn parse(address: &str) -> Result<Address> {
    Address::parse(address, 0).context("the cluster's status has a bad address")
}

/// Every replica that listens, and `idle_port` on each host that has none.
fn supervisors_in(status: &Status, idle_port: u16) -> Result<Vec<Supervisor>> {
    let mut idle: BTreeMap<_, _> = status.hosts.iter().map(|host| (&host.name, host)).collect();
    let mut supervisors = Vec::new();
    for replica in status.deployments.iter().flat_map(|deployment| &deployment.replicas) {
        if let Some(address) = &replica.address {
            idle.remove(&replica.host);
            let (address, replica) = (parse(address)?, Some(replica.id.to_string()));
            supervisors.push(Supervisor { address, replica });
        }
    }
    for host in idle.into_values() {
        let address = Address { port: idle_port, ..parse(&host.address)? };
        supervisors.push(Supervisor { address, replica: None });
    }
    Ok(supervisors)
}
