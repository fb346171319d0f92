//! The flags that say how a host runs model servers.

use berth_agent::Hosting;
use clap::Args;

/// All that a model server inherits. The rest of the agent's environment may hold secrets.
const INHERITED: [&str; 5] = ["PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "TZ"];

#[derive(Args)]
pub struct HostingFlags {
    /// The user that host processes run as [default: nobody for a root agent, and otherwise you]
    #[arg(long, value_name = "USER")]
    run_as: Option<String>,
}

impl HostingFlags {
    pub fn for_agent(self) -> Hosting {
        let environment =
            std::env::vars_os().filter(|(name, _)| INHERITED.iter().any(|kept| name == kept));
        Hosting {
            run_as: self.run_as.or(nix::unistd::geteuid().is_root().then(|| "nobody".into())),
            environment: environment.collect(),
            dev: false,
        }
    }

    /// Commands get the user's own environment, as they would from the same shell.
    pub fn for_dev(self) -> Hosting {
        let environment =
            std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"BERTH_"));
        Hosting { run_as: self.run_as, environment: environment.collect(), dev: true }
    }
}
