//! How a supervisor tells whether its server has started, is ready and is alive.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Violations;
use crate::limits::MAX_PATH_BYTES;

const MAX_EXEC_BYTES: usize = 4096;
const MAX_FAILURES: u32 = 1000;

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
    /// Like `start_timeout`, for the start probe alone. Only the Vertex API sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_probe_timeout: Option<Duration>,
}

impl Default for Probes {
    fn default() -> Self {
        Self {
            start: None,
            ready: Probe::default(),
            live: None,
            start_timeout: Duration::from_secs(2 * 3600),
            stall: Some(Duration::from_secs(120)),
            start_probe_timeout: None,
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
    /// How many in a row count as passing it, if more than one. Only the Vertex API sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successes: Option<u32>,
    /// It is not tried until the server has run for this long. Likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<Duration>,
}

impl Default for Probe {
    fn default() -> Self {
        let (interval, timeout) = (Duration::from_secs(2), Duration::from_secs(5));
        Self {
            check: Check::Tcp,
            port: None,
            interval,
            timeout,
            failures: 3,
            successes: None,
            delay: None,
        }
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

impl Probes {
    pub const START_HAS_NO_FAILURES: &str =
        "a start probe is tried until probes.startTimeout: set that instead";

    pub(super) fn check(&self, in_container: bool, found: &mut Violations) {
        let Self { start, ready, live, start_timeout, stall, .. } = self;
        for (name, probe) in
            [("start", start.as_ref()), ("ready", Some(ready)), ("live", live.as_ref())]
        {
            if let Some(probe) = probe {
                probe.check(name, in_container, found);
            }
        }
        found.require(
            start.as_ref().is_none_or(|start| start.failures == Probe::default().failures),
            &["probes", "start", "failures"],
            Self::START_HAS_NO_FAILURES,
        );
        for (key, span) in [("startTimeout", Some(*start_timeout)), ("stall", *stall)] {
            let allowed = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
            let holds = span.is_none_or(|span| allowed.contains(&span));
            found.require(holds, &["probes", key], "must be from 1s to 24h");
        }
    }
}

impl Probe {
    fn check(&self, name: &str, in_container: bool, found: &mut Violations) {
        let path = |key| ["probes", name, key];
        match &self.check {
            Check::Tcp => {}
            Check::Http(target) => {
                found.require(
                    is_url_path(target),
                    &path("http"),
                    "must be a URL path, like /health",
                );
            }
            Check::Exec(words) => {
                found.require_ok(check_exec(words), &path("exec"));
                found.require(self.port.is_none(), &path("port"), "exec uses no port: remove it");
            }
        }
        found.require(
            in_container || self.port.is_none(),
            &path("port"),
            "a host process is probed on $(PORT): remove it, or add an image",
        );
        found.require_from_one_to(u16::MAX.into(), self.port.map(Into::into), &path("port"));
        found.require_from_one_to(MAX_FAILURES, Some(self.failures), &path("failures"));
        found.require_from_one_to(MAX_FAILURES, self.successes, &path("successes"));
        let is_brief = self.delay <= Some(Duration::from_secs(2 * 3600));
        found.require(is_brief, &path("delay"), "can be 2h at most");
        for (key, span) in [("interval", self.interval), ("timeout", self.timeout)] {
            let allowed = Duration::from_millis(100)..=Duration::from_secs(3600);
            found.require(allowed.contains(&span), &path(key), "must be from 100ms to 1h");
        }
    }
}

pub fn is_url_path(path: &str) -> bool {
    let plain = |b: u8| b.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@/?%".contains(&b);
    path.starts_with('/') && path.len() <= MAX_PATH_BYTES && path.bytes().all(plain)
}

fn check_exec(words: &[String]) -> Result<(), String> {
    if words.first().is_none_or(String::is_empty) {
        Err("name a program to run, like [test, -e, /tmp/ok]".into())
    } else if words.iter().any(|word| word.contains('\0')) {
        Err("cannot contain a NUL character".into())
    } else if words.iter().map(|word| word.len() + 1).sum::<usize>() > MAX_EXEC_BYTES {
        Err(format!("can hold {} KiB: put the rest in a script", MAX_EXEC_BYTES >> 10))
    } else {
        Ok(())
    }
}
