//! berth's own bridge, and the firewall that keeps other hosts and containers out of it.

use anyhow::{Context, Result};
use bollard::models::NetworkCreateRequest;
use ipnet::Ipv4Net;

use crate::{Engine, plain, run_tool, unless_missing};

pub const NAME: &str = "berth";

/// Tables of our own, since a drop in one table is final whatever the engine's rules accept. The
/// host's own connections pass through neither hook. All of it is one transaction.
fn rules(subnet: Ipv4Net) -> String {
    // Named for the subnet, since each of a host's engines has a bridge of its own.
    let table = format!("berth_{}", subnet.network().to_string().replace('.', "_"));
    let guard = |family: &str, rules: &[String]| {
        let rules = rules.iter().map(|rule| format!("add rule {family} {table} forward {rule}; "));
        format!(
            "add table {family} {table}; flush table {family} {table}; \
             add chain {family} {table} forward {{ type filter hook forward priority -10; }}; {}",
            rules.collect::<String>()
        )
    };
    let routed = [format!("ip daddr {subnet} ct state != {{ established, related }} drop")];
    let bridged = [format!("ip saddr {subnet} drop"), format!("ip daddr {subnet} drop")];
    guard("inet", &routed) + &guard("bridge", &bridged)
}

/// Changes nothing.
pub async fn check_firewall() -> Result<()> {
    let example = Ipv4Net::new([192, 0, 2, 0].into(), 24)?;
    let checked = run_tool("nft", &["--check", &rules(example)]).await;
    checked.context("containers need root and nftables, for the firewall around them")
}

/// Puts the firewall in place, or back: reloading nftables removes it.
pub async fn guard_network(subnet: Ipv4Net) -> Result<()> {
    run_tool("nft", &[&rules(subnet)])
        .await
        .context("cannot put a firewall around the network \"berth\"")
}

impl Engine {
    /// Unless it exists.
    pub(crate) async fn make_network(&self) -> Result<Ipv4Net> {
        if let Some(subnet) = self.subnet().await? {
            return Ok(subnet);
        }
        // Docker before 25 lets two callers each make a network of one name.
        let turn = std::fs::File::open(self.socket.parent().context("the socket has no folder")?)?;
        let _turn = tokio::task::spawn_blocking(move || turn.lock().map(|()| turn)).await??;
        if self.subnet().await?.is_none() {
            let request = NetworkCreateRequest {
                name: NAME.into(),
                driver: Some("bridge".into()),
                ..Default::default()
            };
            let made = self.api.create_network(request).await.map_err(plain);
            made.context("cannot make the network \"berth\"")?;
        }
        self.subnet().await?.context("the network \"berth\" has gone")
    }

    /// Of the bridge, if there is one.
    pub async fn subnet(&self) -> Result<Option<Ipv4Net>> {
        let Some(network) = unless_missing(self.api.inspect_network(NAME, None).await)? else {
            return Ok(None);
        };
        let ranges = network.ipam.and_then(|ipam| ipam.config).unwrap_or_default();
        let mut subnets = ranges.into_iter().filter_map(|range| range.subnet?.parse().ok());
        let subnet = subnets.next().filter(|_| subnets.next().is_none());
        let subnet = subnet.filter(|_| network.driver.as_deref() == Some("bridge"));
        subnet
            .map(Some)
            .context("the network \"berth\" is not a bridge with one IPv4 subnet; remove it")
    }
}
