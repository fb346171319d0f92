//! The agents inside `berth dev`: one for this machine, and one for each simulated host.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use berth_agent::{Agent, Config, GpuChoice, Order};
use berth_gpu::sim::SimulatedGpus;
use berth_model::access::MemberRole;
use berth_model::hardware::GpuType;
use berth_model::ids::Name;
use berth_model::limits::MAX_GPUS_PER_HOST;
use berth_model::units::Cpu;
use berth_wire::disk::{DataDir, Record};
use berth_wire::identity::Identity;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::agent::HostFlags;
use super::scheduler::Running;

#[derive(Clone)]
pub struct SimulatedHost {
    zone: Name,
    kind: GpuType,
    count: u32,
}

impl FromStr for SimulatedHost {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts: Option<[&str; 3]> = text.split(':').collect::<Vec<_>>().try_into().ok();
        let [zone, kind, count] = parts.context("write ZONE:GPU_TYPE:COUNT, like a:h100-80gb:8")?;
        let count = count.parse().ok().filter(|count| (1..=MAX_GPUS_PER_HOST).contains(count));
        let count =
            count.with_context(|| format!("the count must be from 1 to {MAX_GPUS_PER_HOST}"))?;
        ensure!(zone.len() <= 40, "the zone's name can have at most 40 characters");
        let host = Self { zone: zone.parse()?, kind: kind.parse()?, count };
        SimulatedGpus::new(zone, &host.kind, count)?;
        Ok(host)
    }
}

pub fn folder_in(dir: &DataDir) -> PathBuf {
    dir.path().join("hosts")
}

/// On a real member's directory, `berth dev` would bring its lax rules into that cluster.
pub fn claim(dir: &DataDir) -> Result<()> {
    let is_ours = folder_in(dir).exists() || Identity::load(dir.path())?.is_none();
    ensure!(
        is_ours,
        "{} belongs to a member of a cluster; give `berth dev` its own",
        dir.path().display()
    );
    Ok(std::fs::create_dir_all(folder_in(dir))?)
}

struct Planned {
    /// Names all that is fixed about the host, so that one with other GPUs is another host.
    folder: String,
    name: Name,
    zone: Name,
    gpus: GpuChoice,
}

fn plan(simulated: &[SimulatedHost]) -> Result<Vec<Planned>> {
    let local = super::name("local");
    let mut hosts = vec![Planned {
        folder: local.to_string(),
        name: local.clone(),
        zone: local,
        gpus: GpuChoice::Nvml,
    }];
    for (index, SimulatedHost { zone, kind, count }) in simulated.iter().enumerate() {
        let number = simulated[..=index].iter().filter(|other| other.zone == *zone).count();
        let place = format!("{zone}-{number}");
        let name = format!("sim-{place}");
        hosts.push(Planned {
            folder: format!("{name}-{count}x{kind}"),
            gpus: GpuChoice::Simulated(SimulatedGpus::new(&place, kind, *count)?),
            name: name.parse()?,
            zone: zone.clone(),
        });
    }
    Ok(hosts)
}

#[derive(Default)]
pub struct Hosts {
    orders: Vec<mpsc::UnboundedSender<Order>>,
    agents: JoinSet<Result<()>>,
}

impl Hosts {
    /// Returns once the scheduler knows them all.
    pub async fn start(
        &mut self,
        dir: &DataDir,
        running: &Running,
        simulated: &[SimulatedHost],
        flags: HostFlags,
    ) -> Result<()> {
        let (dir, planned) = (folder_in(dir), plan(simulated)?);
        remove_unplanned(&dir, &planned, running).await?;
        let hosting = flags.hosting.for_dev();
        for Planned { folder, name, zone, gpus } in planned {
            let dir = DataDir::open(&dir.join(folder))?;
            let join_token = match Identity::load(dir.path())? {
                Some(_) => None,
                None => Some(running.scheduler.join_token(MemberRole::Agent).await?),
            };
            let (cpu, memory) = match &gpus {
                GpuChoice::Simulated(gpus) => Some(gpus.usual_host_size()).unzip(),
                GpuChoice::Nvml => (None, None),
            };
            let config = Config {
                join_token,
                name,
                name_was_chosen: true,
                zone,
                listen: Some(Ipv4Addr::LOCALHOST.into()),
                advertise: None,
                ports: flags.port_range.clone(),
                // A simulated host stands for a real machine, so the flags can only enlarge it.
                cpu: flags.cpus.max(cpu),
                memory: flags.memory.max(memory),
                system_cpu: Cpu(0),
                gpu_rules: flags.gpus.rules_for(&gpus),
                gpus,
                peers: vec![running.address.clone()],
                renew_after: super::USUAL_RENEWAL,
                hosting: hosting.clone(),
            };
            let agent = Agent::start(dir, config).await?;
            let (id, (orders, ordered)) = (agent.id(), mpsc::unbounded_channel());
            self.orders.push(orders);
            self.agents.spawn(agent.run(ordered));
            running.scheduler.until_host_is_recorded(id).await;
        }
        Ok(())
    }

    /// Returns once no replica has a process left. Cancel-safe.
    pub async fn stop(&mut self, order: Order) {
        self.orders.retain(|agent| agent.send(order).is_ok());
        while self.agents.join_next().await.is_some() {}
    }
}

/// A simulated host exists only while it is asked for.
async fn remove_unplanned(dir: &Path, planned: &[Planned], running: &Running) -> Result<()> {
    for entry in std::fs::read_dir(dir).into_iter().flatten() {
        let path = entry?.path();
        if path.is_dir()
            && !planned.iter().any(|host| path.ends_with(&host.folder))
            && let Some(identity) = Identity::load(&path)?
        {
            berth_agent::kill_replicas(&path).await?;
            running.scheduler.remove_host(identity.id()).await?;
            std::fs::remove_dir_all(&path)?;
        }
    }
    Ok(())
}
