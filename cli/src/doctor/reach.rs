//! Calling schedulers and supervisors the way that members do.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use berth_model::ids::Address;
use berth_model::units::count_of;
use berth_wire::quic::Dialer;
use futures_util::{StreamExt, stream};
use tokio::net::TcpStream;

use super::finding::Verdict;
use super::verdicts::{self, Supervisor};

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
/// Well within the usual limit of 1,024 descriptors.
const CALLS_AT_ONCE: usize = 256;

pub async fn schedulers(schedulers: &BTreeMap<Address, Vec<u8>>) -> Vec<Verdict> {
    let calls = stream::iter(schedulers).map(async |(address, ca)| {
        let handshake = async { Dialer::new(ca, None)?.connect(address).await.map(drop) };
        verdicts::scheduler(address, handshake.await.map_err(|error| format!("{error:#}")))
    });
    calls.buffered(CALLS_AT_ONCE).collect().await
}

/// A fleet has thousands, so those that pass are only counted.
pub async fn supervisors(supervisors: &[Supervisor]) -> Vec<Verdict> {
    let calls = stream::iter(supervisors).map(async |supervisor| {
        verdicts::supervisor(supervisor, connect(&supervisor.address).await)
    });
    let mut verdicts: Vec<_> = calls.buffered(CALLS_AT_ONCE).flat_map(stream::iter).collect().await;
    let (tried, reached) = (supervisors.len(), supervisors.len() - verdicts.len());
    if reached > 0 {
        verdicts
            .push(Verdict::Passed(format!("reached {reached} of {}", count_of(tried, "TCP port"))));
    }
    verdicts
}

async fn connect(Address { host, port }: &Address) -> Result<(), ErrorKind> {
    match tokio::time::timeout(CONNECT_LIMIT, TcpStream::connect((host.as_str(), *port))).await {
        Ok(connected) => connected.map(drop).map_err(|error| error.kind()),
        Err(_) => Err(ErrorKind::TimedOut),
    }
}
