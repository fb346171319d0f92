//! Batch jobs, through `berth batch`.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::Arc;

use berth_model::api::JobStatus;
use berth_model::state::JobState;
use berth_proxy::hop;
use berth_wire::disk::Record;
use berth_wire::identity::{Identity, supervisor_name};
use berth_wire::tls::{self, LiveCertificate};
use hyper_util::rt::TokioIo;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;

use crate::harness::{Berth, Cluster, Dev, assert_has, signal, until, until_true};

const ERRORS: &str = "prediction.errors_stats-00000-of-00001";

/// What a job's output folder holds, in the order of its files.
struct Written {
    results: Vec<Value>,
    errors: Vec<Value>,
}

impl Written {
    fn by(job: &JobStatus) -> Self {
        let folder = Path::new(job.output.strip_prefix("file://").unwrap());
        let names = fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        assert_eq!(names.remove(0), ERRORS);
        assert!(names.iter().all(|name| name.starts_with("prediction.results-0")), "{names:?}");
        let read = |name: &str| -> Vec<Value> {
            let text = fs::read_to_string(folder.join(name)).unwrap();
            text.lines().map(|line| line.parse().unwrap()).collect()
        };
        let results: Vec<_> = names.iter().flat_map(|name| read(name)).collect();
        let errors = read(ERRORS);
        assert_eq!((results.len() as u64, errors.len() as u64), (job.succeeded, job.failed));
        Self { results, errors }
    }

    fn numbers(&self) -> Vec<u64> {
        let number = |line: &Value| {
            assert_eq!(line["prediction"]["of"], line["instance"]);
            line["instance"]["n"].as_u64().unwrap()
        };
        self.results.iter().map(number).collect()
    }
}

/// `count` lines with their numbers. Each of `waits` holds its replica until it is let go.
fn write_input(berth: &Berth, count: u64, waits: &[(u64, &str)]) {
    let line = |n| match waits.iter().find(|(at, _)| *at == n) {
        Some((_, name)) => format!("{}\n", json!({"n": n, "wait": name})),
        None => format!("{}\n", json!({"n": n})),
    };
    berth.sandbox.write("data/in.jsonl", &(0..count).map(line).collect::<String>());
}

/// The test model as `m`, with no replica of its own for long.
async fn deploy(berth: &Berth, rest: &str) {
    fs::create_dir_all(berth.sandbox.path("m")).unwrap();
    fs::set_permissions(berth.sandbox.path("m"), PermissionsExt::from_mode(0o777)).unwrap();
    let scaling = "scaling: {min: 0, zero: {idle: 1s, minUptime: 0s}}";
    berth.deploy("m", &format!("  AIP_PREDICT_ROUTE: /batch\n{scaling}\n{rest}")).await;
}

async fn submit(berth: &Berth, flags: &str) -> String {
    let words = format!("batch submit m -i data/in.jsonl -o data/out --detach {flags}");
    berth.run(&words).await.ok().trim().into()
}

async fn run_job(berth: &Berth, flags: &str) -> JobStatus {
    let ran = berth.run(&format!("batch submit m --json {flags}")).await;
    let job: JobStatus = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
    assert_eq!(ran.succeeded, job.state == JobState::Succeeded);
    job
}

async fn until_job(berth: &Berth, name: &str, holds: impl Fn(&JobStatus) -> bool) -> JobStatus {
    let look = async || berth.status().await.jobs.into_iter().find(|it| it.name.as_str() == name);
    until("the job gets there", look, |job| job.as_ref().is_some_and(&holds)).await.unwrap()
}

async fn until_released(berth: &Berth) {
    berth.until_status("only `m` is left", |status| status.deployments.len() == 1).await;
}

/// The replica that has reached the line, and its server's pid.
async fn waiter(berth: &Berth, name: &str) -> (String, u32) {
    let read =
        || fs::read_to_string(berth.sandbox.path(&format!("m/{name}-by"))).unwrap_or_default();
    until_true("a replica waits", || read().ends_with('\n')).await;
    let text = read();
    let (replica, pid) = text.trim().split_once(' ').unwrap();
    (replica.into(), pid.parse().unwrap())
}

async fn cluster_with_data(schedulers: usize, agents: usize, access: &str) -> Cluster {
    let mut cluster = Cluster::start(schedulers, &[]).await;
    cluster.sandbox.write("data/in.jsonl", "1\n");
    let data = cluster.sandbox.path("data").display().to_string();
    for _ in 0..agents {
        cluster.add_agent(&format!("--zone a --allow-path {data}:{access}")).await;
    }
    cluster
}

