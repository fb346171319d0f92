//! Shares, faults and strangers, through the real NVML code.

use berth_gpu::sim::{Driver, Health, Machine, Process};
use berth_model::api::{DeploymentStatus, Presence, Status};
use berth_model::hardware::DeviceId;
use berth_model::units::{Load, Memory};
use berth_nvml_standin::StandIn;

use crate::gpu_slices::{cluster_with, restart_agent};
use crate::harness::{Dev, Sandbox, Traffic, assert_has};

const ONE_GPU: &str = "resources: {gpu: {count: 1}}";
const A_QUARTER: &str = "resources: {memory: 64Mi, gpu: {share: 0.25}}\n\
     scaling: {max: 2, utilization: {interval: 1s, window: 5s, gpu: 60}}";

fn raise(nvml: &StandIn, card: &DeviceId, code: u64) {
    nvml.update(|machine| {
        machine.cards.iter_mut().find(|it| it.uuid == *card).unwrap().xids.push((code, None));
    });
}

fn quarantined(status: &Status) -> Vec<&DeviceId> {
    let gpus = status.hosts[0].gpus.iter();
    gpus.filter(|gpu| gpu.quarantined).map(|gpu| &gpu.device.uuid).collect()
}

#[tokio::test]
async fn a_share_scales_on_the_duty_of_its_own_processes() {
    let (cluster, nvml) = cluster_with(&Machine::of("l4", 1), "").await;
    let mut processes = Vec::new();
    for (name, percent) in [("busy", 22), ("calm", 5)] {
        let pid = cluster.deploy(name, A_QUARTER).await.replicas[0].pid.unwrap();
        processes.push(Process::new(pid, Memory::gib(2), Load::percent(percent)));
    }
    nvml.update(|machine| {
        (machine.cards[0].work.processes, machine.cards[0].work.load) = (processes, Load(1000));
    });
    let grown = cluster.until("busy", "it has grown", |it| it.ready == 2).await;
    assert!(grown.replicas.iter().any(|it| it.gpu_percent == Some(88.0)), "{grown:#?}");
    let calm =
        cluster.until("calm", "it has its own duty", |it| it.gpu_percent == Some(20.0)).await;
    assert_eq!((calm.desired, calm.replicas[0].gpu_memory_bytes), (1, Some(2 << 30)));
}

#[tokio::test]
async fn simulated_shares_and_slices_are_as_busy_as_their_replicas() {
    let dev = Dev::start("--simulate a:h100-80gb:2").await;
    let caller = dev.caller().await;
    for (name, gpu) in [("share", "share: 0.25"), ("slice", "mig: 2g.20gb")] {
        dev.deploy(name, &format!("resources: {{gpu: {{{gpu}}}}}")).await;
        dev.until(name, "it is idle", |it| it.gpu_percent == Some(0.0)).await;
        let _open = caller.open_stream(name).await;
        let is_busy = |it: &DeploymentStatus| {
            it.gpu_percent == Some(100.0) && it.replicas[0].gpu_memory_bytes.is_some()
        };
        dev.until(name, "it is busy", is_busy).await;
    }
}

#[tokio::test]
async fn a_quarantine_moves_the_replica_survives_a_restart_and_can_be_cleared() {
    let (mut cluster, nvml) = cluster_with(&Machine::of("l4", 2), "").await;
    let card = cluster.deploy("m", ONE_GPU).await.replicas.remove(0).devices.remove(0);
    let traffic = Traffic::start(&cluster.caller().await, "/e/m/", 1).await;
    raise(&nvml, &card, 48);
    let has_moved = |it: &DeploymentStatus| {
        it.ready == 1 && it.replicas.iter().all(|replica| replica.devices != [card.clone()])
    };
    cluster.until("m", "it has moved", has_moved).await;
    traffic.assert_no_failure().await;

    // The new load shows that a report is the new agent's.
    cluster.agents[0].kill();
    nvml.update(|machine| machine.cards[0].work.load = Load::percent(33));
    restart_agent(&mut cluster);
    let is_new =
        |it: &Status| it.hosts[0].gpus.iter().any(|it| it.device.duty_percent == Some(33.0));
    assert_eq!(quarantined(&cluster.until_status("it reports again", is_new).await), [&card]);
    assert_has(&cluster.run("gpus").await.ok(), "XID 48");

    cluster.run(&format!("gpus clear {card}")).await.ok();
    cluster.until_status("it is cleared", |it| quarantined(it).is_empty()).await;
    assert_eq!(cluster.deploy("second", ONE_GPU).await.replicas[0].devices, [card]);
}

