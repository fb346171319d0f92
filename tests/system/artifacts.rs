//! Model files and batch jobs, with a real S3-compatible server, MinIO.

use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

use crate::harness::{Cluster, Output, Sandbox, assert_has, until};

const MINIO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/system/minio/bin/minio");
const USER: &str = "tester";
const PASSWORD: &str = "pass/word+1";
/// More than one ranged read.
const WEIGHTS_BYTES: usize = 40 << 20;

/// Has `s3://models/m/`, a copy of the sandbox's folder `m`.
struct Store {
    /// A relay in front of the server, which counts what it sends.
    address: SocketAddr,
    sent: Arc<AtomicUsize>,
    _server: Child,
}

impl Store {
    async fn start(sandbox: &Sandbox) -> Self {
        let direct = format!("{}:9000", sandbox.ip_of("store"));
        let server = Command::new(MINIO)
            .args(["server", "--quiet", "--address", &direct])
            .arg(sandbox.path("store"))
            .env("HOME", sandbox.path(""))
            .envs([("MINIO_ROOT_USER", USER), ("MINIO_ROOT_PASSWORD", PASSWORD)])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("tests/system/run installs MinIO");
        let put = async |key: &str, options: &[&str]| curl(sandbox, &direct, key, options).await;
        until("the bucket is made", async || put("", &["-X", "PUT"]).await, |it| it.succeeded)
            .await;
        sandbox.write("m/tokenizer/vocab.json", "{}");
        let weights: Vec<_> = (0..WEIGHTS_BYTES as u64 / 8).flat_map(u64::to_le_bytes).collect();
        std::fs::write(sandbox.path("m/weights"), weights).unwrap();
        for file in ["m/weights", "m/tokenizer/vocab.json"] {
            put(&format!("/{file}"), &["--upload-file", file]).await.ok();
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, sent) = (listener.local_addr().unwrap(), Arc::<AtomicUsize>::default());
        let counter = sent.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, direct.clone(), counter.clone()));
            }
        });
        Self { address, sent, _server: server }
    }

    fn artifact(&self, key: &str) -> String {
        format!(
            "artifacts:\n  MODEL:\n    from: s3://models/{key}\n    endpoint: http://{}\n    \
             credentials: {{secret: s3}}\n",
            self.address
        )
    }
}

async fn curl(sandbox: &Sandbox, server: &str, key: &str, options: &[&str]) -> Output {
    let mut curl = std::process::Command::new("curl");
    curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"])
        .args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
        .args(["--user", &format!("{USER}:{PASSWORD}")])
        .args(options)
        .arg(format!("http://{server}/models{key}"))
        .current_dir(sandbox.path(""));
    Sandbox::run(curl).await
}

