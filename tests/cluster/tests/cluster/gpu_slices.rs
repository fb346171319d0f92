//! MIG on demand, through the real NVML code.

use std::collections::BTreeSet;

use berth_gpu::sim::Machine;
use berth_model::api::{DeploymentStatus, SlicingState};
use berth_model::units::Load;
use berth_nvml_standin::StandIn;

use crate::harness::{Cluster, Sandbox, Traffic, assert_has, until};

/// One scheduler, and one agent that has this machine.
pub async fn cluster_with(machine: &Machine, flags: &str) -> (Cluster, StandIn) {
    let mut sandbox = Sandbox::new();
    let nvml = StandIn::install(&sandbox.path("nvml"), machine);
    sandbox.env = nvml.env();
    let mut cluster = Cluster::start_in(sandbox, 1, &[]).await;
    cluster.add_agent(&format!("--zone a {flags}")).await;
    (cluster, nvml)
}

pub fn restart_agent(cluster: &mut Cluster) {
    cluster.berth.sandbox.restart(&mut cluster.agents[0]);
}

fn slices(scaling: &str) -> String {
    format!("resources: {{memory: 64Mi, gpu: {{mig: 1g.10gb}}}}\nscaling: {scaling}")
}

fn held(deployment: &DeploymentStatus) -> BTreeSet<String> {
    deployment.replicas.iter().flat_map(|it| &it.devices).map(|uuid| uuid.to_string()).collect()
}

/// The partitions that the driver has, or None with MIG off.
fn made(nvml: &StandIn) -> Option<BTreeSet<String>> {
    let instances = nvml.get().cards.remove(0).partitions?.into_iter();
    Some(instances.map(|it| it.compute.map_or("bare".into(), |it| it.uuid.to_string())).collect())
}

#[tokio::test]
async fn seven_slices_fill_an_h100_which_is_then_whole_again() {
    let (mut cluster, nvml) = cluster_with(&Machine::of("h100-80gb", 1), "--mig manage").await;
    let seven = held(&cluster.deploy("small", &slices("{min: 7}")).await);
    assert_eq!((seven.len(), made(&nvml)), (7, Some(seven.clone())));
    let caller = cluster.caller().await;
    let told = &caller.describe("/e/small/").await["env"]["CUDA_VISIBLE_DEVICES"];
    assert!(seven.contains(told.as_str().unwrap()), "{told}");

    // A new agent knows them for its own.
    let traffic = Traffic::start(&caller, "/e/small/", 1).await;
    restart_agent(&mut cluster);
    cluster.deploy("small", &slices("{min: 2, max: 2}")).await;
    let two = held(&cluster.until("small", "two are left", |it| it.replicas.len() == 2).await);
    until("five slices are gone", async || made(&nvml), |made| made.as_ref() == Some(&two)).await;
    assert!(two.is_subset(&seven));
    traffic.assert_no_failure().await;

    cluster.deploy("small", &slices("{min: 0, zero: {idle: 2s, minUptime: 0s}}")).await;
    until("MIG is off", async || made(&nvml), Option::is_none).await;
    let whole = cluster.deploy("whole", "resources: {gpu: {count: 1}}").await;
    assert_eq!((held(&whole), made(&nvml)), (["GPU-sim-test-0".into()].into(), None));
}

#[tokio::test]
async fn slices_are_rebuilt_after_a_reboot_under_new_uuids() {
    let mut machine = Machine::of("h100-80gb", 1);
    machine.cards[0].uuid_serial = Some(0);
    let (mut cluster, nvml) = cluster_with(&machine, "--mig manage").await;
    let before = held(&cluster.deploy("m", &slices("{min: 2}")).await);

    cluster.agents[0].kill();
    berth_agent::kill_replicas(&cluster.sandbox.path("a0")).await.unwrap();
    nvml.update(Machine::reboot);
    assert_eq!(made(&nvml), None);
    restart_agent(&mut cluster);
    let is_back = |it: &DeploymentStatus| {
        it.ready == 2 && held(it).len() == 2 && held(it).is_disjoint(&before)
    };
    let after = held(&cluster.until("m", "both run on new slices", is_back).await);
    assert_eq!(made(&nvml), Some(after));
}

#[tokio::test]
async fn a_replica_whose_slice_is_destroyed_from_outside_gets_the_new_uuid() {
    let mut machine = Machine::of("h100-80gb", 1);
    machine.cards[0].uuid_serial = Some(0);
    let (cluster, nvml) = cluster_with(&machine, "--mig manage").await;
    let before = cluster.deploy("m", &slices("{min: 1}")).await;
    nvml.update(|machine| machine.cards[0].reset());
    let pid = before.replicas[0].pid;
    let is_back = |it: &DeploymentStatus| it.ready == 1 && it.replicas[0].pid != pid;
    let after = held(&cluster.until("m", "it runs anew", is_back).await);
    let told = &cluster.caller().await.describe("/e/m/").await["env"]["CUDA_VISIBLE_DEVICES"];
    assert!(after.contains(told.as_str().unwrap()) && after != held(&before), "{told}");
}

#[tokio::test]
async fn an_operators_partition_is_left_alone() {
    let machine = Machine::of("h100-80gb", 1).with_partitions(0, &[("3g.40gb", 0)]);
    let (cluster, nvml) = cluster_with(&machine, "--mig manage").await;
    cluster.deploy("m", &slices("{min: 3}")).await;
    let gpu = cluster.status().await.hosts.remove(0).gpus.remove(0);
    let layout: Vec<_> = gpu.partitions.iter().map(|it| (it.start.unwrap(), it.managed)).collect();
    assert_eq!(layout, [(0, false), (4, true), (5, true), (6, true)]);
    cluster.run("delete m").await.ok();
    until("only berth's slices are gone", async || nvml.get(), |now| *now == machine).await;
}

#[tokio::test]
async fn a_blocked_mode_switch_is_shown_as_needing_a_reset() {
    let mut machine = Machine::of("a100-80gb", 1);
    machine.cards[0].has_other_client = true;
    let (cluster, nvml) = cluster_with(&machine, "--mig manage").await;
    assert_has(&cluster.run("gpus").await.ok(), "reset needed");
    assert!(!nvml.get().cards[0].mig_pending);
    // As the message advises.
    nvml.update(|machine| {
        machine.cards[0].mig_pending = true;
        machine.cards[0].reset();
    });
    cluster
        .until_status("it can be sliced", |it| it.hosts[0].gpus[0].slicing == SlicingState::Managed)
        .await;
    assert_eq!(cluster.deploy("m", &slices("{min: 1}")).await.ready, 1);
}

#[tokio::test]
async fn a_slice_scales_on_its_gpm_duty_cycle() {
    let (cluster, nvml) = cluster_with(&Machine::of("h100-80gb", 1), "--mig manage").await;
    let scaling = "{max: 2, utilization: {interval: 1s, window: 5s, gpu: 60}}";
    let first = cluster.deploy("m", &slices(scaling)).await.replicas.remove(0).devices.remove(0);
    nvml.update(|machine| machine.work_of(&first).unwrap().load = Load::percent(90));
    let grown = cluster.until("m", "it has grown", |it| it.ready == 2).await;
    assert_has(&grown.resizes.last().unwrap().reason, "GPU");
}
