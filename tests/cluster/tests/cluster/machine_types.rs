//! Sizing replicas by machine type.

use berth_model::api::MachineTypeStatus;

use crate::harness::{Berth, Dev, assert_has};

async fn listed(berth: &Berth, flags: &str) -> Vec<String> {
    let json = berth.run(&format!("machine-types --json {flags}")).await.ok();
    let all: Vec<MachineTypeStatus> = serde_json::from_str(&json).unwrap();
    all.iter().map(|it| it.name.to_string()).collect()
}

#[tokio::test]
async fn a_simulated_a3_holds_eight_one_gpu_replicas_on_a_small_machine() {
    let dev = Dev::start("--cpus 16 --memory 64Gi --simulate a:h100-80gb:8").await;
    assert_eq!(listed(&dev, "ultragpu --available").await, [""; 0]);
    assert_eq!(listed(&dev, "edge --available --gpus H100").await, ["a3-edgegpu-8g"]);

    dev.run("quota set default --cpus 1000").await.ok();
    let rest = "resources: {machineType: a3-highgpu-8g, gpu: 1}\nscaling: {min: 8}";
    let replicas = dev.deploy("m", rest).await.replicas;
    assert!(replicas.len() == 8 && replicas.iter().all(|it| it.host.as_str() == "sim-a-1"));
    assert_has(&dev.run("quota list").await.ok(), " 208 ");

    let absent = dev.sandbox.spec("n", "resources: {machineType: g2-standard-8}");
    assert_has(&dev.try_apply(&absent, "").await.failed(), "no host has the l4 GPUs of g2-");
}

#[tokio::test]
async fn an_admin_adds_a_type_that_specs_can_name_and_removing_it_stops_nothing() {
    let dev = Dev::start("--simulate a:l4:2").await;
    let add = "machine-types add edge --cpus 1 --memory 1Gi --gpus l4=2";
    let token = dev.run("token create team --role deploy").await.ok();
    assert_has(&dev.run_as(&token, add).await.failed(), "admin role");
    dev.run(add).await.ok();
    assert_has(&dev.run(add).await.failed(), "--force replaces it");

    let rest = |name| format!("resources: {{machineType: {name}, gpu: 1}}\nscaling: {{min: 2}}");
    let misspelt = dev.try_apply(&dev.sandbox.spec("m", &rest("edgy")), "").await.failed();
    assert_has(&misspelt, "spec.yaml:5: resources.machineType: there is no machine type edgy");
    assert_has(&misspelt, "did you mean edge?");
    assert_eq!(dev.deploy("m", &rest("edge")).await.ready, 2);

    dev.run("machine-types default edge").await.ok();
    assert_has(&dev.run_as(&token, "machine-types edge").await.ok(), "edge (added) (default)");
    assert_has(&dev.run("machine-types remove edge").await.failed(), "is the default");
    dev.run("machine-types default e2-standard-2").await.ok();
    dev.run("machine-types remove edge").await.ok();
    assert_eq!(listed(&dev, "edge").await, ["a3-edgegpu-8g"]);
    assert_eq!(dev.deployment("m").await.ready, 2);
}
