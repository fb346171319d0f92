//! Reads `probes`, and its short form `health`.

use std::time::Duration;

use berth_model::spec::{Check, Probe, Probes};

use super::Reader;
use crate::tree::{Node, Value};
use crate::{keys, values};

const CHECK_KEYS: [&str; 3] = ["http", "tcp", "exec"];

impl Reader<'_, '_> {
    pub(super) fn probes(&mut self) -> Probes {
        let default = Probes::default();
        self.section("probes");
        let mut ready = self.probe("probes.ready").unwrap_or(default.ready);
        if let Some(path) = self.value("health", values::string) {
            if self.checks_in("probes.ready") > 0 {
                self.refuse("health", "probes.ready has a check too: remove one of them");
            }
            ready.check = Check::Http(path);
        }
        Probes {
            start: self.optional_probe("probes.start"),
            ready,
            live: self.optional_probe("probes.live"),
            start_timeout: self
                .value("probes.startTimeout", values::duration)
                .unwrap_or(default.start_timeout),
            stall: self.value("probes.stall", duration_or_off).unwrap_or(default.stall),
            start_probe_timeout: None,
        }
    }

    /// One that has no default check.
    fn optional_probe(&mut self, path: &str) -> Option<Probe> {
        let probe = self.probe(path)?;
        // An unknown key has had its own advice, and is likely to be the check.
        let is_known = |key: &str| keys::in_section(path).any(|known| known == key);
        let all_known = self.find(path)?.entries().iter().all(|entry| is_known(&entry.key));
        if all_known && self.checks_in(path) == 0 {
            self.refuse(path, keys::CHECKS);
        }
        Some(probe)
    }

    fn probe(&mut self, path: &str) -> Option<Probe> {
        let node = self.mapping(path, keys::CHECKS)?;
        self.check_keys(path, node);
        if self.checks_in(path) > 1 {
            self.refuse(path, "has more than one check: keep one of http, tcp and exec");
        }
        let default = Probe::default();
        Some(self.within(path, node, |probe| {
            if path == "probes.start" && probe.find("failures").is_some() {
                probe.refuse("failures", Probes::START_HAS_NO_FAILURES);
            }
            Probe {
                check: probe.check().unwrap_or(default.check),
                port: probe.value("port", values::port),
                interval: probe.value("interval", values::duration).unwrap_or(default.interval),
                timeout: probe.value("timeout", values::duration).unwrap_or(default.timeout),
                failures: probe.value("failures", values::count).unwrap_or(default.failures),
                successes: None,
                delay: None,
            }
        }))
    }

    fn checks_in(&self, path: &str) -> usize {
        CHECK_KEYS.iter().filter(|key| self.find(&format!("{path}.{key}")).is_some()).count()
    }

    fn check(&mut self) -> Option<Check> {
        let http = self.value("http", |node| match node.value {
            Value::Map(_) => Err("write the path alone, like http: /health".into()),
            _ => values::string(node).map(Check::Http),
        });
        let tcp = self.value("tcp", |node| match values::switch(node) {
            Ok(true) => Ok(Check::Tcp),
            _ => Err("write tcp: true, with any other port under port, or remove it".into()),
        });
        let exec = self.value("exec", |node| values::list_like("test, -e, /tmp/ok", node));
        http.or(tcp).or(exec.map(|_| Check::Exec(self.words("exec"))))
    }
}

fn duration_or_off(node: &Node) -> Result<Option<Duration>, String> {
    match values::switch(node) {
        Ok(false) => Ok(None),
        _ => values::duration(node).map(Some).map_err(|message| format!("{message}, or write off")),
    }
}
