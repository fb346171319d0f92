//! GPUs in containers. Scripts stand in for NVIDIA's hook and for its CDI generator.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use berth_gpu::sim::Machine;
use berth_nvml_standin::StandIn;
use serde_json::json;

use super::{Kind, Site, on_both_engines};
use crate::harness::{Sandbox, assert_has};

on_both_engines!(a_container_gets_its_devices_and_no_others_or_fails);

/// Gives a device file for each UUID that Docker names, unless the toolkit is `broken`.
const HOOK: &str = r#"#!/usr/bin/env python3
import json, os, sys
state = json.load(sys.stdin)
config = json.load(open(state["bundle"] + "/config.json"))
wanted = dict(pair.split("=", 1) for pair in config["process"]["env"])["NVIDIA_VISIBLE_DEVICES"]
if not os.path.exists(os.path.dirname(sys.argv[0]) + "/broken"):
    for number, uuid in enumerate(wanted.split(",")):
        for name in (f"nvidia{number}", uuid):
            open(f"/proc/{state['pid']}/root{config['root']['path']}/dev/{name}", "w")
"#;

const GENERATOR: &str =
    "#!/bin/sh\nmkdir -p /var/run/cdi && cp \"$(dirname \"$0\")/spec\" \"$4\"\n";

async fn a_container_gets_its_devices_and_no_others_or_fails(kind: Kind) {
    let mut sandbox = Sandbox::new();
    for (name, script) in
        [("bin/nvidia-container-runtime-hook", HOOK), ("bin/nvidia-ctk", GENERATOR)]
    {
        sandbox.write(name, script);
        fs::set_permissions(sandbox.path(name), Permissions::from_mode(0o755)).unwrap();
    }
    fs::create_dir(sandbox.path("nvml")).unwrap();
    let machine = Machine::of("h100-80gb", 4).with_partitions(0, &[("1g.10gb", 5), ("1g.10gb", 6)]);
    sandbox.env = StandIn::install(&sandbox.path("nvml"), &machine).env();
    sandbox.env.push(("PATH".into(), format!("{}:/usr/bin", sandbox.path("bin").display()).into()));
    let site = Site::start_in(sandbox, kind, "").await;

    let gpus = site.status().await.hosts.remove(0).gpus;
    let partitions = gpus.iter().flat_map(|gpu| &gpu.partitions).map(|it| &it.device);
    let uuids: Vec<_> =
        gpus.iter().map(|gpu| &gpu.device).chain(partitions).map(|it| &it.uuid).collect();
    let describe = |card: &str| {
        let devices = uuids.iter().enumerate().map(|(number, uuid)| {
            let files = [format!("/dev/{card}{number}"), format!("/dev/{uuid}")];
            let nodes = files.map(|path| json!({"path": path, "hostPath": "/dev/null"}));
            json!({"name": uuid, "containerEdits": {"deviceNodes": nodes}})
        });
        let spec = json!({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices.collect::<Vec<_>>()});
        site.sandbox.write("bin/spec", &spec.to_string());
    };
    describe("nvidia");
    for (name, gpu) in [("pair", "{count: 2}"), ("slice", "{mig: 1g.10gb}")] {
        let replica =
            site.deploy(name, &format!("resources: {{gpu: {gpu}}}")).await.replicas.remove(0);
        let mut booked: Vec<_> = replica.devices.iter().map(ToString::to_string).collect();
        booked.sort();
        let given = site.inside(replica.pid, "ls /dev | grep -E '^(GPU|MIG)-'").await.ok();
        assert_eq!(given.lines().collect::<Vec<_>>(), booked);
        // Some servers take its value for a number, and crash on a UUID.
        let seen = site.caller().await.describe(&format!("/e/{name}/")).await;
        assert!(seen["env"]["CUDA_VISIBLE_DEVICES"].is_null());
    }

    site.sandbox.write("bin/broken", "");
    describe("other");
    let failure =
        site.try_apply(&site.spec("bare", "resources: {gpu: {mig: 1g.10gb}}"), "").await.failed();
    assert_has(&failure, "it booked 1 GPU, and ");
    assert_has(&failure, "gave its container 0");
}
