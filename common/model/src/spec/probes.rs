//! How a supervisor tells whether its server has started, is ready and is alive.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Probes {
    /// Must pass once before the others are tried. Its `failures` does not apply.
    pub start: Option<Probe>,
    /// Failing it takes the server out of rotation.
    pub ready: Probe,
    /// Failing it restarts the server. Without one, staying unready for long does.
    pub live: Option<Probe>,
    /// A server that is not ready this long after it was started is started again.
    pub start_timeout: Duration,
    /// How long an idle server may leave every request unanswered. `None` is for ever.
    pub stall: Option<Duration>,
}

impl Default for Probes {
    fn default() -> Self {
        Self {
            start: None,
            ready: Probe::default(),
            live: None,
            start_timeout: Duration::from_secs(2 * 3600),
            stall: Some(Duration::from_secs(120)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Probe {
    pub check: Check,
    /// For HTTP and TCP checks of a container, if not the one that it serves on.
    pub port: Option<u16>,
    /// A server that has just started is tried sooner.
    pub interval: Duration,
    pub timeout: Duration,
    /// How many in a row count as failing it.
    pub failures: u32,
}

impl Default for Probe {
    fn default() -> Self {
        let (interval, timeout) = (Duration::from_secs(2), Duration::from_secs(5));
        Self { check: Check::Tcp, port: None, interval, timeout, failures: 3 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Check {
    /// The server accepts a connection.
    Tcp,
    /// A GET of this path answers 2xx.
    Http(String),
    /// This command, run beside the server, exits with 0.
    Exec(Vec<String>),
}
