use std::time::Duration;

use berth_model::spec::{Check, Probe, Template};
use berth_model::units::Memory;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::world::{PARENT, World, message, refused, seeded, with};
use crate::manage::container::Runnable;
use crate::manage::get_model;

/// As the deployed model 7 of the endpoint `e`, with one L4.
async fn template(container: Value, model: Value) -> Template {
    let world = World::new().await;
    let spec = with(json!({"imageUri": "serve:1"}), container);
    world
        .upload(json!({"modelId": "own"}), with(json!({"containerSpec": spec}), model))
        .await
        .unwrap();
    let name = format!("{PARENT}/models/own");
    assert_eq!(world.ask(get_model, json!({"name": name})).await.unwrap()["containerSpec"], spec);
    let resources = json!({"machineSpec": {"machineType": "g2-standard-4"}});
    let deployed = json!({"id": "7", "model": name, "dedicatedResources": resources});
    world.start_deploy(deployed, json!({})).await.unwrap();
    world.running("7").0
}

#[tokio::test]
async fn a_server_is_told_the_contracts_variables_and_probed_on_its_route() {
    let model = template(json!({}), json!({})).await.model;
    let route = "/v1/endpoints/e/deployedModels/7";
    let expected = json!({
        "AIP_HEALTH_ROUTE": route, "AIP_PREDICT_ROUTE": format!("{route}:predict"),
        "AIP_ENDPOINT_ID": "e", "AIP_MODEL_NAME": "e",
        "AIP_DEPLOYED_MODEL_ID": "7", "AIP_VERSION_NAME": "7",
        "AIP_STORAGE_URI": "", "AIP_PROJECT_NUMBER": "1000002181537457",
        "AIP_MACHINE_TYPE": "g2-standard-4", "AIP_ACCELERATOR_TYPE": "NVIDIA_L4",
        "AIP_MODE": "PREDICTION", "AIP_MODE_VERSION": "1.0.0", "AIP_FRAMEWORK": "CUSTOM_CONTAINER",
    });
    assert_eq!(json!(model.env), expected);
    let Probe { check, interval, timeout, failures, .. } = model.probes.ready;
    assert_eq!(
        (check, interval.as_secs(), timeout.as_secs(), failures),
        (Check::Http(route.into()), 10, 10, 4)
    );
    assert_eq!(model.container.unwrap().port, 8080);
}

#[tokio::test]
async fn a_model_may_state_its_projects_number_and_repeat_its_routes() {
    let env = [("AIP_PROJECT_NUMBER", "42"), ("AIP_PREDICT_ROUTE", "/p")];
    let stated = env.map(|(name, value)| json!({"name": name, "value": value}));
    let model = template(json!({"predictRoute": "/p", "env": stated}), json!({})).await.model;
    assert_eq!(env.map(|(name, _)| (name, model.env[name].as_str())), env);
}

#[tokio::test]
async fn references_see_earlier_variables_and_leave_the_port_and_path_to_the_host() {
    let env = [("A", "$(B)/$(AIP_MODE)"), ("B", "$(A)!"), ("PORT", "9000")];
    let container = json!({
        "ports": [{"containerPort": 9000}, {"containerPort": 1}],
        "env": env.map(|(name, value)| json!({"name": name, "value": value})),
        "args": ["$(B)", "$$(B) $$(PORT) $(NONE) $$", "$(AIP_HTTP_PORT)", "$(AIP_STORAGE_URI)/x"],
        "sharedMemorySizeMb": "64",
    });
    let Template { model, resources, .. } =
        template(container, json!({"artifactUri": "gs://b/m"})).await;
    assert_eq!(
        model.args,
        ["$(B)/PREDICTION!", "$(B) $$(PORT) $(NONE) $$", "$(PORT)", "$(AIP_STORAGE_URI)/x"]
    );
    assert_eq!(model.artifacts["AIP_STORAGE_URI"].from, "gs://b/m");
    assert_eq!((model.env.get("PORT"), model.container.unwrap().port), (None, 9000));
    assert_eq!(resources.shared_memory, Some(Memory::mib(64)));
}

