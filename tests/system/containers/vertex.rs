//! A container that is deployed through Vertex AI's API.

use serde_json::json;

use super::{IMAGE, Kind, LOGIN, Site, on_both_engines};
use crate::harness::{Vertex, assert_has};

on_both_engines!(an_image_is_pulled_with_its_projects_login_and_gets_its_port_and_files);

async fn an_image_is_pulled_with_its_projects_login_and_gets_its_port_and_files(kind: Kind) {
    let site = Site::start(kind, "--memory 16Gi").await;
    site.sandbox.write("m/files/weights.bin", "weights");
    let container = json!({
        "imageUri": IMAGE,
        "env": [{"name": "CONTROL", "value": "/control"}, {"name": "LISTEN", "value": "0.0.0.0"}],
        "ports": [{"containerPort": 7080}],
        "healthRoute": "/health",
        "predictRoute": "/predict",
    });
    let files = format!("file://{}", site.sandbox.path("m/files").display());
    let model = json!({"displayName": "Boxed", "containerSpec": container, "artifactUri": files});
    let vertex = Vertex { caller: site.caller().await };
    vertex.ok("POST", "models:upload", json!({"modelId": "m", "model": model})).await;
    vertex.ok("POST", "endpoints?endpointId=e", json!({"displayName": "E"})).await;

    let one = json!({"minReplicaCount": 1});
    let without_login = vertex.start_deploy("m", "1", one.clone(), json!({})).await;
    let failure = vertex.finish(&without_login).await["error"]["message"].to_string();
    assert_has(&failure, "berth project registry");

    site.run_with_input("project registry default 127.0.0.1:5000", LOGIN).await.ok();
    vertex.succeed(vertex.start_deploy("m", "2", one, json!({})).await).await;
    let answer = vertex.ok("POST", "endpoints/e:predict", json!({"instances": [7]})).await;
    assert_eq!([&answer["predictions"], &answer["deployedModelId"]], [&json!([7]), &json!("2")]);

    let seen = vertex.caller.describe("/e/e/").await;
    assert_eq!(seen["env"]["AIP_HTTP_PORT"], "7080");
    assert!(!seen.to_string().contains("sesame"), "the server has the registry's password");
    let path = seen["env"]["AIP_STORAGE_URI"].as_str().unwrap();
    let pid = site.deployment("boxed-2").await.replicas[0].pid;
    assert_eq!(site.inside(pid, &format!("cat {path}/weights.bin")).await.ok(), "weights");

    vertex.ok("POST", "endpoints/e:undeployModel", json!({"deployedModelId": "2"})).await;
    site.engine.until_no_container().await;
}
