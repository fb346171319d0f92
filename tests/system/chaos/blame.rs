//! Finds, for each failed request, the fault that struck something which was carrying it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use super::History;
use super::api::Reply;
use super::gpus::Model;
use super::load::Failure;

#[derive(Debug)]
pub enum Victim {
    Gateway(&'static str),
    Replica(Model),
    Path { gateway: &'static str, host: &'static str },
}

#[derive(Debug)]
pub struct Harm {
    pub victim: Victim,
    pub during: Range<Instant>,
}

/// The surest first, since a request can meet several faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    GatewayWasDown,
    ReplicaDied,
    GatewayDied,
    HostWasCutOff,
}

/// Where a request went. It has no pid if it never reached the model server.
#[derive(Clone, Copy, Debug)]
struct Carrier<'a> {
    replica: &'a str,
    pid: Option<u32>,
}

/// Counts the failures by cause, and panics if any has none.
pub fn explain(history: &History, taken: &str, harms: &[Harm]) -> BTreeMap<Cause, u64> {
    let carriers = carriers(taken);
    let (mut causes, mut unexplained) = (BTreeMap::new(), Vec::new());
    for failure in &history.failures {
        let carrier = carriers.get(&failure.request).copied().or_else(|| named_in(&failure.reply));
        let mut models = history.models.values();
        let host = carrier.and_then(|it| models.find(|model| model.replica == it.replica));
        let host = host.map(|model| model.host);
        match harms.iter().filter_map(|harm| cause(harm, failure, carrier, host)).min() {
            Some(cause) => *causes.entry(cause).or_default() += 1,
            None => unexplained.push(format!("{failure:?} on {carrier:?} at {host:?}")),
        }
    }
    let harms: Vec<_> = harms.iter().map(|harm| format!("{harm:?}")).collect();
    assert!(unexplained.is_empty(), "no fault explains {unexplained:#?}\namong {harms:#?}");
    causes
}

fn cause(
    harm: &Harm,
    failure: &Failure,
    carrier: Option<Carrier>,
    carrying_host: Option<&str>,
) -> Option<Cause> {
    if failure.during.end < harm.during.start || harm.during.end < failure.during.start {
        return None;
    }
    match &harm.victim {
        Victim::Gateway(gateway) if *gateway == failure.gateway => match failure.reply {
            Reply::NeverSent(_) => Some(Cause::GatewayWasDown),
            Reply::Lost(_) => Some(Cause::GatewayDied),
            Reply::Whole { .. } => None,
        },
        Victim::Gateway(_) => None,
        Victim::Replica(model) => carrier
            .filter(|it| it.replica == model.replica && it.pid.is_none_or(|pid| pid == model.pid))
            .map(|_| Cause::ReplicaDied),
        Victim::Path { gateway, host } => (*gateway == failure.gateway
            && Some(*host) == carrying_host)
            .then_some(Cause::HostWasCutOff),
    }
}

fn carriers(taken: &str) -> BTreeMap<u64, Carrier<'_>> {
    let mut carriers = BTreeMap::new();
    for line in taken.lines() {
        let [request, replica, pid] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let carrier = Carrier { replica, pid: Some(pid.parse().unwrap()) };
        let earlier = carriers.insert(request.parse().unwrap(), carrier);
        assert!(earlier.is_none(), "request {request} ran on {earlier:?} and on {carrier:?}");
    }
    carriers
}

/// A 502 says which replica gave no answer.
fn named_in(reply: &Reply) -> Option<Carrier<'_>> {
    let Reply::Whole { status: 502, text } = reply else { return None };
    let (replica, _) = text.split_once("replica ")?.1.split_once(" gave no answer")?;
    Some(Carrier { replica: replica.trim_matches(['\\', '"']), pid: None })
}
