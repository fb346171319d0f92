//! Man pages and shell completions, made from the definitions that parse the command line.

use std::path::Path;

use anyhow::Result;
use clap::{Command, Subcommand};
use clap_complete::Shell;

use crate::services::Service;
use crate::settings::configurable;

pub fn write(berth: Command, dir: &Path) -> Result<()> {
    // Completions would offer hidden commands too.
    let shown = berth.get_subcommands().filter(|each| !each.is_hide_set()).cloned().map(|each| {
        if Service::has_subcommand(each.get_name()) { configurable(each) } else { each }
    });
    let mut berth = Command::new("berth")
        .version(env!("CARGO_PKG_VERSION"))
        .about(berth.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(shown);
    std::fs::create_dir_all(dir)?;
    clap_mangen::generate_to(berth.clone(), dir)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut berth, "berth", dir)?;
    }
    Ok(())
}
