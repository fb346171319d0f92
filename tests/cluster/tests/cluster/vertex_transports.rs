//! Vertex AI's two transports and two versions, and pointing its clients at berth.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use berth_vertex::pb;
use prost::Message;
use serde_json::{Value, json};

use crate::harness::{Caller, Cluster, Dev, PARENT, Vertex, assert_has, assert_refused, until};

#[tokio::test]
async fn an_operation_keeps_its_version_wherever_it_is_polled() {
    let dev = Dev::start("--cpus 8 --memory 32Gi").await;
    let vertex = Vertex::of(&dev).await;
    // As in the manual, which sends v1beta1's fields to v1.
    let resources =
        json!({"maxReplicaCount": 1, "scale_to_zero_spec": {"idle_scaledown_period": "300s"}});
    let started = vertex.start_deploy("m", "1", resources, json!({})).await;
    let (done, name) = (vertex.finish(&started).await, started["name"].as_str().unwrap());
    let url = "type.googleapis.com/google.cloud.aiplatform.v1.DeployModelResponse";
    assert_eq!(done["response"]["@type"], url);
    assert!(!done.to_string().contains("scaleToZeroSpec"));
    for root in ["ui", "v1beta1"] {
        assert_eq!(vertex.caller.describe(&format!("/{root}/{name}")).await, done);
    }
    let poll = pb::GetOperationRequest { name: name.into() };
    let polled = vertex.caller.grpc("/google.longrunning.Operations/GetOperation", &poll).await;
    assert_eq!(polled.map(|it: pb::Operation| it.response.unwrap().type_url).unwrap(), url);

    let name = format!("{PARENT}/endpoints/e");
    for (version, is_shown) in [("v1", false), ("v1beta1", true)] {
        let shown = vertex.caller.describe(&format!("/{version}/{name}")).await;
        assert_eq!(shown.to_string().contains(r#""idleScaledownPeriod":"300s""#), is_shown);
        let (method, get) = (
            format!("{version}.EndpointService/GetEndpoint"),
            pb::GetEndpointRequest { name: name.clone() },
        );
        let mut shown: pb::Endpoint = vertex.caller.grpc(&method, &get).await.unwrap();
        let resources = shown.deployed_models.remove(0).dedicated_resources.unwrap();
        assert_eq!(resources.scale_to_zero_spec.is_some(), is_shown);
    }
}

#[tokio::test]
async fn both_transports_name_the_field_at_fault_and_limit_a_request() {
    let dev = Dev::start("").await;
    let mut vertex = Vertex::of(&dev).await;
    let get = pb::GetModelRequest { name: "models/m".into() };
    let error = vertex.caller.grpc::<()>("v1.ModelService/GetModel", &get).await.unwrap_err();
    let status = BASE64_STANDARD_NO_PAD.decode(&error["grpc-status-details-bin"]).unwrap();
    let status = pb::Status::decode(&*status).unwrap();
    let details: pb::BadRequest = status.details[0].to_msg().unwrap();
    assert_eq!((status.code, details.field_violations[0].field.as_str()), (3, "name"));

    let private =
        vertex.ask("POST", "endpoints", json!({"displayName": "e", "network": "n"})).await;
    assert_eq!(private["error"]["details"][0]["fieldViolations"][0]["field"], "endpoint.network");
    let large = json!({"description": "x".repeat(8 << 20)});
    assert_refused(
        &vertex.ask("POST", "endpoints", large.clone()).await,
        "INVALID_ARGUMENT",
        "1 MiB",
    );
    vertex.caller.token = "wrong".into();
    assert_refused(&vertex.ask("POST", "endpoints", large).await, "UNAUTHENTICATED", "Bearer");
    let error = vertex.caller.grpc::<()>("v1.ModelService/GetModel", &get).await.unwrap_err();
    assert_eq!(error["grpc-status"], "16");
}

#[tokio::test]
async fn endpoints_are_dedicated_unless_a_label_or_their_project_opts_out() {
    let mut cluster = Cluster::start(1, &[]).await;
    let (vertex, gateway) = (Vertex::of(&cluster).await, cluster.add_gateway().await);
    let labels = json!({"berth-dedicated": "false"});
    for (id, is_asked_for) in [("labelled", false), ("asked", true)] {
        let endpoint =
            json!({"displayName": id, "labels": labels, "dedicatedEndpointEnabled": is_asked_for});
        vertex.ok("POST", &format!("endpoints?endpointId={id}"), endpoint).await;
    }
    let token = cluster.run("token create app --role infer").await.ok();
    let expect = async |id: &str, is_dedicated: bool| {
        for mut caller in [vertex.caller.clone(), gateway.clone()] {
            caller.token = token.trim().into();
            let get = async || caller.get(&format!("/v1/{PARENT}/endpoints/{id}")).await;
            let dns = if is_dedicated { json!(caller.address) } else { Value::Null };
            let is_right = |(status, text): &(u16, String)| {
                *status == 200 && text.parse::<Value>().unwrap()["dedicatedEndpointDns"] == dns
            };
            until(&format!("{id} is at {dns}"), get, is_right).await;
        }
    };
    expect("e", true).await;
    expect("labelled", false).await;
    cluster.run("project endpoints default shared").await.ok();
    expect("e", false).await;
    expect("asked", true).await;
}

#[tokio::test]
async fn the_plain_port_points_clients_at_the_https_port() {
    let dev = Dev::start("").await;
    let secure = Vertex::of(&dev).await.caller;
    let log = dev.service.log();
    let plain = log.split("http://").nth(1).unwrap().split([' ', '\n', '/', ',']).next().unwrap();
    let caller = Caller::new(plain, None, &secure.token);
    let endpoint = caller.describe(&format!("/v1/{PARENT}/endpoints/e")).await;
    assert_eq!(endpoint["dedicatedEndpointDns"], secure.address);
}

#[tokio::test]
async fn env_gives_the_clients_a_bundle_that_keeps_the_systems_roots() {
    let dev = Dev::start("").await;
    let root = rcgen::generate_simple_self_signed(["root".to_owned()]).unwrap().cert;
    let root = berth_wire::tls::certificate_to_pem(root.der());
    dev.sandbox.write("roots.pem", &root);
    let mut command = dev.sandbox.command("env --vertex --project team");
    command.env("BERTH_CONFIG", "dev/client.toml").env("SSL_CERT_FILE", "roots.pem");
    let exports = crate::harness::Sandbox::run(command).await.ok();
    let script = format!("{exports}\ncat $REQUESTS_CA_BUNDLE; env");
    let seen = std::process::Command::new("/bin/sh").args(["-ec", &script]).output().unwrap();
    let seen = String::from_utf8(seen.stdout).unwrap();
    let api = dev.env("BERTH_API").await;
    for part in [
        root,
        berth_wire::tls::certificate_to_pem(&dev.ca().await),
        format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_AIPLATFORM={api}/\n"),
        format!("BERTH_VERTEX_ENDPOINT={}\n", api.trim_start_matches("https://")),
        "CLOUDSDK_CORE_PROJECT=team\n".into(),
    ] {
        assert_has(&seen, &part);
    }
}
