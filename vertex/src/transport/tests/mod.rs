mod properties;

use std::io::Write;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use prost::Message;
use prost_reflect::DynamicMessage;
use serde_json::{Value, json};

use super::methods::METHODS;
use super::rest::Query;
use super::upload::Upload;
use super::{fields, grpc, rest};
use crate::error::{Code, Error, Result};
use crate::{pb, schema};

const PARENT: &str = "projects/p/locations/l";

/// `call` is a verb, and a path and query below the parent.
fn read(call: &str, body: impl AsRef<[u8]>) -> Result<DynamicMessage> {
    let (verb, target) = call.split_once(' ').unwrap();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let (method, name) = rest::route(verb, &format!("/v1/{PARENT}/{path}"))?;
    rest::request(method, name, &Query::parse(Some(query))?, body.as_ref())
}

fn typed<M: Message + Default>(call: &str, body: Value) -> M {
    fields::typed(&read(call, body.to_string()).unwrap()).unwrap()
}

fn deploy(deployed_model: Value) -> Result<DynamicMessage> {
    read("POST endpoints/e:deployModel", json!({"deployedModel": deployed_model}).to_string())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, code: Code, part: &str) {
    let error = result.unwrap_err();
    assert!(error.code == code && error.to_string().contains(part), "{error:?} lacks {part:?}");
}

#[test]
fn every_method_is_reached_under_each_of_its_names() {
    for method in METHODS {
        let packages = match method.service {
            "Operations" => &["google.longrunning"][..],
            _ => &["google.cloud.aiplatform.v1", "google.cloud.aiplatform.v1beta1"],
        };
        for package in packages {
            let path = format!("/{package}.{}/{}", method.service, method.name);
            assert_eq!(grpc::route(&path).unwrap().1.name, method.name);
        }
        for (verb, pattern) in
            method.verbs.iter().flat_map(|verb| method.paths.iter().map(move |it| (verb, it)))
        {
            let path =
                format!("/v1beta1/{PARENT}{}", pattern.replace('*', "x%401").replace('|', ""));
            let (found, name) = rest::route(verb, &path).unwrap();
            let subject = pattern.split('|').next().unwrap().replace('*', "x@1");
            assert_eq!((found.name, &name), (method.name, &format!("{PARENT}{subject}")));
            let request = serde_json::to_value(
                rest::request(method, name.clone(), &Query::default(), b"").unwrap(),
            );
            assert_eq!(
                method.subject.split('.').fold(&request.unwrap(), |it, key| &it[key]),
                &name
            );
        }
    }
}

#[test]
fn other_paths_say_what_is_served() {
    let route =
        |verb, path: &str| rest::route(verb, &path.replace('P', PARENT)).map(|it| it.0.name);
    assert_eq!(route("GET", "/ui/P/endpoints/e/operations/1"), Ok("GetOperation"));
    assert_refused(route("GET", "/ui/P/endpoints/e"), Code::Unimplemented, "does not serve");
    assert_refused(route("POST", "/v1/P/endpoints/e:explain"), Code::Unimplemented, ":explain");
    assert_refused(
        route("GET", "/v1/P/endpoints/e:predict"),
        Code::NotFound,
        "takes POST, not GET",
    );
    assert_refused(route("GET", "/v1/models"), Code::NotFound, "paths start with");
    let other = grpc::route("/google.cloud.aiplatform.v2.ModelService/GetModel").map(drop);
    assert_refused(other, Code::Unimplemented, "v2.ModelService/GetModel");
}

#[test]
fn a_mask_is_read_in_every_spelling() {
    for (query, mask) in [
        ("updateMask=displayName,trafficSplit", None),
        ("update_mask=display_name%2C+traffic_split", None),
        ("updateMask.paths=display_name&updateMask.paths=trafficSplit", None),
        ("", Some(json!("displayName,traffic_split"))),
        ("", Some(json!({"paths": ["display_name", "trafficSplit"]}))),
    ] {
        let mut body = json!({"name": "another", "displayName": "new", "satisfiesPzs": true});
        body.as_object_mut().unwrap().extend(mask.map(|mask| ("updateMask".into(), mask)));
        let request: pb::UpdateEndpointRequest = typed(&format!("PATCH endpoints/e?{query}"), body);
        assert_eq!(
            request.update_mask.unwrap().paths,
            ["display_name", "traffic_split"],
            "{query}"
        );
        let pb::Endpoint { name, display_name, .. } = request.endpoint.unwrap();
        assert_eq!([name, display_name], [format!("{PARENT}/endpoints/e"), "new".into()]);
    }
}

