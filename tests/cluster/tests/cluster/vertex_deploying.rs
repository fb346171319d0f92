//! Deploying, changing and undeploying through Vertex AI's REST API.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{Cluster, Dev, PARENT, Vertex, assert_has, assert_refused, pids, until};

impl Vertex {
    /// In the manuals' spelling.
    async fn start_resize(&self, endpoint: &str, id: &str, min: u32, max: u32) -> Value {
        let paths = ["min", "max"].map(|it| format!("dedicated_resources.{it}_replica_count"));
        let deployed = json!({"id": id, "dedicatedResources": counts(min, max)});
        let request = json!({"deployedModel": deployed, "update_mask": {"paths": paths}});
        self.ask("PATCH", &format!("endpoints/{endpoint}:mutateDeployedModel"), request).await
    }

    async fn endpoint(&self) -> Value {
        self.ok("GET", "endpoints/e", Value::Null).await
    }

    async fn until_told(&self, part: &str) -> Value {
        let status = async || self.endpoint().await["deployedModels"][0]["status"].take();
        until(part, status, |it| it["message"].as_str().is_some_and(|it| it.contains(part))).await
    }

    /// The deployed models that answer 40 requests.
    async fn answering(&self) -> String {
        let mut ids = BTreeSet::<String>::new();
        for _ in 0..40 {
            let seen = self.caller.describe("/e/e/").await;
            ids.insert(seen["env"]["AIP_DEPLOYED_MODEL_ID"].as_str().unwrap().into());
        }
        Vec::from_iter(ids).join(" ")
    }
}

fn counts(min: u32, max: u32) -> Value {
    json!({"minReplicaCount": min, "maxReplicaCount": max})
}

#[tokio::test]
async fn a_server_gets_its_port_and_files_and_is_not_ready_before_its_probes_allow() {
    let dev = Dev::start("--cpus 8 --memory 32Gi").await;
    dev.sandbox.write("files/weights", "1");
    let container = json!({
        "args": ["$(AIP_HTTP_PORT)", "$(AIP_STORAGE_URI)", "$$(PORT) $$(AIP_MODE) $(AIP_MODE)"],
        "healthRoute": "/health",
        "healthProbe": {"initialDelaySeconds": 1, "periodSeconds": 1, "successThreshold": 2},
    });
    let files = format!("file://{}", dev.sandbox.path("files").display());
    let model = json!({"containerSpec": container, "artifactUri": files});
    let vertex = Vertex::with(&dev, "test -e $(AIP_STORAGE_URI)/weights || exit", model).await;
    let began = Instant::now();
    vertex.deploy(counts(1, 1)).await;
    assert!(began.elapsed() >= Duration::from_secs(2));
    let seen = vertex.caller.describe("/e/e/").await;
    let [port, path] = ["AIP_HTTP_PORT", "AIP_STORAGE_URI"].map(|name| &seen["env"][name]);
    assert_eq!(seen["args"], json!([port, path, "$(PORT) $(AIP_MODE) PREDICTION"]));
}

#[tokio::test]
async fn a_deploy_succeeds_at_its_required_count_and_tells_why_the_rest_fail() {
    let dev = Dev::start("--cpus 8 --memory 32Gi").await;
    let only_one = "mkdir $CONTROL/first || test -e $CONTROL/all || exit 3";
    let vertex = Vertex::with(&dev, only_one, json!({})).await;
    let deployed = vertex.deploy(json!({"minReplicaCount": 2, "requiredReplicaCount": 1})).await;
    assert_eq!(deployed["status"]["availableReplicaCount"], 1);
    let status = vertex.until_told("exited with status 3").await;
    assert_has(status["message"].as_str().unwrap(), "1 of min 2 replicas are ready");

    dev.sandbox.write("m/all", "");
    dev.until("test-model-1", "it reaches min", |it| it.ready == 2).await;
}