#[tokio::test]
async fn every_line_is_predicted_once_though_a_server_the_leader_and_agents_die() {
    let mut cluster = cluster_with_data(3, 2, "rw").await;
    let data = cluster.sandbox.path("data");
    cluster.run(&format!("project root default {}", data.display())).await.ok();
    // One replica to a host.
    deploy(&cluster, "resources: {cpu: 5}").await;
    let waits = [(500, "server"), (2000, "leader"), (3500, "agent"), (5000, "frozen")];
    write_input(&cluster, 6000, &waits);
    let name = submit(&cluster, "--replicas 2 --batch-size 8").await;
    let deployment = cluster.until(&name, "both are ready", |it| it.ready == 2).await;
    let agent_of = |(replica, _): (String, u32)| {
        let replica = deployment.replicas.iter().find(|it| it.id.as_str() == replica).unwrap();
        replica.host.as_str()[1..].parse::<usize>().unwrap()
    };
    let let_go = |cluster: &Cluster, name: &str| cluster.sandbox.write(&format!("m/{name}"), "");

    signal(waiter(&cluster, "server").await.1, Signal::SIGKILL);
    let_go(&cluster, "server");

    waiter(&cluster, "leader").await;
    let leader = cluster.leader().await;
    cluster.schedulers[leader].kill();
    let_go(&cluster, "leader");

    let agent = agent_of(waiter(&cluster, "agent").await);
    cluster.agents[agent].kill();
    cluster.berth.sandbox.restart(&mut cluster.agents[agent]);
    let_go(&cluster, "agent");

    // It is given up on in the middle of a shard, and carries on once another has done that.
    let agent = agent_of(waiter(&cluster, "frozen").await);
    cluster.agents[agent].send(Signal::SIGSTOP);
    let_go(&cluster, "frozen");
    until_job(&cluster, &name, |job| job.succeeded == 6000).await;
    cluster.agents[agent].send(Signal::SIGCONT);

    let job = until_job(&cluster, &name, |job| job.ended.is_some()).await;
    assert_eq!((job.state, job.failed, &job.troubles[..]), (JobState::Succeeded, 0, &[][..]));
    until_released(&cluster).await;
    assert_eq!(Written::by(&job).numbers(), (0..6000).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_restored_cluster_does_again_what_was_finished_after_its_backup() {
    let mut cluster = cluster_with_data(1, 1, "rw").await;
    let data = cluster.sandbox.path("data");
    cluster.run(&format!("project root default {}", data.display())).await.ok();
    deploy(&cluster, "").await;
    write_input(&cluster, 800, &[(250, "backup"), (650, "restore")]);
    let name = submit(&cluster, "--batch-size 10").await;
    cluster.sandbox.write("passphrase", "a long passphrase");
    until_job(&cluster, &name, |job| job.succeeded >= 200).await;
    cluster.run("cluster backup backup --passphrase-file passphrase").await.ok();
    cluster.sandbox.write("m/backup", "");
    until_job(&cluster, &name, |job| job.succeeded >= 600).await;

    cluster.schedulers[0].kill();
    fs::remove_dir_all(cluster.sandbox.path("s0")).unwrap();
    let restore = "cluster restore backup --data-dir s0 --name s0 --passphrase-file passphrase";
    cluster.run(restore).await.ok();
    cluster.berth.sandbox.restart(&mut cluster.schedulers[0]);
    cluster.sandbox.write("m/restore", "");
    cluster.until(&name, "its replica is heard of", |it| it.ready == 1).await;
    cluster.run("cluster resume").await.ok();

    let job = until_job(&cluster, &name, |job| job.ended.is_some()).await;
    assert_eq!(Written::by(&job).numbers(), (0..800).collect::<Vec<_>>());
    until_released(&cluster).await;
}

#[tokio::test]
async fn a_bad_line_fails_alone_even_if_it_kills_the_server() {
    let dev = Dev::start("--cpus 8").await;
    deploy(&dev, "").await;
    let mut lines: Vec<_> = (0..300).map(|n| json!({"n": n}).to_string()).collect();
    lines[10] = "{\"n\": 10".into();
    lines[20] = json!({"status": 400}).to_string();
    lines[130] = json!({"status": 500}).to_string();
    lines[140] = json!({"die": true}).to_string();
    lines[290] = json!({"die": true}).to_string();
    dev.sandbox.write("data/in.jsonl", &format!("\u{feff}{}", lines.join("\r\n")));

    let job = run_job(&dev, "-i data/*.jsonl -o data/out --parameters {\"top\":3}").await;
    assert_eq!((job.state, job.total), (JobState::Succeeded, Some(300)));
    let (written, bad) = (Written::by(&job), [10, 20, 130, 140, 290]);
    assert_eq!(written.numbers(), (0..300).filter(|n| !bad.contains(n)).collect::<Vec<_>>());
    assert_eq!(written.results[0]["prediction"]["with"].to_string(), "{\"top\":3}");
    let causes = ["not JSON", "400 Bad Request: not this one", "500", "3 times", "3 times"];
    for ((error, cause), index) in written.errors.iter().zip(causes).zip(bad) {
        assert_has(error["error"]["message"].as_str().unwrap(), cause);
        assert_has(error["source"].as_str().unwrap(), &format!("in.jsonl:{}", index + 1));
    }
    assert_eq!(written.errors[0]["instance"], lines[10]);
    assert_has(
        &dev.run(&format!("batch status {}", job.name)).await.ok(),
        "in.jsonl:21: the model",
    );
}

#[tokio::test]
async fn rows_of_csv_are_sent_in_batches_without_their_key() {
    let dev = Dev::start("--cpus 8").await;
    deploy(&dev, "").await;
    dev.sandbox.write("data/a.csv", "id,x,note\n\"a\",1.5,\"two\nlines\"\n\"b\",2,\n");
    dev.sandbox.write("data/b.csv", "id,x,note\r\n\"c\",3,plain\r\n");
    let job = run_job(&dev, "-i data/a.csv data/b.csv -o out --key-field id --batch-size 2").await;
    let line = |key, of, among| json!({"key": key, "prediction": {"of": of, "among": among, "with": null}});
    let expected = [
        line("a", json!([1.5, "two\nlines"]), 2),
        line("b", json!([2, null]), 2),
        line("c", json!([3, "plain"]), 1),
    ];
    assert_eq!(Written::by(&job).results, expected);
    assert_has(&job.output, "/out/prediction-m-2");
    assert_has(&dev.run("batch list").await.ok(), "succeeded  3/3");
}

#[tokio::test]
async fn a_cancelled_job_keeps_what_it_had_finished_and_holds_nothing() {
    let dev = Dev::start("--cpus 8").await;
    deploy(&dev, "").await;
    write_input(&dev, 800, &[(450, "never")]);
    let name = submit(&dev, "--batch-size 10").await;
    waiter(&dev, "never").await;
    let running = until_job(&dev, &name, |job| job.succeeded >= 400).await;
    assert_eq!((running.state, running.total), (JobState::Running, Some(800)));
    assert_has(&dev.run(&format!("batch delete {name}")).await.failed(), "cancel it first");

    assert_has(&dev.run(&format!("batch cancel {name}")).await.ok(), "cancelled");
    let numbers = Written::by(&until_job(&dev, &name, |_| true).await).numbers();
    assert!(numbers.is_sorted_by(|a, b| a < b) && numbers[399] == 399 && !numbers.contains(&450));
    dev.sandbox.write("m/never", "");
    until_released(&dev).await;
    assert_has(&dev.run(&format!("batch cancel {name}")).await.failed(), "already ended");
    dev.run(&format!("batch delete {name}")).await.ok();
    assert_has(&dev.run(&format!("batch status {name}")).await.failed(), "does not exist");
}

#[tokio::test]
async fn a_job_that_cannot_be_done_says_why() {
    let dev = Dev::start("--cpus 8").await;
    deploy(&dev, "").await;
    write_input(&dev, 1, &[]);
    for (flags, cause) in [
        ("-i gs://b/a -o out", "gcsSource.uris[0]: gs://b/a is not under"),
        ("-i data/in.jsonl -o bq://d", "outputUriPrefix: start the address"),
        ("-i data/in.jsonl -o out --batch-size 10001", "batchSize: can be 10000"),
        ("-i data/in.jsonl -o out --replicas 1001", "startingReplicaCount: must be"),
        ("-i data/in.jsonl -o out --machine-type none", "machineSpec.machineType"),
        ("-i data/none.jsonl -o out", "does not exist"),
        ("-i data/*.txt -o out", "matches no file"),
        ("-i data -o out", "add /*"),
        ("-i data/in.jsonl -o out --key-field id", "every instance failed"),
    ] {
        assert_has(&dev.run(&format!("batch submit m {flags}")).await.failed(), cause);
    }

    let caller = dev.caller().await;
    for (job, field) in [
        (json!({"inputConfig": {"bigquerySource": {"inputUri": "bq://a"}}}), "bigquerySource"),
        (json!({"inputConfig": {"instancesFormat": "tf-record"}}), "instancesFormat"),
        (json!({"generateExplanation": true}), "generateExplanation"),
    ] {
        let (parent, mut job) = ("projects/default/locations/l", job);
        (job["displayName"], job["model"]) = (json!("j"), json!(format!("{parent}/models/m")));
        let (path, body) = (format!("/v1/{parent}/batchPredictionJobs"), job.to_string());
        let answer =
            caller.send(caller.request("POST", &path, berth_proxy::body::boxed(body))).await;
        assert_eq!(answer.status(), 400);
        assert_has(&crate::harness::Caller::text(answer.into_body()).await, field);
    }

    dev.run("quota set default --cpus 3").await.ok();
    let words = "batch submit m -i data/in.jsonl -o out --machine-type n1-standard-2 --replicas 2";
    assert_has(&dev.run(words).await.failed(), "quota of 3 CPUs");
    until_released(&dev).await;
}

#[tokio::test]
async fn files_stay_under_what_both_the_admin_and_the_host_allow() {
    let mut cluster = cluster_with_data(1, 1, "ro").await;
    let at = |name: &str| cluster.berth.sandbox.path(name);
    deploy(&cluster, "").await;
    for name in ["data/team/in.jsonl", "data/other/in.jsonl", "hidden/in.jsonl"] {
        cluster.sandbox.write(name, "{\"n\": 0}\n");
    }
    symlink(at("data/other"), at("data/team/other")).unwrap();
    symlink(at("hidden/in.jsonl"), at("data/team/hidden.jsonl")).unwrap();
    // As root, to tell the folder's owner from the agent's user.
    let _ = std::os::unix::fs::chown(at("data/team"), Some(1234), None);
    let owner = at("data/team").metadata().unwrap().uid();
    let refusal = async |berth: &Berth, input: &str, output: &str| {
        berth.run(&format!("batch submit m -i data/{input} -o data/{output}")).await.failed()
    };
    assert_has(&refusal(&cluster, "team/in.jsonl", "team").await, "berth project root");
    cluster.run(&format!("project root default {}", at("data/team").display())).await.ok();
    assert_has(&refusal(&cluster, "team/in.jsonl", "other").await, "outputUriPrefix");
    assert_has(&refusal(&cluster, "team/in.jsonl", "team").await, "only for reading");

    cluster.agents[0].kill();
    let flag = format!("--allow-path {}:rw", at("data").display());
    cluster.berth.sandbox.restart_with(&mut cluster.agents[0], &flag);
    let (link, outside) = ("outside the storage root", "outside the folders that this host allows");
    assert_has(&refusal(&cluster, "team/other/in.jsonl", "team").await, link);
    assert_has(&refusal(&cluster, "team/in.jsonl", "team/other/new").await, link);
    assert_has(&refusal(&cluster, "team/*.jsonl", "team").await, outside);
    assert_eq!(at("data/other").read_dir().unwrap().count(), 1);

    let job = run_job(&cluster, "-i data/team/in.jsonl -o data/team/new").await;
    assert_eq!(Written::by(&job).numbers(), [0]);
    let errors = Path::new(&job.output["file://".len()..]).join(ERRORS);
    for made in errors.ancestors().take(3).map(|path| path.metadata().unwrap()) {
        assert_eq!((made.uid(), made.mode() & 0o644), (owner, 0o644));
    }
}

#[tokio::test]
async fn a_replica_takes_requests_from_its_own_agent_and_no_other() {
    let cluster = Cluster::start(1, &["a", "a"]).await;
    let replica = cluster.deploy("m", "").await.replicas.remove(0);
    let identity = |host: &str| Identity::load(&cluster.sandbox.path(host)).unwrap().unwrap();
    let call_as = async |host| -> anyhow::Result<_> {
        let own = Some(LiveCertificate::new(identity(host).credential())?);
        let tls =
            TlsConnector::from(Arc::new(tls::client(identity(host).ca(), own, &[hop::ALPN])?));
        let stream = tokio::net::TcpStream::connect(replica.address.as_ref().unwrap()).await?;
        let name = supervisor_name(identity(replica.host.as_str()).id());
        let stream = TokioIo::new(tls.connect(name.try_into()?, stream).await?);
        let (mut sender, connection) = hop::client().handshake(stream).await?;
        tokio::spawn(connection);
        let request = http::Request::get(hop::ORIGIN).header(hop::REPLICA, replica.id.as_str());
        Ok(sender.send_request(request.body(String::new())?).await?.status().as_u16())
    };
    for host in ["a0", "a1"] {
        assert_eq!(call_as(host).await.ok(), (replica.host.as_str() == host).then_some(200));
    }
}
