//! Stand-ins for Prometheus and Cloud Monitoring.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use berth_proxy::body::{self, Body};
use berth_proxy::serve::{self, Handler};
use berth_wire::clock::wall_now;
use http::{Request, Response};
use hyper::body::Incoming;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Call {
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub authorization: String,
}

#[derive(Clone)]
pub enum Answer {
    /// One series of a vector.
    Instant(u32),
    /// A count, sampled this long before the call.
    Backlog(u32, Duration),
    /// With a `location` of `/moved`.
    Other(u16, String),
    Silence,
}

pub struct Source {
    pub address: String,
    answer: Mutex<Answer>,
    calls: Mutex<Vec<Call>>,
}

impl Source {
    pub async fn start(answer: Answer) -> Arc<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let source = Arc::new(Self { address, answer: answer.into(), calls: Mutex::default() });
        tokio::spawn(serve::serve(listener, None, source.clone(), Default::default()));
        source
    }

    pub fn answer(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }
}

impl Handler for Source {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let (uri, login) = (request.uri(), request.headers().get("authorization"));
        self.calls.lock().unwrap().push(Call {
            path: uri.path().into(),
            query: form_urlencoded::parse(uri.query().unwrap_or("").as_bytes())
                .into_owned()
                .collect(),
            authorization: login.map_or("", |it| it.to_str().unwrap()).into(),
        });
        let answer = self.answer.lock().unwrap().clone();
        let answer = match answer {
            Answer::Instant(value) => {
                let result = json!([{"metric": {}, "value": [1.5, value.to_string()]}]);
                json!({"status": "success", "data": {"resultType": "vector", "result": result}})
            }
            Answer::Backlog(count, age) => {
                let interval = json!({"endTime": (wall_now() - age).to_string()});
                let value = json!({"int64Value": count.to_string()});
                json!({"timeSeries": [{"points": [{"interval": interval, "value": value}]}]})
            }
            Answer::Other(status, text) => {
                let head = Response::builder().status(status).header("location", "/moved");
                return head.body(body::boxed(text)).unwrap();
            }
            Answer::Silence => std::future::pending().await,
        };
        Response::new(body::boxed(answer.to_string()))
    }
}

/// ring cannot make an RSA key, so this one comes from `openssl`.
pub struct ServiceAccount {
    private_key: String,
}

impl ServiceAccount {
    pub const EMAIL: &str = "berth@p.example";

    pub fn new() -> Self {
        let made = Command::new("openssl").args(["genpkey", "-algorithm", "RSA"]).output();
        Self { private_key: String::from_utf8(made.expect("openssl is needed").stdout).unwrap() }
    }

    pub fn json_key(&self) -> String {
        let (email, key) = (Self::EMAIL, &self.private_key);
        format!("{:#}", json!({"client_email": email, "private_key_id": "k", "private_key": key}))
    }

    /// Of a token that this account has signed.
    pub fn claims(&self, authorization: &str) -> Value {
        let token = authorization.strip_prefix("Bearer ").unwrap();
        let (message, signature) = token.rsplit_once('.').unwrap();
        let pair = RsaKeyPair::from_pkcs8(pem::parse(&self.private_key).unwrap().contents());
        UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, pair.unwrap().public())
            .verify(message.as_bytes(), &BASE64.decode(signature).unwrap())
            .unwrap();
        serde_json::from_slice(&BASE64.decode(message.split_once('.').unwrap().1).unwrap()).unwrap()
    }
}
