//! Predictions through Vertex AI's API.

use std::io::Write;

use berth_proxy::body;
use berth_vertex::pb;
use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::harness::{Caller, Cluster, Dev, PARENT, Vertex, assert_has, assert_refused, until};

const ROOMY: &str = "--cpus 8 --memory 32Gi";
const ONE: &str = r#"{"instances": [1]}"#;
const PREDICT: &str = "v1.PredictionService/Predict";

/// `path` starts with the endpoint's id.
async fn post(
    caller: &Caller,
    path: &str,
    headers: &[(&'static str, &str)],
    sent: impl Into<Bytes>,
) -> Response<Incoming> {
    let path = format!("/v1/{PARENT}/endpoints/{path}");
    let mut request = caller.request("POST", &path, body::boxed(Full::new(sent.into())));
    for (name, value) in headers {
        request.headers_mut().insert(*name, value.parse().unwrap());
    }
    caller.send(request).await
}

async fn json_of(answer: Response<Incoming>) -> Value {
    serde_json::from_str(&Caller::text(answer.into_body()).await).unwrap()
}

async fn ask(caller: &Caller, path: &str) -> Value {
    json_of(post(caller, path, &[], ONE).await).await
}

fn question(id: &str) -> pb::PredictRequest {
    let (endpoint, instances) = (format!("{PARENT}/endpoints/{id}"), vec![1.into(), 0.1.into()]);
    pb::PredictRequest { endpoint, instances, ..Default::default() }
}

fn raw_question(id: &str, data: &'static str) -> pb::RawPredictRequest {
    let http_body = Some(pb::HttpBody { content_type: "text/plain".into(), data: data.into() });
    pb::RawPredictRequest { endpoint: format!("{PARENT}/endpoints/{id}"), http_body }
}

async fn serving(dev: &Dev, route: &str) -> Vertex {
    let vertex = Vertex::with(
        dev,
        "",
        json!({"containerSpec": {"predictRoute": route, "healthRoute": "/health"}}),
    )
    .await;
    vertex.deploy(json!({"minReplicaCount": 1})).await;
    vertex
}

#[tokio::test]
async fn predictions_keep_their_numbers_and_say_who_made_them() {
    let dev = Dev::start(ROOMY).await;
    let vertex = serving(&dev, "/predict").await;
    let (caller, model) = (&vertex.caller, format!("{PARENT}/models/m"));
    let list = "[1.0, 123456789012345678901234567890]";
    let (head, answer) =
        post(caller, "e:predict", &[], format!(r#"{{"instances": {list}}}"#)).await.into_parts();
    let by = format!(
        r#""deployedModelId":"1","model":"{model}","modelDisplayName":"Test model","modelVersionId":"1""#
    );
    assert_eq!(Caller::text(answer).await, format!("{{\"predictions\":{list},{by}}}\n"));
    let signed = |headers: &HeaderMap| {
        let names = ["endpoint-id", "deployed-model-id", "model", "model-version-id"];
        names.map(|name| headers[format!("x-vertex-ai-{name}")].to_str().unwrap().to_owned())
    };
    assert_eq!(signed(&head.headers), ["e", "1", &model, "1"]);

    let reply: pb::PredictResponse = caller.grpc(PREDICT, &question("e")).await.unwrap();
    assert_eq!((reply.predictions, reply.model), (question("e").instances, model));

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(b"not JSON").unwrap();
    let bare =
        post(caller, "e:rawPredict", &[("content-encoding", "gzip")], gzip.finish().unwrap()).await;
    assert_eq!(signed(bare.headers()), signed(&head.headers));
    assert_eq!(Caller::text(bare.into_body()).await, "not JSON");
    let wrapped =
        post(caller, "e:rawPredict?%24alt=json", &[], r#"{"httpBody": {"data": "aGk="}}"#).await;
    assert_eq!(json_of(wrapped).await["data"], "aGk=");
    let method = "v1beta1.PredictionService/RawPredict";
    let reply: pb::HttpBody = caller.grpc(method, &raw_question("e", "hi")).await.unwrap();
    assert_eq!(reply.data, "hi");

    vertex.ok("PATCH", "models/m?updateMask=displayName", json!({"displayName": "New"})).await;
    let name = async || ask(caller, "e:predict").await["modelDisplayName"].take();
    until("predictions have the new name", name, |name| name == "New").await;
}

#[tokio::test]
async fn the_split_chooses_unless_a_model_is_named_and_the_token_stays_behind() {
    let dev = Dev::start(ROOMY).await;
    let vertex = Vertex::with(&dev, "", json!({"containerSpec": {"predictRoute": "/seen"}})).await;
    let caller = &vertex.caller;
    assert_refused(&ask(caller, "e:predict").await, "FAILED_PRECONDITION", "no deployed model");
    let one = json!({"minReplicaCount": 1});
    vertex.deploy(one.clone()).await;
    vertex.succeed(vertex.start_deploy("m", "2", one, json!({})).await).await;
    for (path, target, id) in [
        ("e:rawPredict", "/seen", "1"),
        ("e/invoke/a%2Fb?q=1", "/a%2Fb?q=1", "1"),
        ("e/deployedModels/2/invoke/c", "/c", "2"),
    ] {
        let seen = ask(caller, path).await;
        assert_eq!([&seen["target"], &seen["env"]["AIP_DEPLOYED_MODEL_ID"]], [target, id]);
        assert!(!seen.to_string().contains(&caller.token));
    }
    let method = "v1.PredictionService/RawPredict";
    let seen: pb::HttpBody = caller.grpc(method, &raw_question("e", "hi")).await.unwrap();
    let headers = serde_json::from_slice::<Value>(&seen.data).unwrap()["headers"].take();
    assert_eq!([&headers["content-type"], &headers["content-length"]], ["text/plain", "2"]);
    assert!(!headers.to_string().contains(&caller.token));
    assert_refused(
        &ask(caller, "e/deployedModels/3/invoke/").await,
        "NOT_FOUND",
        "deployed model 3",
    );
    assert_refused(&ask(caller, "e:predict").await, "FAILED_PRECONDITION", "not JSON with");

    // Each split holds from the very next call.
    let resplit = async |split| {
        vertex
            .ok("PATCH", "endpoints/e?updateMask=traffic_split", json!({"trafficSplit": split}))
            .await
    };
    for id in ["2", "1"].repeat(5) {
        resplit(json!({id: 100})).await;
        assert_eq!(ask(caller, "e:rawPredict").await["env"]["AIP_DEPLOYED_MODEL_ID"], id);
    }
    resplit(json!({})).await;
    assert_refused(&ask(caller, "e:rawPredict").await, "FAILED_PRECONDITION", "trafficSplit");
    assert_eq!(caller.get("/e/e/").await.0, 503);
}

#[tokio::test]
async fn streams_arrive_piece_by_piece_until_the_inference_timeout() {
    let dev = Dev::start(ROOMY).await;
    let vertex = serving(&dev, "/stream").await;
    let (caller, method) = (&vertex.caller, "v1.PredictionService/StreamRawPredict");
    let open = async || {
        let mut bare = post(caller, "e:streamRawPredict", &[], "").await.into_body();
        assert_eq!(Caller::chunk(&mut bare).await, "first\n");
        let mut list = post(caller, "e:streamRawPredict?$alt=json", &[], "").await.into_body();
        assert_eq!(Caller::chunk(&mut list).await, r#"[{"contentType":"","data":"Zmlyc3QK"}"#);
        let mut grpc = caller.open_grpc(method, &raw_question("e", "")).await.into_body();
        assert_eq!(Caller::unframe::<pb::HttpBody>(Caller::chunk(&mut grpc).await).data, "first\n");
        (bare, list, grpc)
    };
    let (bare, list, grpc) = open().await;
    dev.sandbox.write("m/finish", "");
    assert_eq!(Caller::text(bare).await, "last\n");
    assert_eq!(Caller::text(list).await, r#",{"contentType":"","data":"bGFzdAo="}]"#);
    assert_eq!(grpc.collect().await.unwrap().trailers().unwrap()["grpc-status"], "0");

    dev.sandbox.remove("m/finish");
    let config = json!({"clientConnectionConfig": {"inferenceTimeout": "2s"}});
    vertex.ok("PATCH", "endpoints/e?updateMask=clientConnectionConfig", config).await;
    let (bare, list, grpc) = open().await;
    assert_refused(&ask(caller, "e:predict").await, "DEADLINE_EXCEEDED", "timeout of 2s");
    assert!(bare.collect().await.is_err() && list.collect().await.is_err());
    assert_eq!(grpc.collect().await.unwrap().trailers().unwrap()["grpc-status"], "4");
}

#[tokio::test]
async fn refusals_and_a_models_errors_have_googles_codes() {
    let dev = Dev::start(ROOMY).await;
    let caller = serving(&dev, "/predict").await.caller;
    for (status, name) in
        [("422", "INVALID_ARGUMENT"), ("401", "PERMISSION_DENIED"), ("500", "INTERNAL")]
    {
        let answer = json_of(post(&caller, "e:predict", &[("x-status", status)], ONE).await).await;
        assert_refused(&answer, name, &format!("the model answered {status}"));
        let bare = post(&caller, "e:rawPredict", &[("x-status", status)], "its own words").await;
        assert_eq!(bare.status().as_str(), status);
        assert_eq!(Caller::text(bare.into_body()).await, "its own words");
    }
    let most = Bytes::from(vec![b' '; 10 << 20]);
    assert_eq!(post(&caller, "e:rawPredict", &[], most.clone()).await.status(), 200);
    let more = post(&caller, "e:rawPredict", &[], [&most[..], b" "].concat()).await;
    assert_refused(&json_of(more).await, "INVALID_ARGUMENT", "limit of 10 MiB");
    assert_refused(&ask(&caller, "nope:predict").await, "NOT_FOUND", "endpoints/nope");
    assert_refused(&ask(&caller, "e:explain").await, "UNIMPLEMENTED", ":explain");
    let mut elsewhere = question("e");
    elsewhere.endpoint = elsewhere.endpoint.replace("us-central1", "asia-east1");
    let error = caller.grpc::<()>(PREDICT, &elsewhere).await.unwrap_err();
    assert_eq!(error["grpc-status"], "5");
    assert_has(error["grpc-message"].to_str().unwrap(), "it is in us-central1");

    let mut other = caller.clone();
    for flags in ["reader --role read", "team --role infer --project team"] {
        other.token = dev.run(&format!("token create {flags}")).await.ok().trim().into();
        let status = async || ask(&other, "e/invoke/").await["error"]["status"].take();
        until("it is denied", status, |status| status == "PERMISSION_DENIED").await;
    }
    other.token = "wrong".into();
    assert_refused(&ask(&other, "e:predict").await, "UNAUTHENTICATED", "Bearer");
}

#[tokio::test]
async fn a_prediction_at_zero_gets_429_and_wakes_the_model() {
    const NOT_READY: &str =
        "Model is not yet ready for inference. Please wait and then try your request again";
    let dev = Dev::start("").await;
    dev.deploy("m", "scaling: {min: 0, zero: {idle: 2s, minUptime: 0s, cold: reject}}").await;
    dev.until_at_zero("m").await;
    dev.sandbox.write("m/loading", "");
    let caller = dev.caller().await;
    let answer = post(&caller, "m:predict", &[], ONE).await;
    assert!(answer.status() == 429 && answer.headers().contains_key("retry-after"));
    let error = json!({"code": 429, "message": NOT_READY, "status": "RESOURCE_EXHAUSTED"});
    assert_eq!(json_of(answer).await, json!({"error": error}));
    let error = caller.grpc::<()>(PREDICT, &question("m")).await.unwrap_err();
    assert_eq!([&error["grpc-status"], &error["grpc-message"]], ["8", NOT_READY]);
    dev.sandbox.remove("m/loading");
    until("it answers", async || ask(&caller, "m:predict").await, |it| it["predictions"][0] == 1)
        .await;
}

#[tokio::test]
async fn a_gateway_describes_endpoints_and_predicts_with_every_scheduler_down() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    cluster.deploy("m", "concurrencyLimit: 1").await;
    let token = cluster.run("token create app --role infer").await.ok();
    let mut gateway = cluster.add_gateway().await;
    gateway.token = token.trim().into();
    cluster.schedulers[0].kill();

    let endpoint = gateway.describe(&format!("/v1/{PARENT}/endpoints/m")).await;
    assert_eq!(endpoint["dedicatedEndpointDns"], gateway.address);
    assert_eq!(
        [&endpoint["deployedModels"][0]["id"], &endpoint["trafficSplit"]["m"]],
        [&json!("m"), &json!(100)]
    );
    assert!(endpoint["createTime"].is_string());
    // Large enough to be sent in pieces, and made to queue by the limit.
    let large = json!({"instances": ["x".repeat(2 << 20)]});
    let path = format!("/v1/{PARENT}/endpoints/m:predict");
    for (status, answer) in gateway.post_many(4, &path, large.to_string().into()).join_all().await {
        assert_eq!(status, 200);
        assert!(
            serde_json::from_slice::<Value>(&answer).unwrap()["predictions"] == large["instances"]
        );
    }
    let reply: pb::PredictResponse = gateway.grpc(PREDICT, &question("m")).await.unwrap();
    assert_eq!(reply.deployed_model_id, "m");
    assert_refused(
        &ask(&gateway, "m:undeployModel").await,
        "FAILED_PRECONDITION",
        "to a scheduler",
    );
}

#[tokio::test]
async fn only_a_deployed_model_that_asks_for_it_has_an_access_log() {
    let dev = Dev::start(ROOMY).await;
    let vertex = serving(&dev, "/predict").await;
    assert_eq!(ask(&vertex.caller, "e:predict").await["deployedModelId"], "1");
    let model = json!({
        "id": "2", "model": format!("{PARENT}/models/m"), "enableAccessLogging": true,
        "automaticResources": {"maxReplicaCount": 1},
    });
    let request = json!({"deployedModel": model, "trafficSplit": {"0": 100}});
    let deployed =
        vertex.succeed(vertex.ok("POST", "endpoints/e:deployModel", request).await).await;
    assert_eq!(deployed["enableAccessLogging"], true);
    assert_eq!(ask(&vertex.caller, "e:predict").await["deployedModelId"], "2");
    dev.service.until_logged("prediction at e by deployed model 2: 200 in").await;
    assert!(!dev.service.log().contains("by deployed model 1"));
}