#[tokio::test]
async fn a_failed_deploy_says_why_and_releases_all_that_it_held() {
    let dev = Dev::start("--simulate a:l4:1").await;
    let probe = json!({"exec": {"command": ["false"]}, "periodSeconds": 1, "failureThreshold": 1});
    let model = json!({"containerSpec": {"startupProbe": probe}});
    let vertex = Vertex::with(&dev, "echo no weights", model).await;
    let on = |machine| json!({"machineSpec": {"machineType": machine}, "minReplicaCount": 1});
    let absent = vertex.start_deploy("m", "1", on("a2-highgpu-1g"), json!({})).await;
    assert_refused(&absent, "FAILED_PRECONDITION", "machineSpec.machineType: no host has the a100");

    let started = vertex.start_deploy("m", "1", on("g2-standard-4"), json!({"0": 100})).await;
    let failure = vertex.finish(&started).await["error"]["message"].to_string();
    assert_has(&failure, "its startup probe had not passed after 1s");
    assert_has(&failure, "no weights");
    let status = dev.until_status("it is gone", |it| it.deployments.is_empty()).await;
    assert!(status.hosts.iter().all(|host| host.cpus_booked == 0.0 && host.replicas == 0));
    let endpoint = vertex.endpoint().await;
    assert_eq!([endpoint.get("deployedModels"), endpoint.get("trafficSplit")], [None, None]);
    vertex.ok("DELETE", "models/m", Value::Null).await;
}

#[tokio::test]
async fn a_mutation_restarts_nothing_and_holds_off_the_next_until_it_ends_or_is_cancelled() {
    let dev = Dev::start("--cpus 8 --memory 32Gi").await;
    let vertex = Vertex::of(&dev).await;
    vertex.deploy(counts(1, 1)).await;
    let first = pids(&dev.deployment("test-model-1").await);
    dev.sandbox.write("m/loading", "");
    let stuck = vertex.start_resize("e", "1", 3, 3).await;
    let second = vertex.start_resize("e", "1", 1, 5).await;
    assert_refused(&second, "FAILED_PRECONDITION", "one change at a time");

    vertex.ok("POST", &format!("{}:cancel", stuck["name"].as_str().unwrap()), json!({})).await;
    assert_eq!(vertex.finish(&stuck).await["error"]["code"], 1);
    dev.until("test-model-1", "the new replicas are gone", |it| it.replicas.len() == 1).await;
    dev.sandbox.remove("m/loading");
    let grown = vertex.succeed(vertex.start_resize("e", "1", 2, 5).await).await;
    assert_eq!(grown["status"]["availableReplicaCount"], 2);
    assert_eq!(pids(&dev.deployment("test-model-1").await)[0], first[0]);
}

#[tokio::test]
async fn growth_stops_at_the_quota_and_the_status_says_so() {
    let dev = Dev::start("--cpus 16 --memory 64Gi").await;
    dev.run("quota set default --cpus 4").await.ok();
    let vertex = Vertex::of(&dev).await;
    let too_many = vertex.start_deploy("m", "1", counts(3, 3), json!({})).await;
    assert_refused(&too_many, "RESOURCE_EXHAUSTED", "quota");

    let mut resources = counts(1, 5);
    resources["autoscalingMetricSpecs"] = json!([{
        "metricName": "pubsub.googleapis.com/subscription/num_undelivered_messages",
        "target": 10,
        "monitoredResourceLabels": {"project_id": "gcp", "subscription_id": "jobs"},
    }]);
    vertex.deploy(resources).await;
    let push = "metric push --project default test-model-1 pubsub";
    vertex.until_told(push).await;
    dev.run(&format!("{push} 50")).await.ok();
    dev.until("test-model-1", "it grows", |it| it.ready == 2).await;
    assert_eq!(vertex.until_told("quota of 4 CPUs").await["availableReplicaCount"], 2);
}

#[tokio::test]
async fn one_a3_highgpu_8g_host_holds_eight_replicas_of_one_gpu() {
    let dev = Dev::start("--simulate a:h100-80gb:8").await;
    let machine = json!({
        "machineType": "a3-highgpu-8g", "acceleratorType": "NVIDIA_H100_80GB", "acceleratorCount": 1,
    });
    let resources = json!({"machineSpec": machine, "minReplicaCount": 8});
    Vertex::of(&dev).await.deploy(resources).await;
    let replicas = dev.deployment("test-model-1").await.replicas;
    let hosts: BTreeSet<_> = replicas.iter().map(|it| &it.host).collect();
    let gpus: BTreeSet<_> = replicas.iter().flat_map(|it| &it.devices).collect();
    assert_eq!((replicas.len(), hosts.len(), gpus.len()), (8, 1, 8));
}

