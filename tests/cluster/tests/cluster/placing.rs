//! Where replicas go, and which devices they get.

use std::collections::BTreeSet;

use berth_gpu::sim::Machine;
use serde_json::{Value, json};

use crate::harness::{Dev, assert_has};
use crate::scaling::dev_with_nvml;

#[tokio::test]
async fn eight_replicas_share_one_host_each_on_its_own_gpu() {
    let dev = Dev::start("--simulate a:h100-80gb:8 --simulate b:h100-80gb:8").await;
    let spec = "resources: {gpu: {type: H100-80GB, count: 1}}\nspread: none\nscaling: {min: 8}";
    let deployment = dev.deploy("m", spec).await;
    let hosts: BTreeSet<_> = deployment.replicas.iter().map(|replica| &replica.host).collect();
    assert_eq!(hosts.len(), 1);
    assert_has(&deployment.warnings[0], "losing host");

    // Each process was told its own GPU, and idle replicas take requests in turn.
    let booked: BTreeSet<_> =
        deployment.replicas.iter().map(|replica| replica.devices[0].to_string()).collect();
    assert_eq!(booked.len(), 8);
    let (caller, mut told) = (dev.caller().await, BTreeSet::new());
    let ask = async || {
        told.insert(
            caller.describe("/e/m/").await["env"]["CUDA_VISIBLE_DEVICES"]
                .as_str()
                .unwrap()
                .to_owned(),
        );
        told.clone()
    };
    crate::harness::until("every replica has answered", ask, |told| *told == booked).await;
}

#[tokio::test]
async fn existing_mig_partitions_show_in_status_and_take_replicas() {
    let partitions = [("3g.40gb", 0), ("1g.10gb", 5), ("1g.10gb", 6)];
    let (dev, _nvml) =
        dev_with_nvml(&Machine::of("h100-80gb", 2).with_partitions(0, &partitions)).await;
    let small = dev.deploy("small", "resources: {gpu: {mig: 1g.10gb}}\nscaling: {min: 2}").await;
    let whole = dev.deploy("whole", "resources: {gpu: {count: 1}}").await;

    let status: Value = serde_json::from_str(&dev.run("status --json").await.ok()).unwrap();
    let [sliced, plain] = &status["hosts"][0]["gpus"].as_array().unwrap()[..] else {
        panic!("{status}")
    };
    assert_eq!((&sliced["type"], &sliced["dutyPercent"]), (&json!("h100-80gb"), &Value::Null));
    let shown = sliced["partitions"].as_array().unwrap();
    let layout: Vec<_> = shown
        .iter()
        .map(|it| (it["profile"].as_str().unwrap(), it["start"].as_u64().unwrap() as u32))
        .collect();
    assert_eq!(layout, partitions);
    let held: BTreeSet<_> = small.replicas.iter().map(|replica| &*replica.devices[0].0).collect();
    assert_eq!(held, shown[1..].iter().map(|it| it["uuid"].as_str().unwrap()).collect());
    assert_eq!(plain["uuid"], *whole.replicas[0].devices[0].0);
    assert_has(&dev.run("status").await.ok(), "1g.10gb at 6");
}

#[tokio::test]
async fn a_pending_replica_says_why_and_starts_when_room_appears() {
    let dev = Dev::start("--simulate a:l4:1").await;
    dev.deploy("first", "resources: {gpu: {count: 1}}").await;
    dev.try_apply(&dev.sandbox.spec("second", "resources: {gpu: {type: l4}}"), "--detach")
        .await
        .ok();
    let why = dev.run("why second").await.ok();
    assert_has(&why, "wants 1: 0 ready, 1 pending");
    assert_has(
        &why,
        "needs 1 l4 GPU; found 1 host without such GPUs, 1 host with those GPUs taken",
    );
    dev.run("delete first").await.ok();
    dev.until("second", "it is ready", |it| it.ready == 1).await;
}

#[tokio::test]
async fn a_shared_gpu_shows_its_holders_but_not_to_another_project() {
    let dev = Dev::start("--simulate a:h100-80gb:2").await;
    let ours = dev.deploy("ours", "resources: {gpu: {share: 0.25}}").await.replicas.remove(0).id;
    let spec = dev.sandbox.spec("theirs", "resources: {gpu: {share: 0.5}}");
    dev.try_apply(&spec, "--project team").await.ok();
    dev.deploy("whole", "resources: {gpu: {count: 1}}").await;

    let listed: Value = serde_json::from_str(&dev.run("gpus --json").await.ok()).unwrap();
    assert_eq!((&listed[0]["zone"], &listed[0]["booked"]), (&json!("a"), &json!(true)));
    assert_eq!(
        (&listed[0]["shares"][0]["replica"], &listed[0]["shares"][1]["share"]),
        (&json!(ours), &json!(0.5))
    );
    assert_has(&dev.run("gpus").await.ok(), "share 0.25");

    let token = dev.run("token create team --role read --project team").await.ok();
    let hidden = dev.run_as(&token, "gpus").await.ok();
    for part in ["theirs-", "(another project)", "(booked)"] {
        assert_has(&hidden, part);
    }
    let all = hidden + &dev.run_as(&token, "status --json").await.ok();
    assert!(!all.contains("ours-") && !all.contains("whole-"), "{all}");
}

#[tokio::test]
async fn a_file_with_an_unknown_gpu_type_is_refused_whole_with_the_known_ones() {
    let dev = Dev::start("--simulate a:l4:1").await;
    let specs =
        [dev.sandbox.spec("fine", ""), dev.sandbox.spec("m", "resources: {gpu: {type: t4}}")];
    assert_has(
        &dev.try_apply(&specs.join("\n---\n"), "").await.failed(),
        "m: resources.gpu.type: no host has t4; the fleet has l4",
    );
    assert!(dev.status().await.deployments.is_empty());
}

#[tokio::test]
async fn only_an_admin_clears_a_quarantine_and_it_is_audited() {
    let dev = Dev::start("--simulate a:l4:1").await;
    let status = dev.status().await;
    let uuid = &status.hosts.iter().flat_map(|host| &host.gpus).next().unwrap().device.uuid;
    let clear = format!("gpus clear {uuid}");
    let token = dev.run("token create ci --role deploy").await.ok();
    assert_has(&dev.run_as(&token, &clear).await.failed(), "needs the admin role");
    assert_has(&dev.run("gpus clear GPU-0").await.failed(), "no host has a GPU GPU-0");
    assert_has(&dev.run(&clear).await.ok(), "was not quarantined");
    assert_has(&dev.run("cluster audit").await.ok(), &clear);
}
