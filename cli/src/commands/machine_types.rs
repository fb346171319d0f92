//! `berth machine-types`.

use anyhow::{Context, Result, ensure};
use berth_model::api::{MachineGpus, MachineSize, MachineTypeStatus};
use berth_model::hardware::GpuType;
use berth_model::ids::Name;
use berth_model::machines::{Gpus, MachineTypes};
use berth_model::units::{Cpu, Memory};
use clap::{Args, Subcommand};
use http::Method;

use crate::client::Client;
use crate::terminal::{print, print_json, table};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Command {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Args)]
struct Listing {
    /// Only those whose name has this in it, like a3 or highmem.
    filter: Option<String>,
    /// Only those that have or can add GPUs, of this type if one is named.
    #[arg(long, value_name = "TYPE")]
    gpus: Option<Option<GpuType>>,
    /// Only those that one of the hosts is large enough for.
    #[arg(long)]
    available: bool,
    /// Print everything, as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Show the machine types, as with no subcommand.
    List(Listing),
    /// Add a machine type.
    Add {
        name: Name,
        #[arg(long, value_name = "N")]
        cpus: Cpu,
        /// Like 64Gi.
        #[arg(long, value_name = "SIZE")]
        memory: Memory,
        /// Such as l40s=4. A replica can take some of them.
        #[arg(long, value_name = "TYPE=COUNT", value_parser = fixed_gpus)]
        gpus: Option<MachineGpus>,
        /// Replace the type that has this name. What is deployed keeps its size.
        #[arg(long)]
        force: bool,
    },
    /// Remove a type that was added. What is deployed keeps its size.
    Remove { name: Name },
    /// Choose the size of Vertex deployments with AutomaticResources.
    Default { name: Name },
}

fn fixed_gpus(text: &str) -> Result<MachineGpus> {
    let parts = text.split_once('=').and_then(|(kind, count)| Some((kind, count.parse().ok()?)));
    let (kind, count) = parts.context("write it like l40s=4")?;
    Ok(MachineGpus { kind: kind.parse()?, count })
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self.action.unwrap_or(Action::List(self.listing)) {
            Action::List(listing) => listing.run(client).await?,
            Action::Add { name, cpus, memory, gpus, force } => {
                let size = MachineSize { cpus: cpus.as_cores(), memory_bytes: memory.0, gpus };
                let path = format!("machine-types/{name}?force={force}");
                client.send::<()>(Method::PUT, &path, &size).await?;
                print(&format!("{name}: added"));
            }
            Action::Remove { name } => {
                client.change(Method::DELETE, &format!("machine-types/{name}")).await?;
                print(&format!("{name}: removed"));
            }
            Action::Default { name } => {
                client.send::<()>(Method::PUT, "default-machine-type", &name).await?;
                print(&format!("{name}: the default"));
            }
        }
        Ok(())
    }
}

impl Listing {
    async fn run(&self, client: &mut Client) -> Result<()> {
        let mut all = client.get::<Vec<MachineTypeStatus>>("machine-types").await?;
        all.retain(|machine| self.admits(machine));
        if self.json {
            print_json(&all);
        } else {
            ensure!(!all.is_empty(), "no machine type matches");
            print(&table(["TYPE", "CPUS", "MEMORY", "HOSTS", "GPUS"], all.into_iter().map(row)));
        }
        Ok(())
    }

    fn admits(&self, machine: &MachineTypeStatus) -> bool {
        let own = machine.size.gpus.iter().map(|gpus| &gpus.kind);
        let mut kinds = own.chain(machine.optional_gpus.keys());
        (self.filter.iter().all(|part| machine.name.as_str().contains(&part.to_lowercase())))
            && self.gpus.iter().all(|wanted| kinds.any(|it| wanted.iter().all(|kind| kind == it)))
            && (machine.hosts > 0 || !self.available)
    }
}

fn row(machine: MachineTypeStatus) -> [String; 5] {
    let MachineTypeStatus { name, size, optional_gpus, added, default, hosts } = machine;
    let marks = [(added, " (added)"), (default, " (default)")];
    let marks: String = marks.iter().filter(|(holds, _)| *holds).map(|(_, mark)| *mark).collect();
    let gpus = match size.gpus {
        Some(MachineGpus { kind, count }) => Gpus::Fixed(kind, count).to_string(),
        None if optional_gpus.is_empty() => "-".into(),
        None => format!("optional: {}", Gpus::Optional(optional_gpus)),
    };
    let memory = Memory(size.memory_bytes).to_string();
    [format!("{name}{marks}"), size.cpus.to_string(), memory, hosts.to_string(), gpus]
}

/// With those that the cluster's admins have added.
pub async fn of_cluster(client: &mut Client) -> Result<MachineTypes> {
    let all = client.get::<Vec<MachineTypeStatus>>("machine-types").await?;
    let added = all.into_iter().filter(|it| it.added).map(|it| it.size.named(it.name));
    added.collect::<Result<_, _>>().map_err(anyhow::Error::msg)
}
