//! The `berth` command: the services, and the client that talks to them.

mod client;
mod commands;
mod demo;
mod doctor;
mod manual;
mod services;
mod settings;
mod simulate;
mod terminal;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// Runs model servers on your GPU hosts, scales them with load, and routes requests to them.
#[derive(Parser)]
#[command(name = "berth", version)]
struct Berth {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Service(services::Service),
    #[command(flatten)]
    Client(commands::Command),
    /// Try the policies on recorded inputs, without a cluster.
    #[command(subcommand)]
    Simulate(simulate::Command),
    /// Check this host and its reach to the cluster, and print the fix for each failure.
    Doctor(doctor::Flags),
    /// Started by an agent, beside each replica.
    #[command(hide = true)]
    Supervise { dir: PathBuf },
    /// The model server that `berth dev --demo` deploys.
    #[command(hide = true)]
    SampleModel,
    /// Writes man pages and shell completions, for a package.
    #[command(hide = true)]
    Manual { dir: PathBuf },
}

pub fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let single_thread = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    let (runtime, result);
    match settings::parse::<Berth, services::Service>()?.command {
        Command::Supervise { dir } => return berth_supervisor::run(&dir),
        Command::Manual { dir } => return manual::write(Berth::command(), &dir),
        Command::Simulate(command) => return command.run(),
        Command::Service(service) => {
            let is_light = matches!(service, services::Service::Agent(_));
            runtime = if is_light { single_thread() } else { tokio::runtime::Runtime::new() }?;
            result = runtime.block_on(service.run());
        }
        Command::Client(command) => {
            runtime = single_thread()?;
            result = runtime.block_on(command.run());
        }
        Command::Doctor(flags) => {
            runtime = single_thread()?;
            result = runtime.block_on(doctor::run(flags));
        }
        Command::SampleModel => {
            runtime = single_thread()?;
            result = runtime.block_on(demo::sample_model::serve());
        }
    }
    // A name lookup or a driver call that hangs must not keep the process alive.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}
