//! NVIDIA's Python client reads the stand-in library. It has its own definitions of NVML's structs
//! and constants, so agreeing with it checks berth's.

use std::path::Path;
use std::process::Command;

use berth_gpu::sim::{Machine, Process};
use berth_model::api::{GpuStatus, Status};
use berth_model::units::{Load, Memory};
use berth_nvml_standin::StandIn;
use serde_json::{Value, json};

use crate::harness::{Dev, Output, Sandbox, assert_has, until_true};

fn client(nvml: &StandIn, action: &str) -> impl Future<Output = Output> + use<> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut command = Command::new(root.join("target/system/nvidia-client/bin/python"));
    command.arg(root.join("tests/system/nvidia_client/look.py")).arg(action).envs(nvml.env());
    Sandbox::run(command)
}

fn partitions(gpu: &GpuStatus) -> Value {
    let partitions = gpu.partitions.iter().map(|it| {
        json!({
            "uuid": it.device.uuid,
            "profile": it.profile,
            "start": it.start,
            "memory": it.device.memory_bytes,
            "duty": it.device.duty_percent,
            "hasEverySm": true,
        })
    });
    partitions.collect()
}

#[tokio::test]
async fn nvidias_client_sees_the_same_gpus_and_partitions_as_berth() {
    let mut machine = Machine::of("h100-80gb", 2);
    machine.cards.extend(Machine::named("rtx", "rtx-pro-6000", 1).cards);
    machine.cards.extend(Machine::named("a30", "a30", 1).cards);
    machine.cards[0].fabric_ready = Some(true);
    machine.cards[1].needs_reset = true;
    machine.cards[1].work.processes.push(Process::new(1, Memory::gib(3), Load::percent(45)));
    let mut sandbox = Sandbox::new();
    let nvml = StandIn::install(&sandbox.path("nvml"), &machine);
    sandbox.env = nvml.env();
    client(&nvml, "partition").await.ok();

    let dev = Dev::start_in(sandbox, "--cpus 8 --mig manage --engine none").await;
    let mut slices = Vec::new();
    for (name, profile) in [("a", "1g.20gb"), ("b", "3g.40gb"), ("c", "1g.24gb+gfx")] {
        let spec = format!("resources: {{memory: 64Mi, gpu: {{mig: {profile}}}}}");
        slices.extend(dev.deploy(name, &spec).await.replicas.remove(0).devices);
    }
    let load = Load::percent(37);
    nvml.update(|machine| slices.iter().for_each(|it| machine.work_of(it).unwrap().load = load));
    let has_loads = |status: &Status| {
        let partitions = status.hosts[0].gpus.iter().flat_map(|gpu| &gpu.partitions);
        partitions.filter(|it| it.device.duty_percent == Some(37.0)).count() == 3
    };
    let gpus = dev.until_status("the loads show", has_loads).await.hosts.remove(0).gpus;
    assert_eq!(gpus.iter().map(|gpu| gpu.partitions.len()).collect::<Vec<_>>(), [2, 0, 1, 1]);

    let seen: Vec<Value> = serde_json::from_str(&client(&nvml, "cards").await.ok()).unwrap();
    let doctor = dev.run("doctor --gpu").await.stdout;
    assert_eq!(seen.len(), gpus.len());
    for (index, (seen, gpu)) in seen.iter().zip(&gpus).enumerate() {
        let card = &machine.cards[index];
        let profiles: Vec<_> = card.profiles.iter().filter(|_| gpu.mig).collect();
        let expected = json!({
            "uuid": gpu.device.uuid,
            "memory": gpu.device.memory_bytes,
            "partitions": partitions(gpu),
            "profiles": profiles.iter().map(|it| json!({"id": it.id, "shape": it.shape})).collect::<Value>(),
            "processes": card.work.processes.iter().map(|it| json!([it.pid, it.memory, 45])).collect::<Value>(),
            "linkToFirst": (index > 0).then(|| machine.link(index, 0)),
            "fabricReady": index == 0,
            "needsReset": gpu.quarantined,
        });
        assert_eq!(*seen, expected);
        for profile in profiles {
            let (id, shape) = (profile.id, &profile.shape);
            let (name, memory, starts) = (&shape.profile, shape.memory, &shape.starts);
            assert_has(&doctor, &format!("profile {name} (id {id}): {memory}, starts {starts:?}"));
        }
    }
}

#[tokio::test]
async fn nvidias_client_reads_an_xid_with_its_instance() {
    let sandbox = Sandbox::new();
    let nvml = StandIn::install(&sandbox.path("nvml"), &Machine::of("h100-80gb", 1));
    let waiting = tokio::spawn(client(&nvml, "xid"));
    // Those from before it has registered never reach it.
    until_true("it has one", || {
        nvml.update(|machine| machine.cards[0].xids.push((94, Some(5))));
        waiting.is_finished()
    })
    .await;
    assert_eq!(waiting.await.unwrap().ok().trim(), "[94, 5, 0]");
}
