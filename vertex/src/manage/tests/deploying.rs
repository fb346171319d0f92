use std::time::Duration;

use berth_model::command::{Change, Command};
use berth_model::project::{Monitoring, ProjectChange};
use berth_model::spec::{Cold, GpuAmount, MetricSource, Template, Zero};
use berth_model::units::{Amount, Cpu};
use serde_json::{Value, json};

use super::world::{ENDPOINT, MODEL, PARENT, World, code, message, name, refused, with};
use crate::error::Code;
use crate::manage::*;
use crate::schema::Version;

#[tokio::test]
async fn resources_become_a_size_and_a_policy_and_read_back() {
    let world = World::new().await;
    let labels = json!({"project_id": "gcp", "subscription_id": "jobs"});
    let mut resources = json!({
        "machineSpec": {
            "machineType": "a3-highgpu-8g", "acceleratorType": "NVIDIA_H100_80GB", "acceleratorCount": 2,
            "reservationAffinity": {"reservationAffinityType": "ANY_RESERVATION"},
        },
        "minReplicaCount": 3, "maxReplicaCount": 5, "requiredReplicaCount": 2, "spot": true,
        "autoscalingMetricSpecs": [
            {"metricName": metrics::BACKLOG, "target": 9, "monitoredResourceLabels": labels},
            {"metricName": metrics::REQUESTS, "target": 600},
            {"metricName": metrics::DCGM, "target": 40},
            {"metricName": metrics::DUTY_CYCLE, "target": 70},
            {"metricName": metrics::VLLM_CACHE, "target": 80},
            {"metricName": metrics::CPU},
        ],
    });
    world.deploy(resources.clone()).await;
    resources["autoscalingMetricSpecs"][5]["target"] = 60.into();
    let endpoint = world.endpoint().await;
    assert_eq!(endpoint["deployedModels"][0]["dedicatedResources"], resources);
    assert_eq!(endpoint["trafficSplit"], json!({"7": 100}));
    assert_eq!(world.state().deployments.get_min().unwrap().0.name.as_str(), "fraud-model-7");

    let (Template { resources, .. }, settings) = world.running("7");
    assert_eq!(
        (resources.cpu, resources.gpu.unwrap().amount),
        (Some(Cpu::cores(52)), GpuAmount::Whole(2))
    );
    let policy = settings.scaling.utilization;
    assert_eq!(
        (policy.cpu, policy.gpu, policy.requests_per_minute),
        (Some(60), Some(40), Some(Amount::whole(600)))
    );
    assert_eq!(policy.metrics[&name("vllm-cache")].target, Amount::of(0.8));
    assert_eq!(policy.metrics[&name("pubsub")].source, MetricSource::Push);
}

#[tokio::test]
async fn a_backlog_is_read_from_monitoring_where_the_project_has_that() {
    let world = World::new().await;
    let monitoring = Monitoring { key: None, endpoint: Some("https://m.example".into()) };
    world.commit(Command::SetProject(name("p"), ProjectChange::Monitoring(Some(monitoring))));
    let labels = json!({"project_id": "gcp", "subscription_id": "jobs"});
    let spec = json!({"metricName": metrics::BACKLOG, "monitoredResourceLabels": labels});
    world.deploy(json!({"autoscalingMetricSpecs": [spec]})).await;
    assert!(world.running("7").1.scaling.utilization.metrics[&name("pubsub")].is_left_to_project());
}

#[tokio::test]
async fn no_min_scales_to_zero_and_automatic_resources_have_no_bound() {
    let world = World::new().await;
    world.deploy(json!({"scaleToZeroSpec": {"idleScaledownPeriod": "300s"}})).await;
    let scaling = world.running("7").1.scaling;
    let zero = Zero {
        initial: 1,
        min_uptime: None,
        idle: Some(Duration::from_secs(300)),
        cold: Cold::Reject,
    };
    assert_eq!((scaling.min, scaling.max, scaling.zero), (0, 1, Some(zero)));

    let automatic = json!({"id": "8", "dedicatedResources": null, "automaticResources": {}});
    world.start_deploy(automatic, json!({})).await.unwrap();
    let (template, settings) = world.running("8");
    assert_eq!(
        (template.resources.cpu, settings.scaling.min, settings.scaling.max),
        (Some(Cpu::cores(2)), 1, 1000)
    );
}

#[tokio::test]
async fn each_version_keeps_its_own_default_for_logging() {
    let mut world = World::new().await;
    for (id, version, flags, is_kept) in [
        ("1", Version::V1, json!({}), true),
        ("2", Version::V1, json!({"disableContainerLogging": true}), false),
        ("3", Version::V1beta1, json!({}), false),
        ("4", Version::V1beta1, json!({"enableContainerLogging": true}), true),
    ] {
        world.version = version;
        world.start_deploy(with(flags, json!({"id": id})), json!({})).await.unwrap();
        assert_eq!(world.running(id).1.logging, is_kept, "{id}");
    }
}

