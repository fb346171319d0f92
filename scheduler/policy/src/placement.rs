//! Which host gets a new replica, and which replica goes when there are too many.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use berth_model::hardware::Booking;
use berth_model::ids::{Name, NodeId, ReplicaId};
use berth_model::limits::MAX_REPLICAS_PER_HOST;
use berth_model::spec::{Resources, Spread};
use berth_model::state::{Host, HostMode, Replica};
use berth_model::units::{Timestamp, count_of};

use crate::View;
use crate::fit::{self, Misfit};

/// Where a group of replicas is.
#[derive(Default)]
pub struct Census<'a> {
    pub by_zone: BTreeMap<&'a Name, usize>,
    pub by_host: BTreeMap<NodeId, usize>,
}

impl<'a> Census<'a> {
    pub fn of(view: View<'a>, replicas: &[&Replica]) -> Self {
        let mut census = Self::default();
        for replica in replicas {
            *census.by_zone.entry(view.state.zone_of(replica)).or_default() += 1;
            *census.by_host.entry(replica.host).or_default() += 1;
        }
        census
    }

    fn in_zone(&self, zone: &Name) -> usize {
        self.by_zone.get(zone).copied().unwrap_or(0)
    }
}

pub struct Placement {
    pub host: NodeId,
    pub booking: Booking,
    pub reason: String,
}

/// Compared field by field, and the lowest wins: spread first, then as few hosts as possible,
/// then the tightest fit.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct HostRank<'a> {
    siblings_in_zone: usize,
    holds_every_sibling: bool,
    idle: bool,
    devices_left: usize,
    cpu_left: u64,
    memory_left: u64,
    name: &'a Name,
}

/// Finds the best host for one more replica beside `siblings`, or says why there is none.
pub fn place(
    view: View,
    wanted: &Resources,
    spread: Spread,
    siblings: &[&Replica],
) -> Result<Placement, String> {
    if view.awaits_hosts() {
        return Err("the scheduler has just started, and is waiting for hosts to report".into());
    }
    let census =
        if spread == Spread::None { Census::default() } else { Census::of(view, siblings) };
    let zone_limit = (spread == Spread::Strict).then(|| emptiest_zone(view, wanted, &census));
    let try_host = |id: NodeId, host: &Host| {
        view.host(id).filter(|_| !host.lost).ok_or(Misfit::Silent)?;
        if host.mode != HostMode::Open {
            return Err(Misfit::Cordoned);
        }
        let booking = fit::book(wanted, &host.inventory, &host.booked)?;
        if host.replicas.len() >= MAX_REPLICAS_PER_HOST.min(host.inventory.ports.into()) {
            return Err(Misfit::TooManyReplicas);
        }
        if zone_limit.is_some_and(|limit| census.in_zone(&host.inventory.zone) > limit) {
            return Err(Misfit::Uneven);
        }
        Ok(booking)
    };
    let mut misfits = BTreeMap::<Misfit, usize>::new();
    let candidates = view.state.hosts.iter().filter_map(|(id, host)| {
        let booking =
            try_host(*id, host).map_err(|why| *misfits.entry(why).or_default() += 1).ok()?;
        Some((rank_host(*id, host, &booking, &census), *id, booking))
    });
    let Some((rank, host, booking)) = candidates.min_by(|a, b| a.0.cmp(&b.0)) else {
        return Err(no_room(view, wanted, &misfits));
    };
    let packing =
        if rank.idle { "the smallest idle host that fits" } else { "the fullest host that fits" };
    let reason = match spread {
        Spread::None => packing.into(),
        Spread::Zones | Spread::Strict => {
            let had = count_of(rank.siblings_in_zone, "replica");
            format!("{packing}, in a zone that had {had}, the fewest of those with room")
        }
    };
    Ok(Placement { host, booking, reason })
}