#[tokio::test]
async fn an_operation_outlives_the_leader_that_started_it() {
    let mut cluster = Cluster::start(3, &[]).await;
    cluster.add_agent("--zone a --memory 32Gi").await;
    let mut vertex = Vertex::of(&cluster).await;
    cluster.sandbox.write("m/loading", "");
    let leader = cluster.leader().await;
    vertex.caller = cluster.caller_at(&cluster.scheduler_address(leader)).await;
    let started = vertex.start_deploy("m", "1", counts(1, 1), json!({})).await;
    assert_eq!(started.get("done"), None);

    cluster.schedulers[leader].kill();
    cluster.sandbox.remove("m/loading");
    vertex.caller = cluster.caller_at(&cluster.scheduler_address((leader + 1) % 3)).await;
    assert_eq!(vertex.succeed(started).await["id"], "1");
    assert_eq!(vertex.answering().await, "1");
}

#[tokio::test]
async fn traffic_follows_the_split_through_a_deploy_an_update_and_an_undeploy() {
    let dev = Dev::start("--cpus 8 --memory 32Gi").await;
    let vertex = Vertex::of(&dev).await;
    vertex.deploy(counts(1, 1)).await;
    vertex
        .succeed(vertex.start_deploy("m", "2", counts(1, 1), json!({"0": 50, "1": 50})).await)
        .await;
    assert_eq!(vertex.answering().await, "1 2");
    let to_second = json!({"trafficSplit": {"2": 100}});
    vertex.ok("PATCH", "endpoints/e?updateMask=traffic_split", to_second).await;
    assert_eq!(vertex.answering().await, "2");

    let mut request = json!({"deployedModelId": "2"});
    let refusal = vertex.ask("POST", "endpoints/e:undeployModel", request.clone()).await;
    assert_refused(&refusal, "FAILED_PRECONDITION", "has traffic");
    request["trafficSplit"] = json!({"1": 100});
    vertex.ok("POST", "endpoints/e:undeployModel", request).await;
    assert_eq!(vertex.answering().await, "1");
    dev.until_status("the second is gone", |it| it.deployments.len() == 1).await;
}

#[tokio::test]
async fn specs_and_the_api_see_and_respect_each_others_work() {
    let dev = Dev::start("--cpus 8 --memory 32Gi").await;
    let vertex = Vertex::of(&dev).await;
    dev.deploy("s", "").await;
    let listed = vertex.ok("GET", "endpoints?filter=display_name%3Ds", Value::Null).await;
    let endpoint = &listed["endpoints"][0];
    assert_eq!(endpoint["trafficSplit"], json!({"s": 100}));
    assert_eq!(endpoint["deployedModels"][0]["model"], format!("{PARENT}/models/s"));
    vertex.succeed(vertex.start_resize("s", "s", 1, 4).await).await;
    assert_eq!(dev.deployment("s").await.max, 4);
    let refusal = vertex.ask("DELETE", "endpoints/s", Value::Null).await;
    assert_refused(&refusal, "FAILED_PRECONDITION", "comes from a spec file");

    vertex.succeed(vertex.start_deploy("s", "9", counts(1, 1), json!({})).await).await;
    assert_eq!(vertex.answering().await, "9");
    assert_has(&dev.run("status").await.ok(), "s-9");
    assert_has(&dev.run("why s-9").await.ok(), "100% of endpoint e, with model s@1 and id 9");
    assert_has(&dev.run("delete s").await.failed(), "is deployed to endpoint e");
    let taken = dev.try_apply(&dev.sandbox.spec("e", ""), "").await.failed();
    assert_has(&taken, "was made through the Vertex API");
    dev.run("delete s-9").await.ok();
    assert_eq!(vertex.endpoint().await.get("deployedModels"), None);
}

#[tokio::test]
async fn many_callers_change_one_model_at_once_and_none_is_lost() {
    let dev = Dev::start("").await;
    let vertex = &Vertex::of(&dev).await;
    let callers = (0..16).map(async |caller| {
        for turn in 0..3 {
            let aliases = json!({"versionAliases": [format!("a{caller}-{turn}")]});
            vertex.ok("POST", "models/m@1:mergeVersionAliases", aliases).await;
        }
    });
    futures_util::future::join_all(callers).await;
    let model = vertex.ok("GET", "models/m", Value::Null).await;
    assert_eq!(model["versionAliases"].as_array().unwrap().len(), 1 + 16 * 3);
}