#[test]
fn the_manuals_spellings_read_like_a_clients() {
    let clients = deploy(json!({"id": "7", "dedicatedResources": {
        "machineSpec": {"acceleratorType": 5, "acceleratorCount": 2},
        "scaleToZeroSpec": {"minScaleupPeriod": "300s", "idleScaledownPeriod": "600s"},
    }}));
    for gpu in ["NVIDIA_TESLA_T4", "nvidia-tesla-t4", "t4", "5"] {
        let manuals = deploy(json!({"id": 7, "rolloutOptions": {}, "explanationSpec": null,
            "dedicated_resources": {
                "machine_spec": {"acceleratorType": gpu, "acceleratorCount": "2", "tpuTopology": ""},
                "minReplicaCount": 0.0,
                "spot": "false",
                "scale_to_zero_spec": {
                    "min_scaleup_period": "300s", "idle_scaledown_period": {"seconds": 600},
                },
        }}));
        assert_eq!(manuals.unwrap(), clients.clone().unwrap());
    }
    let saved = read("POST endpoints", "\u{feff}\r\n{\r\n\"displayName\": \"e\"\r\n}\r\n\r\n");
    assert_eq!(saved.unwrap(), read("POST endpoints", r#"{"displayName":"e"}"#).unwrap());
}

#[test]
fn a_fault_is_named_by_its_field() {
    let resources = |given| deploy(json!({"dedicatedResources": given}));
    for (result, part) in [
        (
            resources(json!({"minReplicas": 1})),
            "dedicatedResources.minReplicas: DedicatedResources has no such field; did you mean minReplicaCount?",
        ),
        (resources(json!({"minReplicaCount": 1.5})), "minReplicaCount: must be a whole number"),
        (resources(json!({"minReplicaCount": 1u64 << 32})), "at most 2147483647"),
        (
            resources(json!({"spot": true, "min_replica_count": 1, "minReplicaCount": 1})),
            "minReplicaCount: is given twice",
        ),
        (
            resources(json!({"autoscalingMetricSpecs": [{}, {"target": []}]})),
            "autoscalingMetricSpecs[1].target: must be",
        ),
        (
            resources(json!({"machineSpec": {"acceleratorType": "ACC_TYPE"}})),
            "acceleratorType: must be one of NVIDIA_",
        ),
        (
            resources(json!({"machineSpec": {"acceleratorType": 99}})),
            "acceleratorType: berth knows no AcceleratorType numbered 99",
        ),
        (
            resources(json!({"machineSpec": {"multihostGpuNodeCount": 2}})),
            "multihostGpuNodeCount: not supported",
        ),
        (
            resources(json!({"scaleToZeroSpec": {"minScaleupPeriod": "5m"}})),
            "minScaleupPeriod: must be in seconds",
        ),
        (
            deploy(json!({"explanationSpec": {"parameters": {"topK": 1}}})),
            "deployedModel.explanationSpec: not supported",
        ),
        (
            read("POST endpoints", r#"{"labels": {"a": "1", "a": "2"}}"#),
            "endpoint.labels.a: is given twice",
        ),
        (read("GET models?pagesize=1", ""), "did you mean pageSize?"),
        (read("GET models?pageSize=many", ""), "pageSize: must be a whole number"),
        (read(&format!("GET models?{}", "a&".repeat(101)), ""), "at most 100 parameters"),
        (read("GET models?alt=proto", ""), "alt: must be json"),
        (
            read("POST endpoints", "{\n  \"displayName\": \"e\",\n}"),
            "trailing comma at line 3 column 1",
        ),
        (read("POST endpoints", "[]"), "expected an object"),
        (read("POST endpoints", b"\xff\xfe{\0}\0"), "UTF-16"),
    ] {
        assert_refused(result, Code::InvalidArgument, part);
    }
}

#[test]
fn protobuf_that_decoding_would_drop_is_refused_unless_it_is_empty() {
    let create = |endpoint: &[u8]| {
        let request = [&[0x12, endpoint.len() as u8], endpoint].concat();
        fields::read(schema::descriptor::<pb::CreateEndpointRequest>(), &request)
    };
    // Field 10 is the encryption spec, whose field 1 is a key's name.
    assert!(create(b"\x52\x00").is_ok() && create(b"\x52\x02\x0a\x00").is_ok());
    for (endpoint, part) in [
        (&b"\x52\x03\x0a\x01k"[..], "endpoint.encryptionSpec: not supported"),
        (b"\x6a\x01n", "endpoint.network: not supported"),
        (b"\x98\x06\x01", "endpoint.99: berth knows no field of Endpoint"),
        (b"\x12\x09e", "endpoint: the message is not valid protobuf"),
    ] {
        assert_refused(create(endpoint), Code::InvalidArgument, part);
    }
}

#[test]
fn a_large_free_form_value_is_refused_before_it_is_decoded() {
    let json = json!({"model": {"metadata": vec![0; fields::VALUE_BYTES]}});
    let metadata = Some("x".repeat(fields::VALUE_BYTES).into());
    let model = Some(pb::Model { metadata, ..Default::default() });
    let encoded = pb::UploadModelRequest { model, ..Default::default() }.encode_to_vec();
    for result in [
        read("POST models:upload", json.to_string()),
        fields::read(schema::descriptor::<pb::UploadModelRequest>(), &encoded),
    ] {
        assert_refused(result, Code::InvalidArgument, "model.metadata: can hold 64 KiB");
    }
}

#[test]
fn an_error_has_googles_shape_and_fits_in_grpcs_headers() {
    let json: Value =
        serde_json::from_str(&rest::error_json(&Error::invalid("a.b", "no"))).unwrap();
    let details = json!([{
        "@type": "type.googleapis.com/google.rpc.BadRequest",
        "fieldViolations": [{"field": "a.b", "description": "no"}],
    }]);
    let error = json!({"code": 400, "status": "INVALID_ARGUMENT", "message": "a.b: no", "details": details});
    assert_eq!(json, json!({"error": error}));

    let long = "é\u{1b}\r\n".repeat(10_000);
    let error = Error::invalid(&long, &long).at(&long);
    assert!(!error.to_string().contains(['\u{1b}', '\r']));
    let error = Error::invalid("é".repeat(10_000), "é".repeat(10_000));
    assert!(grpc::trailers(Some(&error)).values().map(HeaderValue::len).sum::<usize>() < 8000);
}

#[test]
fn a_compressed_message_is_read_only_up_to_the_limit() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&[7; 1000]).unwrap();
    let packed = gzip.finish().unwrap();
    let frame = Bytes::from([&[1][..], &(packed.len() as u32).to_be_bytes(), &packed].concat());
    let headers =
        HeaderMap::from_iter([("grpc-encoding".parse().unwrap(), "gzip".parse().unwrap())]);
    assert_eq!(grpc::unframe(frame.clone(), &headers, 1000).unwrap(), [7; 1000][..]);
    assert_refused(
        grpc::unframe(frame.clone(), &headers, 999),
        Code::InvalidArgument,
        "larger than",
    );
    assert_refused(
        grpc::unframe(frame.slice(..9), &headers, 1000),
        Code::InvalidArgument,
        "exactly one",
    );
}

#[tokio::test]
async fn bodies_share_a_memory_limit_until_their_requests_end() {
    let memory = tokio::sync::Semaphore::new(10);
    let upload = || Upload::new(berth_proxy::body::boxed("123456".to_owned()), &memory);
    let mut first = upload();
    assert_eq!(first.read(6, 0).await.unwrap(), "123456");
    assert_refused(upload().read(6, 0).await, Code::ResourceExhausted, "memory");
    drop(first);
    assert!(upload().read(6, 0).await.is_ok());
    assert_refused(upload().read(5, 0).await, Code::InvalidArgument, "larger than");
}