#[tokio::test]
async fn a_bad_deploy_is_refused_at_once_by_its_field() {
    let world = World::new().await;
    let machine = |spec: Value| json!({"machineSpec": spec});
    let metric = |name: &str, target: i32| json!({"autoscalingMetricSpecs": [{"metricName": name, "target": target}]});
    let twice = json!({"autoscalingMetricSpecs": [{"metricName": metrics::CPU}, {"metricName": metrics::CPU}]});
    for (resources, field) in [
        (json!({"minReplicaCount": 3, "maxReplicaCount": 2}), "maxReplicaCount"),
        (json!({"minReplicaCount": -1}), "minReplicaCount"),
        (json!({"minReplicaCount": 1001}), "minReplicaCount"),
        (json!({"requiredReplicaCount": 2}), "requiredReplicaCount"),
        (json!({"initialReplicaCount": 1}), "initialReplicaCount"),
        (json!({"minReplicaCount": 0, "initialReplicaCount": 2}), "initialReplicaCount"),
        (json!({"scaleToZeroSpec": {"minScaleupPeriod": "300s"}}), "scaleToZeroSpec"),
        (
            json!({"scaleToZeroSpec": {"minScaleupPeriod": "299s"}}),
            "scaleToZeroSpec.minScaleupPeriod",
        ),
        (machine(json!({"machineType": "n1-huge-2"})), "machineSpec.machineType"),
        (machine(json!({"machineType": "a4x-highgpu-4g"})), "minReplicaCount"),
        (machine(json!({"acceleratorType": "TPU_V3"})), "machineSpec.acceleratorType"),
        (machine(json!({"acceleratorType": 99})), "machineSpec.acceleratorType"),
        (
            machine(json!({"acceleratorType": 5, "acceleratorCount": 3})),
            "machineSpec.acceleratorCount",
        ),
        (machine(json!({"gpuPartitionSize": "1g.10gb"})), "machineSpec.gpuPartitionSize"),
        (
            machine(json!({"reservationAffinity": {"reservationAffinityType": 3}})),
            "machineSpec.reservationAffinity",
        ),
        (metric("cpu", 60), "autoscalingMetricSpecs[0].metricName"),
        (metric(metrics::CPU, 101), "autoscalingMetricSpecs[0].target"),
        (metric(metrics::DUTY_CYCLE, 60), "autoscalingMetricSpecs[0].metricName"),
        (metric(metrics::BACKLOG, 1), "autoscalingMetricSpecs[0].monitoredResourceLabels"),
        (twice, "autoscalingMetricSpecs[1].metricName"),
    ] {
        let model = json!({"dedicatedResources": with(json!({"minReplicaCount": 1}), resources)});
        let refused = refused(world.start_deploy(model, json!({})).await);
        assert_eq!(refused, format!("deployedModel.dedicatedResources.{field}"));
    }
    for (model, split, field) in [
        (json!({"id": "0"}), json!({}), "deployedModel.id"),
        (json!({"model": "m"}), json!({}), "deployedModel.model"),
        (json!({"model": "projects/q/locations/l/models/m"}), json!({}), "deployedModel.model"),
        (json!({"automaticResources": {}}), json!({}), "deployedModel.dedicatedResources"),
        (json!({}), json!({"0": 90}), "trafficSplit"),
        (json!({}), json!({"0": 50, "5": 50}), "trafficSplit"),
        (json!({"id": "5"}), json!({"0": 150, "5": -50}), "trafficSplit"),
    ] {
        assert_eq!(refused(world.start_deploy(model, split).await), field);
    }
    let unknown = json!({"model": format!("{MODEL}@2")});
    assert_eq!(code(world.start_deploy(unknown, json!({})).await), Code::NotFound);
    assert!(world.state().deployments.is_empty());
}

