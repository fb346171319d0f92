//! What a cluster without faults must come to.

use std::collections::BTreeMap;

use berth_model::ids::Key;
use berth_model::report::Condition;
use berth_model::routes::RouteTable;
use berth_model::state::{Deployment, Phase, Stage, State};

use super::{Verdict, verdict};
use crate::process::{CACHE_FULL, KILLED};
use crate::{Program, Violation, World};

impl World {
    pub fn converge(&mut self) -> Result<(), Violation> {
        self.run_until(Self::has_converged)
    }

    fn has_converged(&self) -> Verdict {
        let state = self.state();
        verdict!(self.applicants.is_empty(), "{:?} have not joined", self.applicants.keys())?;
        verdict!(self.chores().is_empty(), "{:?} have yet to take effect", self.chores())?;
        let same_hosts = state.hosts.keys().eq(self.hosts.keys());
        verdict!(same_hosts, "the hosts on record are not {:?}", self.hosts.keys())?;
        self.env.checks.calls_are_answered()?;
        state.deployments.iter().try_for_each(|(key, it)| self.is_settled(key, it))?;
        self.schedulers_agree()?;
        for (id, host) in &self.hosts {
            let recorded = &state.hosts[id];
            verdict!(!recorded.lost, "{id:?} still counts as lost")?;
            verdict!(recorded.inventory == host.inventory, "{id:?} has an outdated inventory")?;
            let runs_its_own = host.processes.live.keys().eq(&recorded.replicas);
            verdict!(runs_its_own, "{id:?} does not run {:?}", recorded.replicas)?;
        }
        self.gateways.values().try_for_each(|gateway| {
            routes_match(&gateway.table, state)?;
            self.routes_reach_every_replica(&gateway.table)
        })
    }

    /// A crashed scheduler is left out, so that a scenario can converge without it.
    fn schedulers_agree(&self) -> Verdict {
        let leader = self.leader().ok_or("there is no leader")?;
        for consensus in self.schedulers.values().filter_map(|it| it.consensus()) {
            let (id, image) = (consensus.id(), consensus.image());
            verdict!(consensus.leader() == Some(leader), "{id:?} does not follow {leader:?}")?;
            verdict!(image.state == *self.state(), "{id:?} is at {}", image.index())?;
            let all_vote = image.voters.iter().eq(self.schedulers.keys().map(|id| &id.0));
            verdict!(all_vote, "{id:?} knows only of voters {:?}", image.voters)?;
        }
        Ok(())
    }

    fn is_settled(&self, key: &Key, deployment: &Deployment) -> Verdict {
        let (state, version) = (self.state(), &deployment.version);
        let serves = Program::of(state.template(version.template)) == Program::Serves;
        let demand = self.demand.iter().find(|(service, _)| service.key() == *key);
        let scaling = &version.settings.scaling;
        let wanted = match &deployment.phase {
            Phase::Deployed | Phase::RolledBack(_) if serves => {
                demand.map_or(0, |(_, demand)| *demand).clamp(scaling.min, scaling.max)
            }
            Phase::Failed(_) if !serves => 0,
            Phase::Failed(failure) if failure.message.ends_with(CACHE_FULL) => 0,
            // Three kills before it is routed fail even a sound server.
            Phase::Failed(failure) if failure.message.ends_with(KILLED) => 0,
            phase => return Err(format!("{key} is {phase:?} with {:?}", deployment.replicas)),
        };
        let (desired, held) = (deployment.desired, deployment.replicas.len() as u32);
        let sized = desired == wanted && held == wanted;
        verdict!(sized, "{key} needs {wanted} replicas, desires {desired} and has {held}")?;
        state.replicas_of(deployment).try_for_each(|replica| {
            let process = self.hosts[&replica.host].processes.live.get(&replica.id);
            let ready = process.filter(|it| it.life.condition == Condition::Ready);
            let routed = ready.and_then(|it| it.life.port).map(|port| Stage::Routed { port });
            let serving = routed == Some(replica.stage) && replica.template == version.template;
            verdict!(serving, "{replica:?} is not ready, routed and current")
        })
    }

    /// Judged by the processes, and not by the code that makes routes.
    fn routes_reach_every_replica(&self, table: &RouteTable) -> Verdict {
        let splits = table.endpoints.values().flat_map(|route| &route.splits);
        let targets = splits.flat_map(|split| &split.targets);
        let routed: BTreeMap<_, _> =
            targets.map(|it| (&it.replica, (&it.address.host, Some(it.address.port)))).collect();
        let listening = self.hosts.values().flat_map(|host| {
            let live = host.processes.live.iter();
            live.map(|(id, process)| (id, (&host.inventory.address, process.life.port)))
        });
        verdict!(routed == listening.collect(), "the routes lead to {routed:?}")
    }
}

pub fn routes_match(table: &RouteTable, state: &State) -> Verdict {
    let expected = state.all_routes();
    let routes = expected.endpoints.iter().filter_map(|(key, route)| Some((key, route.as_ref()?)));
    let same = routes.eq(&table.endpoints) && table.tokens.iter().eq(&state.grants());
    verdict!(same, "a gateway's routes differ from those at {}", state.stamp.revision)
}