#[tokio::test]
async fn an_application_error_restarts_the_server_on_the_same_card() {
    let (cluster, nvml) = cluster_with(&Machine::of("l4", 2), "--xid 48=restart").await;
    let before = cluster.deploy("m", ONE_GPU).await.replicas.remove(0);
    raise(&nvml, &before.devices[0], 48);
    let is_back = |it: &DeploymentStatus| it.ready == 1 && it.replicas[0].restarts == 1;
    let after = cluster.until("m", "it has restarted", is_back).await.replicas.remove(0);
    assert_eq!((after.id, after.devices), (before.id, before.devices));
    assert!(quarantined(&cluster.status().await).is_empty());
}

#[tokio::test]
async fn a_hung_driver_takes_neither_the_heartbeat_nor_the_replicas() {
    let (cluster, nvml) = cluster_with(&Machine::of("l4", 2), "").await;
    let before = cluster.deploy("m", ONE_GPU).await.replicas.remove(0);
    nvml.update(|machine| machine.driver = Driver::Hung);
    let hung = cluster.until_status("it is noticed", |it| it.hosts[0].driver_fault.is_some()).await;
    assert_eq!((hung.hosts[0].state, quarantined(&hung).len()), (Presence::Ready, 0));
    assert_eq!(cluster.deploy("plain", "").await.ready, 1);
    assert_eq!(cluster.deployment("m").await.replicas[0].pid, before.pid);
}

#[tokio::test]
async fn a_stranger_is_shown_and_its_card_passed_over() {
    let mut machine = Machine::of("l4", 2);
    let stranger = std::process::id();
    machine.cards[0].work.processes.push(Process::new(stranger, Memory::gib(9), Load(0)));
    let (cluster, _nvml) = cluster_with(&machine, "").await;
    let replica = cluster.deploy("m", ONE_GPU).await.replicas.remove(0);
    assert_eq!(replica.devices, [machine.cards[1].uuid.clone()]);
    let is_shown =
        |it: &Status| it.hosts[0].gpus[0].device.strangers.iter().any(|it| it.pid == stranger);
    cluster.until_status("it is shown", is_shown).await;
}

#[tokio::test]
async fn the_gpu_doctor_reports_each_call_and_changes_nothing() {
    let mut sandbox = Sandbox::new();
    let machine = Machine::of("h100-80gb", 2).with_partitions(1, &[("3g.40gb", 4)]);
    let nvml = StandIn::install(&sandbox.path("nvml"), &machine);
    sandbox.env = nvml.env();
    let report = Sandbox::run(sandbox.command("doctor --gpu")).await.ok();
    for part in ["partition 3g.40gb at 4", "nvmlGpmMetricsGet\n", "nvmlDeviceSetMigMode: present"] {
        assert_has(&report, part);
    }
    assert_eq!(nvml.get(), machine);

    let mut elsewhere = machine.clone();
    elsewhere.cards[0].work.processes.push(Process::new(10_000_000, Memory::gib(1), Load(0)));
    for (broken, part) in [
        (elsewhere, "host's pid namespace"),
        (machine.clone().with_health(0, Health::Lost), "fallen off the bus"),
        (machine.with_driver(Driver::VersionMismatch), "differ in version"),
    ] {
        nvml.set(&broken);
        let output = Sandbox::run(sandbox.command("doctor --gpu")).await;
        assert_has(&output.stdout, part);
        assert_has(&output.failed(), "failed");
    }
}