#[tokio::test]
async fn traffic_is_split_by_id_and_what_is_in_use_stays() {
    let world = World::new().await;
    world.deploy(json!({})).await;
    let by_number = json!({"id": "8", "model": "projects/123/locations/l/models/m@default"});
    world.start_deploy(by_number, json!({"7": 70, "0": 30})).await.unwrap();
    assert_eq!(world.endpoint().await["deployedModels"].as_array().unwrap().len(), 1);
    world.conclude(Change::Succeed);
    assert_eq!(world.endpoint().await["trafficSplit"], json!({"7": 70, "8": 30}));
    assert_eq!(code(world.start_deploy(json!({"id": "8"}), json!({})).await), Code::AlreadyExists);
    assert_eq!(
        code(world.ask(delete_model, json!({"name": MODEL})).await),
        Code::FailedPrecondition
    );
    assert_eq!(
        code(world.ask(delete_endpoint, json!({"name": ENDPOINT})).await),
        Code::FailedPrecondition
    );

    let undeploy = async |id: &str, split: Value| {
        world
            .ask(
                undeploy_model,
                json!({"endpoint": ENDPOINT, "deployedModelId": id, "trafficSplit": split}),
            )
            .await
    };
    assert_eq!(code(undeploy("7", json!({})).await), Code::FailedPrecondition);
    assert_eq!(code(undeploy("9", json!({})).await), Code::NotFound);
    undeploy("7", json!({"7": 0, "8": 100})).await.unwrap();
    let users = &world.ask(get_model, json!({"name": MODEL})).await.unwrap()["deployedModels"];
    assert_eq!(*users, json!([{"endpoint": ENDPOINT, "deployedModelId": "8"}]));
    undeploy("8", json!({})).await.unwrap();
    world.ask(delete_endpoint, json!({"name": ENDPOINT})).await.unwrap();
}

#[tokio::test]
async fn an_endpoint_update_clears_what_is_masked_and_absent_and_loses_no_race() {
    let world = World::new().await;
    world.deploy(json!({})).await;
    let (read, overtaken) = (world.endpoint().await, [world.call(), world.call()]);
    let request = |endpoint: Value, mask: &str| json!({"endpoint": endpoint, "updateMask": mask});
    let changes = json!({"name": ENDPOINT, "description": "d", "displayName": "unmasked"});
    let updated =
        world.ask(update_endpoint, request(changes, "description,trafficSplit")).await.unwrap();
    assert_eq!((&updated["displayName"], updated.get("trafficSplit")), (&json!("E"), None));

    let labelled = request(json!({"name": ENDPOINT, "labels": {"a": "b"}}), "labels");
    let both = update_endpoint(&overtaken[0], message(labelled)).await.unwrap();
    assert_eq!((both.description.as_str(), both.labels.len()), ("d", 1));
    assert_eq!(
        code(update_endpoint(&overtaken[1], message(request(read, "labels"))).await),
        Code::Aborted
    );
    for mask in [json!(null), json!("deployedModels")] {
        let request = json!({"endpoint": {"name": ENDPOINT}, "updateMask": mask});
        assert_eq!(refused(world.ask(update_endpoint, request).await), "updateMask");
    }
}

#[tokio::test]
async fn a_deploy_outdates_only_an_update_of_the_traffic() {
    let world = World::new().await;
    let read = with(world.endpoint().await, json!({"description": "d"}));
    world.deploy(json!({})).await;
    let update = async |mask: &str| {
        world.ask(update_endpoint, json!({"endpoint": read, "updateMask": mask})).await
    };
    assert_eq!(code(update("trafficSplit").await), Code::Aborted);
    let updated = update("description").await.unwrap();
    assert_eq!(
        (&updated["description"], &updated["trafficSplit"]),
        (&json!("d"), &json!({"7": 100}))
    );
}

#[tokio::test]
async fn a_specs_model_keeps_its_variables_to_itself_and_runs_elsewhere_as_written() {
    let world = World::new().await;
    let mut template = Template { concurrency_limit: Some(2), ..Template::default() };
    template.model.command = vec!["serve".into()];
    template.model.env.insert("AIP_MODE".into(), "private".into());
    world.apply("s", template, Default::default());
    let model = format!("{PARENT}/models/s");
    let shown = world.ask(get_model, json!({"name": model})).await.unwrap();
    assert!(!shown.to_string().contains("private"));
    assert_eq!(
        code(world.ask(delete_model, json!({"name": model})).await),
        Code::FailedPrecondition
    );

    world.start_deploy(json!({"id": "7", "model": model}), json!({})).await.unwrap();
    let Template { model, concurrency_limit, .. } = world.running("7").0;
    assert_eq!((&*model.env["AIP_MODE"], &*model.env["AIP_ENDPOINT_ID"]), ("private", "e"));
    assert_eq!((model.predict_route(), concurrency_limit), ("/predict", Some(2)));
}

#[tokio::test]
async fn what_apply_made_keeps_the_time_of_its_first_apply() {
    let world = World::new().await;
    for command in ["old", "new"] {
        let mut template = Template::default();
        template.model.command = vec![command.into()];
        world.apply("s", template, Default::default());
    }
    let model = world.ask(get_model, json!({"name": format!("{PARENT}/models/s")})).await.unwrap();
    let at =
        world.ask(get_endpoint, json!({"name": format!("{PARENT}/endpoints/s")})).await.unwrap();
    for made in [&model, &at, &at["deployedModels"][0]] {
        // The log's clock gains a second with each entry.
        assert_eq!(made["createTime"], "1970-01-01T00:00:03Z");
    }
}