async fn relay(
    mut client: TcpStream,
    server: String,
    sent: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    let ((mut requests, mut to_client), (mut answers, mut to_server)) =
        (client.split(), server.split());
    let answering = async {
        let mut buffer = vec![0; 1 << 16];
        while let read @ 1.. = answers.read(&mut buffer).await? {
            sent.fetch_add(read, Ordering::SeqCst);
            to_client.write_all(&buffer[..read]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = tokio::io::copy(&mut requests, &mut to_server) => ended.map(drop),
        ended = answering => ended,
    }
}

async fn cluster_with_store(agent_flags: &str) -> (Cluster, Store) {
    let mut cluster = Cluster::start(1, &[]).await;
    let store = Store::start(&cluster.sandbox).await;
    let flags = format!("--zone a --engine none --allow-http {} {agent_flags}", store.address);
    cluster.add_agent(&flags).await;
    let keys = format!("AWS_ACCESS_KEY_ID={USER}\nAWS_SECRET_ACCESS_KEY={PASSWORD}\n");
    cluster.run_with_input("secret set s3", &keys).await.ok();
    (cluster, store)
}

#[tokio::test]
async fn replicas_share_one_fetch_and_outlast_the_store() {
    let (mut cluster, store) = cluster_with_store("").await;
    let root = cluster.sandbox.path("");
    // The server starts only if its own user can read the right files, and cannot list the cache.
    let script = format!(
        "cd {}; diff -r m $(MODEL) && ! ls $MODEL/../../.. && exec ./test-model",
        root.display()
    );
    let model = format!(
        "name: a\ncommand: [sh, -c, {script:?}]\nenv: {{CONTROL: /nowhere}}\n{}",
        store.artifact("m")
    );
    cluster.try_apply(&format!("{model}scaling: {{min: 2}}"), "").await.ok();
    assert_eq!(cluster.deployment("a").await.ready, 2);
    let sent = store.sent.load(Ordering::SeqCst);
    assert!((WEIGHTS_BYTES..WEIGHTS_BYTES + (1 << 20)).contains(&sent), "{sent}");
    let seen = cluster.caller().await.describe("/e/a/").await;
    assert!(seen["uid"] != 0 && !seen.to_string().contains(PASSWORD), "{seen}");

    drop(store);
    cluster.agents[0].kill();
    cluster.berth.sandbox.restart(&mut cluster.agents[0]);
    cluster.try_apply(&format!("{model}scaling: {{min: 3}}"), "").await.ok();
    cluster.until("a", "a third is ready", |it| it.ready == 3).await;
    assert_has(&cluster.agents[0].log(), "using the last copy of s3://models/m");
}

#[tokio::test]
async fn a_fetch_that_cannot_succeed_fails_the_deploy_and_holds_nothing() {
    let (cluster, store) = cluster_with_store("--cache-size 30Mi").await;
    // Each takes the whole host, so the last fits only if the others hold none of it.
    let rest = |key| format!("{}resources: {{cpu: 7}}", store.artifact(key));
    for (name, key, cause) in [
        ("missing", "none", "cannot fetch s3://models/none: there is no file at this address"),
        ("large", "m/", "more than the whole cache (30Mi): raise --cache-size"),
    ] {
        assert_has(
            &cluster.try_apply(&cluster.sandbox.spec(name, &rest(key)), "").await.failed(),
            cause,
        );
    }
    let entries = cluster.sandbox.path("a0/cache/artifacts/entries");
    assert_eq!(entries.read_dir().unwrap().count(), 0);
    cluster.deploy("small", &rest("m/tokenizer/vocab.json")).await;

    cluster.run_with_input("secret set s3", &format!("{USER}:wrong")).await.ok();
    let spec = cluster.sandbox.spec(
        "refused",
        &format!("{}resources: {{cpu: 0.1}}", store.artifact("m/tokenizer/vocab.json")),
    );
    assert_has(&cluster.try_apply(&spec, "").await.failed(), "access is refused");
}

#[tokio::test]
async fn a_batch_job_reads_and_writes_a_bucket_with_its_projects_key() {
    let (cluster, store) = cluster_with_store("").await;
    let server = store.address.to_string();
    let s3 =
        async |key: &str, options: &[&str]| curl(&cluster.sandbox, &server, key, options).await;
    // Its line of output takes more than one part of an upload.
    let large = serde_json::json!("x".repeat(5 << 20));
    for (name, lines) in [("a.jsonl", format!("1\n{large}\n")), ("deep/b.jsonl", "bad\n2".into())] {
        cluster.sandbox.write("upload", &lines);
        s3(&format!("/jobs/in/{name}"), &["--upload-file", "upload"]).await.ok();
    }
    cluster.deploy("m", "  AIP_PREDICT_ROUTE: /batch").await;
    cluster.run("project root default s3://models/jobs").await.ok();
    let lend = format!("project bucket default s3://models --endpoint http://{server}");
    let submit = "batch submit m -i s3://models/jobs/in/**.jsonl -o s3://models/jobs/out --json";
    cluster.run_with_input(&lend, &format!("{USER}:wrong")).await.ok();
    assert_has(&cluster.run(submit).await.stdout, "access is refused");

    cluster.run_with_input(&lend, &format!("{USER}:{PASSWORD}")).await.ok();
    let job: serde_json::Value = cluster.run(submit).await.ok().parse().unwrap();
    let folder = job["output"].as_str().unwrap().strip_prefix("s3://models").unwrap();
    let read = async |name: &str| s3(&format!("{folder}/prediction.{name}"), &[]).await.ok();
    let results = read("results-00000-of-00001").await;
    let results = results.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
    assert!(results.map(|line| line["prediction"]["of"].clone()).eq([1.into(), large, 2.into()]));
    assert_has(&read("errors_stats-00000-of-00001").await, "s3://models/jobs/in/deep/b.jsonl:1");
    let listing = s3("?list-type=2&prefix=jobs%2Fout", &[]).await.ok();
    assert_eq!(listing.matches("<Key>").count(), 2, "{listing}");
}
