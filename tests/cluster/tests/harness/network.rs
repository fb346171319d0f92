//! Hosts in network namespaces, joined by a bridge that the test itself is on.

use std::cell::RefCell;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

pub struct Network {
    number: u8,
    hosts: RefCell<Vec<String>>,
}

fn sh(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

pub fn assert_isolated() {
    assert!(std::env::var_os("BERTH_TEST_ISOLATED").is_some(), "run this through tests/system/run");
}

impl Network {
    pub fn new() -> Self {
        assert_isolated();
        static MADE: AtomicU8 = AtomicU8::new(0);
        let number = MADE.fetch_add(1, SeqCst);
        sh(&format!(
            "ip link add br{number} type bridge; ip addr add 10.77.{number}.254/24 dev br{number}; \
             ip link set br{number} up"
        ));
        Self { number, hosts: RefCell::default() }
    }

    fn namespace(&self, host: &str) -> String {
        format!("n{}{host}", self.number)
    }

    /// Makes the host, the first time that it is named.
    pub fn ip_of(&self, host: &str) -> String {
        let mut hosts = self.hosts.borrow_mut();
        let known = hosts.iter().position(|each| each == host);
        let (number, namespace) = (self.number, self.namespace(host));
        let ip = format!("10.77.{number}.{}", known.unwrap_or(hosts.len()) + 1);
        if known.is_none() {
            hosts.push(host.into());
            sh(&format!(
                "ip netns add {namespace}; ip link add {namespace} type veth peer name eth0 netns {namespace}; \
                 ip link set {namespace} master br{number} up; ip -n {namespace} addr add {ip}/24 dev eth0; \
                 ip -n {namespace} link set eth0 up; ip -n {namespace} link set lo up"
            ));
        }
        ip
    }

    /// Silently drops the packets from some hosts to others, but none going the other way.
    pub fn cut(&self, from: &[&str], to: &[&str]) {
        let sources: Vec<_> = from.iter().map(|host| self.ip_of(host)).collect();
        let rules = format!(
            "add table ip cuts; add chain ip cuts input {{ type filter hook input priority 0; }}; \
             add rule ip cuts input ip saddr {{ {} }} drop",
            sources.join(", ")
        );
        to.iter().for_each(|host| self.nft(host, &rules));
    }

    /// Undoes every cut of the packets to `host`.
    pub fn mend(&self, host: &str) {
        self.nft(host, "add table ip cuts; delete table ip cuts");
    }

    fn nft(&self, host: &str, rules: &str) {
        let status = self.command_on(host, "nft".as_ref()).arg(rules).status().unwrap();
        assert!(status.success(), "nft {rules}");
    }

    /// Unlike `ip netns exec`, this keeps the cgroup mounts.
    pub fn command_on(&self, host: &str, program: &Path) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.namespace_file(host))).arg(program);
        command
    }

    pub fn namespace_file(&self, host: &str) -> String {
        self.ip_of(host);
        format!("/run/netns/{}", self.namespace(host))
    }
}