#[tokio::test]
async fn a_host_process_takes_a_containers_port_probes_and_shared_memory() {
    let container = json!({
        "imageUri": "process://local", "command": ["serve", "$(AIP_STORAGE_URI)"],
        "sharedMemorySizeMb": "64", "healthRoute": "/up",
        "startupProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2, "failureThreshold": 30},
        "healthProbe": {"successThreshold": 2, "initialDelaySeconds": 5},
        "livenessProbe": {"exec": {"command": ["check", "$(AIP_HEALTH_ROUTE)"]}},
    });
    let model = template(container, json!({})).await.model;
    assert_eq!((model.container, &model.command[1]), (None, &String::new()));
    let (probes, seconds) = (model.probes, Duration::from_secs);
    assert_eq!((probes.start.unwrap().port, probes.start_probe_timeout), (None, Some(seconds(60))));
    let usual = Probe { interval: seconds(10), timeout: seconds(1), ..Probe::default() };
    let (check, successes, delay) = (Check::Http("/up".into()), Some(2), Some(seconds(5)));
    assert_eq!(probes.ready, Probe { check, successes, delay, ..usual.clone() });
    assert_eq!(
        probes.live,
        Some(Probe { check: Check::Exec(vec!["check".into(), "/up".into()]), ..usual })
    );
}

#[tokio::test]
async fn what_could_never_run_is_refused_at_upload_by_its_field() {
    let world = World::new().await;
    let variable = |name: &str, value: &str| json!({"env": [{"name": name, "value": value}]});
    let doubling = (1..99)
        .map(|it| json!({"name": format!("V{it}"), "value": format!("x$(V{0})$(V{0})", it - 1)}));
    for (container, field) in [
        (json!({"imageUri": ""}), "imageUri"),
        (json!({"imageUri": "https://Serve"}), "imageUri"),
        (json!({"imageUri": "process://local"}), "command"),
        (json!({"args": ["x".repeat(70_000)]}), "command"),
        (variable("AIP_MODE", "x"), "env[0]"),
        (variable("AIP_HEALTH_ROUTE", "/other"), "env[0]"),
        (variable("PORT", "9000"), "env[0]"),
        (variable("CUDA_VISIBLE_DEVICES", "0"), "env"),
        (variable("", "x"), "env"),
        (json!({"env": doubling.collect::<Vec<_>>()}), "env[12]"),
        (json!({"ports": [{"containerPort": 70_000}]}), "ports[0].containerPort"),
        (json!({"predictRoute": "predict"}), "predictRoute"),
        (json!({"healthRoute": "/a b"}), "healthRoute"),
        (json!({"invokeRoutePrefix": "/v1/*"}), "invokeRoutePrefix"),
        (json!({"invokeRoutePrefix": "/*", "predictRoute": "/p"}), "invokeRoutePrefix"),
        (json!({"deploymentTimeout": "7201s"}), "deploymentTimeout"),
        (json!({"sharedMemorySizeMb": -1}), "sharedMemorySizeMb"),
        (json!({"startupProbe": {"grpc": {}}}), "startupProbe.grpc"),
        (json!({"startupProbe": {"exec": {}}}), "startupProbe.exec.command"),
        (json!({"healthProbe": {"periodSeconds": 9999}}), "healthProbe.periodSeconds"),
        (json!({"healthProbe": {"httpGet": {"scheme": "HTTPS"}}}), "healthProbe.httpGet.scheme"),
        (json!({"livenessProbe": {"tcpSocket": {"host": "x"}}}), "livenessProbe.tcpSocket.host"),
    ] {
        let model = json!({"containerSpec": with(json!({"imageUri": "serve:1"}), container)});
        assert_eq!(
            refused(world.upload(json!({}), model).await),
            format!("model.containerSpec.{field}")
        );
    }
    let bare = json!({"artifactUri": "models/m"});
    assert_eq!(refused(world.upload(json!({}), bare).await), "model.artifactUri");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_container_is_taken_or_refused_by_a_field_of_its_own(
        words in prop::collection::vec(r"(\$|\$\(|\)|A|PORT|/|é|\x00){0,8}", 4),
        numbers in prop::collection::vec(prop_oneof![Just(0), 0..9, any::<i32>()], 6),
    ) {
        let probe = json!({
            "periodSeconds": numbers[0], "failureThreshold": numbers[1],
            "successThreshold": numbers[2], "initialDelaySeconds": numbers[3],
        });
        let model = json!({"containerSpec": {
            "imageUri": "serve:1", "args": [words[0]], "startupProbe": probe,
            "env": [{"name": "A", "value": words[1]}, {"name": words[2], "value": words[3]}],
            "ports": [{"containerPort": numbers[4].max(1)}], "sharedMemorySizeMb": numbers[5],
        }});
        if let Err(error) = Runnable::Uploaded(Box::new(message(model))).check() {
            prop_assert!(error.field.unwrap().starts_with("containerSpec."));
        }
    }
}