fn rank_host<'a>(id: NodeId, host: &'a Host, booking: &Booking, census: &Census) -> HostRank<'a> {
    let Host { inventory, booked, .. } = host;
    let free =
        fit::devices(inventory).filter(|device| !booked.claims.contains(&device.claim)).count();
    HostRank {
        siblings_in_zone: census.in_zone(&inventory.zone),
        holds_every_sibling: census.by_host.len() == 1 && census.by_host.contains_key(&id),
        idle: host.replicas.is_empty(),
        devices_left: free - booking.claims.len(),
        cpu_left: inventory.cpu.0 - booked.cpu.0 - booking.cpu.0,
        memory_left: inventory.memory.0 - booked.memory.0 - booking.memory.0,
        name: &host.name,
    }
}

/// The fewest siblings in any zone that has the right hardware, whether or not it is free.
fn emptiest_zone(view: View, wanted: &Resources, census: &Census) -> usize {
    let open = view.state.hosts.values().filter(|host| host.mode == HostMode::Open);
    let inventories = open.map(|host| &host.inventory);
    let capable = inventories.filter(|host| fit::book(wanted, host, &Booking::default()).is_ok());
    let zones: BTreeSet<_> = capable.map(|host| &host.zone).collect();
    zones.into_iter().map(|zone| census.in_zone(zone)).min().unwrap_or(0)
}

fn no_room(view: View, wanted: &Resources, misfits: &BTreeMap<Misfit, usize>) -> String {
    let needs = fit::describe(wanted);
    if misfits.is_empty() {
        return format!("needs {needs}, and no host has joined");
    }
    let counts: Vec<_> = (misfits.iter())
        .map(|(why, hosts)| format!("{} {}", count_of(*hosts, "host"), why.phrase()))
        .collect();
    let mut reason = format!("needs {needs}; found {}", counts.join(", "));
    if misfits.keys().eq([&Misfit::NoSuchGpu]) {
        let devices = view.state.hosts.values().flat_map(|host| fit::devices(&host.inventory));
        let offered: BTreeSet<_> =
            devices.map(|device| (&device.gpu.kind, device.profile)).collect();
        let offered = offered.into_iter().map(|(kind, profile)| match profile {
            Some(profile) => format!("{kind} {profile}"),
            None => kind.to_string(),
        });
        let offered = offered.reduce(|list, next| format!("{list}, {next}"));
        reason += &format!("; the fleet has {}", offered.as_deref().unwrap_or("no GPU"));
    }
    reason
}

/// The lowest goes first: one that serves nothing, then by spread, then by emptying a host.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct VictimRank<'a> {
    ready: bool,
    siblings_in_zone: Reverse<usize>,
    leaves_all_on_one_host: bool,
    strangers_on_host: usize,
    siblings_on_host: usize,
    created: Reverse<Timestamp>,
    id: &'a ReplicaId,
}

/// Which of `candidates` to stop, given all of the deployment's `live` replicas.
pub fn victim<'a>(
    view: View,
    spread: Spread,
    candidates: &[&'a Replica],
    live: &[&Replica],
) -> Option<&'a Replica> {
    let census = Census::of(view, live);
    let spreads = spread != Spread::None;
    let strangers: BTreeMap<_, _> = (census.by_host.iter())
        .map(|(id, siblings)| {
            let on_host = view.state.hosts[id].replicas.iter();
            (
                id,
                on_host.filter(|other| !view.state.replicas[*other].is_stopping()).count()
                    - siblings,
            )
        })
        .collect();
    candidates.iter().copied().min_by_key(|replica| {
        let siblings_on_host = census.by_host[&replica.host];
        VictimRank {
            ready: view.is_ready(replica),
            siblings_in_zone: Reverse(if spreads {
                census.in_zone(view.state.zone_of(replica))
            } else {
                0
            }),
            leaves_all_on_one_host: spreads
                && live.len() > 2
                && census.by_host.len() == 2
                && siblings_on_host == 1,
            strangers_on_host: strangers[&replica.host],
            siblings_on_host,
            created: Reverse(replica.created),
            id: &replica.id,
        }
    })
}
