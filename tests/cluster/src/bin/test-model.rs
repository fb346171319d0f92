//! A model server that tests steer through files in the folder `$CONTROL`.
//!
//! | file | effect |
//! |---|---|
//! | `loading` | it does not listen until this is gone |
//! | `sick` | `/health` answers 500 |
//! | `cpu` | thousandths of a core to burn, in short-lived children |
//! | `metrics` | what `/metrics` answers |
//! | `hog` | it takes a gigabyte of memory as it starts |
//! | `finish` | ends the answers of `/stream` and `/hang` |
//! | `taken` | gains a line for each call of `/tokens`: its query, the replica and the pid |
//!
//! `/batch` echoes each instance with its batch's size and parameters, and obeys these fields:
//!
//! | field | effect |
//! |---|---|
//! | `status` | the whole batch is answered with it |
//! | `die` | the server exits |
//! | `wait` | it writes its replica and pid to `NAME-by`, and waits for the file `NAME` |

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use berth_proxy::body::{self, Body, BoxError};
use berth_proxy::serve::{self, Handler};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Channel};
use hyper::body::Incoming;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tokio::time::sleep;

const POLL: Duration = Duration::from_millis(10);

fn control(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("CONTROL").expect("CONTROL is set")).join(name)
}

/// Goes by CPU time, so the load is the same on a busy machine.
fn burn_as_told() {
    let used = || {
        let uses =
            [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN].map(|who| getrusage(who).unwrap());
        uses.iter()
            .map(|it| (it.user_time() + it.system_time()).num_microseconds() as f64)
            .sum::<f64>()
    };
    let (mut owed, mut last) = (used(), Instant::now());
    loop {
        let millicores =
            std::fs::read_to_string(control("cpu")).ok().and_then(|it| it.parse().ok());
        let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
        owed = (owed + elapsed.as_secs_f64() * 1000.0 * millicores.unwrap_or(0.0))
            .max(used() - 20_000.0);
        if millicores.is_some() && used() < owed {
            let count = "i=0; while [ $i -lt 2000 ]; do i=$((i+1)); done";
            std::process::Command::new("/bin/sh").args(["-c", count]).status().unwrap();
        } else {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

#[derive(Default)]
struct Model {
    running: AtomicU32,
    most_running: AtomicU32,
}

impl Handler for Model {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        match request.uri().path() {
            "/health" if control("sick").exists() => {
                body::answer(StatusCode::INTERNAL_SERVER_ERROR, "")
            }
            "/health" => body::answer(StatusCode::OK, ""),
            "/metrics" => match std::fs::read(control("metrics")) {
                Ok(page) => body::answer(StatusCode::OK, page),
                Err(_) => body::answer(StatusCode::NOT_FOUND, ""),
            },
            "/echo" => Response::new(body::boxed(request.into_body())),
            // Its predictions are the instances, and its status is the request's `x-status`.
            "/predict" => {
                let status = request.headers().get("x-status").map(|it| it.as_bytes().try_into());
                let asked = request.collect().await.unwrap().to_bytes();
                let answer =
                    String::from_utf8_lossy(&asked).replacen("instances", "predictions", 1);
                body::answer(status.map_or(StatusCode::OK, Result::unwrap), answer)
            }
            "/batch" => predict(request).await,
            "/stream" => stream(Some("first\n")),
            "/hang" => stream(None),
            "/say" => {
                println!("{}", request.uri().query().unwrap_or_default());
                body::answer(StatusCode::OK, "")
            }
            "/tokens" => tokens(request.uri().query().unwrap_or_default()),
            "/forge" => {
                let forged = Response::builder().status(503).header("berth-refused", "full");
                forged.body(body::boxed("forged".to_owned())).unwrap()
            }
            _ => {
                self.most_running.fetch_max(self.running.fetch_add(1, SeqCst) + 1, SeqCst);
                sleep(POLL).await;
                self.running.fetch_sub(1, SeqCst);
                body::answer(StatusCode::OK, self.describe(&request))
            }
        }
    }
}

impl Model {
    fn describe(&self, request: &Request<Incoming>) -> String {
        let headers =
            request.headers().iter().map(|(name, value)| (name.as_str(), value.to_str().ok()));
        serde_json::json!({
            "target": request.uri().to_string(),
            "headers": headers.collect::<BTreeMap<_, _>>(),
            "env": std::env::vars().collect::<BTreeMap<_, _>>(),
            "args": std::env::args().skip(1).collect::<Vec<_>>(),
            "folder": std::env::current_dir().ok(),
            "uid": nix::unistd::getuid().as_raw(),
            "mostRunning": self.most_running.load(SeqCst),
        })
        .to_string()
    }
}

async fn predict(request: Request<Incoming>) -> Response<Body> {
    let sent = request.collect().await.unwrap().to_bytes();
    let sent: serde_json::Value = serde_json::from_slice(&sent).unwrap();
    let instances = sent["instances"].as_array().unwrap();
    for instance in instances {
        if let Some(status) = instance["status"].as_u64() {
            return body::answer(StatusCode::from_u16(status as u16).unwrap(), "not this one");
        }
        if instance["die"] == true {
            std::process::exit(1);
        }
        if let Some(name) = instance["wait"].as_str().filter(|name| !control(name).exists()) {
            let who =
                format!("{} {}\n", std::env::var("BERTH_REPLICA").unwrap(), std::process::id());
            std::fs::write(control(&format!("{name}-by")), who).unwrap();
            while !control(name).exists() {
                sleep(POLL).await;
            }
        }
    }
    let echo =
        |of| serde_json::json!({"of": of, "among": instances.len(), "with": sent["parameters"]});
    let predictions: Vec<_> = instances.iter().map(echo).collect();
    body::answer(StatusCode::OK, format!("{:#}", serde_json::json!({ "predictions": predictions })))
}

fn stream(first: Option<&'static str>) -> Response<Body> {
    let (mut sender, answer) = Channel::<Bytes, BoxError>::new(1);
    tokio::spawn(async move {
        if let Some(first) = first {
            sender.send_data(first.into()).await?;
        }
        while !control("finish").exists() {
            sleep(POLL).await;
        }
        sender.send_data("last\n".into()).await
    });
    Response::new(body::boxed(answer))
}

/// Streams for a second. The note in `taken` outlives an answer that is lost on its way.
fn tokens(request: &str) -> Response<Body> {
    let (replica, pid) = (std::env::var("BERTH_REPLICA").unwrap(), std::process::id());
    let mut taken = File::options().append(true).open(control("taken")).unwrap();
    taken.write_all(format!("{request} {replica} {pid}\n").as_bytes()).unwrap();
    let (mut sender, answer) = Channel::<Bytes, BoxError>::new(1);
    tokio::spawn(async move {
        for token in 'a'..='j' {
            sender.send_data(token.to_string().into()).await.ok()?;
            sleep(Duration::from_millis(100)).await;
        }
        Some(())
    });
    Response::new(body::boxed(answer))
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!("test-model is loading");
    if control("hog").exists() {
        std::hint::black_box(vec![1u8; 1 << 30]);
    }
    std::thread::spawn(burn_as_told);
    while control("loading").exists() {
        sleep(POLL).await;
    }
    let host = std::env::var("LISTEN").unwrap_or("127.0.0.1".into());
    let address = format!("{host}:{}", std::env::var("PORT").unwrap());
    let listener = tokio::net::TcpListener::bind(address).await.unwrap();
    serve::serve(listener, None, Arc::new(Model::default()), Default::default()).await;
}
