//! Driving Vertex AI's REST API.

use std::os::unix::fs::PermissionsExt;

use berth_proxy::body;
use serde_json::{Value, json};

use super::{Berth, Caller, assert_has, until};

pub const PARENT: &str = "projects/default/locations/us-central1";

/// The endpoint `e`, and the test model as `m`, which is steered through the folder `m`.
pub struct Vertex {
    pub caller: Caller,
}

impl Vertex {
    pub async fn of(berth: &Berth) -> Self {
        Self::with(berth, "", json!({})).await
    }

    /// The shell runs `first` before the server. `model` has more of the upload's fields.
    pub async fn with(berth: &Berth, first: &str, mut model: Value) -> Self {
        let [server, control] = ["test-model", "m"].map(|name| berth.sandbox.path(name));
        std::fs::create_dir_all(&control).unwrap();
        std::fs::set_permissions(&control, PermissionsExt::from_mode(0o777)).unwrap();
        model["displayName"] = "Test model".into();
        let container = &mut model["containerSpec"];
        container["imageUri"] = "process://local".into();
        container["command"] = json!(["/bin/sh", "-c", format!("{first}\nexec $0 \"$@\""), server]);
        container["env"] = json!([{"name": "CONTROL", "value": control}]);
        let vertex = Self { caller: berth.caller().await };
        vertex.ok("POST", "models:upload", json!({"modelId": "m", "model": model})).await;
        vertex.ok("POST", "endpoints?endpointId=e", json!({"displayName": "E"})).await;
        vertex
    }

    pub async fn ask(&self, method: &str, path: &str, sent: Value) -> Value {
        let path = format!("/v1/{PARENT}/{}", path.trim_start_matches(&format!("{PARENT}/")));
        let sent = body::boxed(if sent.is_null() { String::new() } else { sent.to_string() });
        let answer = self.caller.send(self.caller.request(method, &path, sent)).await;
        serde_json::from_str(&Caller::text(answer.into_body()).await).unwrap()
    }

    pub async fn ok(&self, method: &str, path: &str, sent: Value) -> Value {
        let answer = self.ask(method, path, sent).await;
        assert!(answer.get("error").is_none(), "{answer}");
        answer
    }

    pub async fn finish(&self, operation: &Value) -> Value {
        let name = operation["name"].as_str().unwrap_or_else(|| panic!("{operation}"));
        let poll = async || self.ask("GET", name, Value::Null).await;
        until("it is done", poll, |it| it["done"] == true).await
    }

    pub async fn succeed(&self, operation: Value) -> Value {
        let mut done = self.finish(&operation).await;
        assert!(done.get("error").is_none(), "{done}");
        done["response"]["deployedModel"].take()
    }

    pub async fn start_deploy(
        &self,
        model: &str,
        id: &str,
        resources: Value,
        split: Value,
    ) -> Value {
        let model = format!("{PARENT}/models/{model}");
        let deployed = json!({"id": id, "model": model, "dedicatedResources": resources});
        let request = json!({"deployedModel": deployed, "trafficSplit": split});
        self.ask("POST", "endpoints/e:deployModel", request).await
    }

    /// As the deployment `test-model-1`.
    pub async fn deploy(&self, resources: Value) -> Value {
        self.succeed(self.start_deploy("m", "1", resources, json!({})).await).await
    }
}

#[track_caller]
pub fn assert_refused(answer: &Value, status: &str, part: &str) {
    assert_eq!(answer["error"]["status"], status, "{answer}");
    assert_has(answer["error"]["message"].as_str().unwrap(), part);
}
