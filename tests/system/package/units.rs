//! A cluster made from the package, from installing it to purging it.

use berth_model::api::{Presence, ReplicaState, Status};

use super::machine::{Cgroups, Machine};
use crate::harness::{Network, Sandbox, assert_has, until};

const NAME: &str = "models.berth.test";
const SPEC: &str = "
name: m
command: [sh, -c, 'echo kept | tee /tmp/mark $HOME/mark /dev/shm/mark; exec /srv/test/test-model']
env: {CONTROL: /srv/test/control}
resources: {cpu: 0.1, memory: 64Mi}
scaling: {min: 2, max: 2}
";

#[tokio::test]
async fn the_package_serves_by_name_and_no_restart_or_upgrade_touches_a_model() {
    let mut sandbox = Sandbox::new();
    sandbox.network = Some(Network::new());
    sandbox.write("m.yaml", SPEC);
    let control = Machine::boot(&sandbox, "control", Cgroups::Unified).await;
    let workers = [
        Machine::boot(&sandbox, "a", Cgroups::Unified).await,
        Machine::boot(&sandbox, "b", Cgroups::Inherited).await,
    ];
    for machine in workers.iter().chain([&control]) {
        machine.sh("dpkg --install /srv/berth.deb").await;
    }
    assert_installed_and_idle(&control).await;

    form_cluster(&sandbox, &control, &workers).await;
    control.sh("berth apply -f /srv/test/m.yaml").await;
    let served = control.sh(&curl(NAME, "/e/m/")).await;
    assert_has(&served, r#""uid":65534"#);
    let misnamed = control.try_sh(&curl("other.berth.test", "/e/m/")).await;
    assert_has(&misnamed.failed(), "no alternative certificate subject name matches");

    assert_has(&control.sh("berth doctor").await, "within 5s");
    assert_has(&workers[0].sh("BERTH_CONFIG= berth doctor").await, "reached 2 of 2");

    let before = pids_once_ready(&control).await;
    let stream = curl(NAME, "/e/m/stream");
    control.sh(&format!("({stream}; echo ended $?) >/root/stream 2>&1 &")).await;
    control.until("grep first /root/stream").await;
    for disturbance in [
        "systemctl restart berth-agent",
        "systemctl stop berth-agent; systemctl start berth-agent",
        "systemctl kill --signal KILL --kill-whom main berth-agent
         until systemctl show -p NRestarts berth-agent | grep =1; do sleep 0.1; done",
        "dpkg --install /srv/berth.deb; systemctl daemon-reload; systemctl restart berth-agent",
    ] {
        for (worker, pid) in workers.iter().zip(&before) {
            worker.sh(disturbance).await;
            let marks = format!("cd /proc/{pid}; cat root/tmp/mark cwd/mark root/dev/shm/mark");
            assert_eq!(worker.sh(&marks).await, "kept\nkept\nkept", "{disturbance}");
        }
        assert_eq!(pids_once_ready(&control).await, before, "{disturbance}");
    }
    sandbox.write("control/finish", "");
    control.until("grep ended /root/stream").await;
    assert_eq!(control.sh("cat /root/stream").await, "first\nlast\nended 0");

    for (worker, pid) in workers.iter().zip(&before) {
        assert_has(&worker.sh(&format!("grep ^0:: /proc/{pid}/cgroup")).await, "0::/berth/");
        // The sandbox holds for a model that has outlived the agent which started it.
        assert_has(
            &worker.try_sh(&format!("touch /proc/{pid}/root/etc/x")).await.failed(),
            "Read-only",
        );
    }
    assert_eq!(control.sh("systemctl show --value -p NRestarts berth-scheduler").await, "0");
    assert_has(&workers[0].sh("journalctl --unit berth-agent").await, "replicas keep running");

    let purge = "dpkg --purge berth 2>&1";
    assert_has(&workers[0].sh(purge).await, "replicas are still running");
    assert_has(&control.sh(purge).await, "kept the cluster's data in /var/lib/berth");
    control.sh("test -s /var/lib/berth/scheduler/raft.redb; test ! -e /etc/berth").await;
    assert_eq!(control.sh("systemctl list-units --state active --no-legend 'berth-*'").await, "");
}

async fn assert_installed_and_idle(machine: &Machine<'_>) {
    let units = "systemctl show --value -p ActiveState -p UnitFileState";
    for service in ["agent", "gateway", "scheduler"] {
        assert_eq!(machine.sh(&format!("{units} berth-{service}")).await, "inactive\ndisabled");
        let page = machine.sh(&format!("zcat /usr/share/man/man1/berth-{service}.1.gz")).await;
        assert_has(&page, r"\-\-config");
    }
    assert_eq!(
        machine.sh("stat -c '%a %U:%G' /etc/berth/*").await,
        "600 root:root\n640 root:berth-gateway\n640 root:berth-scheduler"
    );
    let complete = r#"bash -c '. /usr/share/bash-completion/completions/berth
        COMP_WORDS=(berth agent --co) COMP_CWORD=2; _berth berth --co agent; echo $COMPREPLY'"#;
    assert_eq!(machine.sh(complete).await, "--config");
    let others = "zsh/vendor-completions/_berth fish/vendor_completions.d/berth.fish";
    machine.sh(&format!("cd /usr/share; for file in {others}; do grep config $file; done")).await;
}

/// A scheduler and a load balancer on `control`, and an agent and a gateway on each worker.
async fn form_cluster(sandbox: &Sandbox, control: &Machine<'_>, workers: &[Machine<'_>]) {
    control.enable("scheduler", &format!("listen = \"{}:7443\"\ninit = true", control.ip)).await;
    control.sh("berth status").await;
    let join = async |role| {
        format!("join = {:?}", control.sh(&format!("berth token join --role {role}")).await)
    };
    let mut balancer = documented_balancer();
    for (zone, worker) in workers.iter().enumerate() {
        worker.enable("agent", &format!("zone = \"z{zone}\"\n{}", join("agent").await)).await;
        let port = format!("listen = \"0.0.0.0:443\"\npublic-name = [{NAME:?}]");
        worker.enable("gateway", &format!("{port}\n{}", join("gateway").await)).await;
        balancer += &format!(" server z{zone} {}:443\n", worker.ip);
    }
    sandbox.write("haproxy.cfg", &balancer);
    control.sh("cp /var/lib/berth/scheduler/ca.pem /etc/haproxy/berth-ca.pem").await;
    control.sh("cp /srv/test/haproxy.cfg /etc/haproxy; systemctl restart haproxy").await;
}

/// The guide's HAProxy configuration, up to its list of servers.
fn documented_balancer() -> String {
    let guide = include_str!("../../../docs/production.md");
    guide[guide.find("listen models").unwrap()..guide.find("  server a ").unwrap()].into()
}

/// Through the load balancer, verifying the certificate against `name`.
fn curl(name: &str, path: &str) -> String {
    format!(
        r#"eval "$(berth env)"; curl -fsSN --cacert $BERTH_CA_FILE --resolve {name}:443:127.0.0.1 \
           --oauth2-bearer $BERTH_TOKEN https://{name}{path}"#
    )
}

/// The model's pid on each worker, in order.
async fn pids_once_ready(control: &Machine<'_>) -> Vec<u32> {
    let look = async || serde_json::from_str(&control.sh("berth status --json").await).unwrap();
    let mut status: Status = until("hosts and replicas are ready", look, |status: &Status| {
        status.hosts.iter().all(|host| host.state == Presence::Ready)
            && status.deployments[0].replicas.iter().all(|it| it.state == ReplicaState::Ready)
    })
    .await;
    let replicas = &mut status.deployments[0].replicas;
    replicas.sort_by_key(|replica| replica.host.clone());
    assert_eq!(replicas.iter().map(|it| it.host.as_str()).collect::<Vec<_>>(), ["a", "b"]);
    replicas.iter().map(|replica| replica.pid.unwrap()).collect()
}
