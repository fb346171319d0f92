//! Scaling on custom metrics, and what scaling asks of a running supervisor.

use std::time::Duration;

use berth_model::api::DeploymentStatus;
use berth_proxy::body;
use nix::sys::signal::Signal;

use crate::harness::{Berth, Caller, Cluster, Dev, Traffic, assert_has, signal, until, until_true};
use crate::metric_sources::{Answer, ServiceAccount, Source};

const SMALL: &str = "resources: {cpu: 0.1, memory: 32Mi}";
const AT_ZERO: &str = "min: 0, zero: {idle: 1s, minUptime: 1s},";

/// The metric is `q`, of which a replica carries 10.
fn spec(bounds: &str, source: &str) -> String {
    let rule = format!("interval: 1s, window: 2s, metrics: {{q: {{target: 10, {source}}}}}");
    format!("{SMALL}\nscaling: {{{bounds} max: 3, utilization: {{{rule}}}}}")
}

fn prometheus(source: &Source, more: &str) -> String {
    let url = format!("http://{}/prom/", source.address);
    format!("staleAfter: 3s, prometheus: {{url: '{url}', query: 'a{{b=\"&\"}} + 1', {more}}}")
}

fn pids(deployment: &DeploymentStatus) -> Vec<Option<u32>> {
    deployment.replicas.iter().map(|replica| replica.pid).collect()
}

pub async fn until_why(berth: &Berth, name: &str, part: &str) -> String {
    let why = async || berth.run(&format!("why {name}")).await.ok();
    until(&format!("why says {part:?}"), why, |text| text.contains(part)).await
}

/// Waits until the window has had time to empty, and finds that nothing has shrunk.
async fn assert_held_at(berth: &Berth, count: u32, cause: &str) -> String {
    until_why(berth, "m", "metric q is unknown, so nothing shrinks").await;
    let why = until_why(berth, "m", cause).await;
    let age = |it: &DeploymentStatus| it.replicas[0].age_seconds;
    let since = age(&berth.deployment("m").await);
    let held = berth.until("m", "a window has passed", |it| age(it) > since + 3).await;
    assert_eq!(held.desired, count, "{held:#?}");
    why
}

async fn put(caller: &Caller, path: &str, value: &str) -> (u16, String) {
    let path = format!("/api/v1/deployments/{path}");
    let answer = caller.send(caller.request("PUT", &path, body::boxed(value.to_owned()))).await;
    (answer.status().as_u16(), Caller::text(answer.into_body()).await)
}

#[tokio::test]
async fn a_servers_own_series_scale_it_with_no_slot_and_no_restart() {
    let dev = Dev::start("--cpus 8").await;
    let page = |waiting| format!("run{{e=\"0\"}} 1\nrun{{e=\"1\"}} 2\nwait {waiting}\nwaited 99\n");
    let limited = |spec: String| format!("concurrencyLimit: 1\n{spec}");
    let first = pids(&dev.deploy("m", &limited(SMALL.into())).await)[0];
    let _only_slot = dev.caller().await.open_stream("m").await;

    dev.deploy("m", &limited(spec("", "staleAfter: 3s, replica: {series: [run, wait]}"))).await;
    until_why(&dev, "m", "GET /metrics: it answered 404 Not Found").await;
    dev.sandbox.write("m/metrics", &page("9"));
    until_why(&dev, "m", "q 36 summed over ready replicas / target 10").await;

    dev.sandbox.write("m/metrics", &page("NaN"));
    assert_held_at(&dev, 3, "GET /metrics: wait: NaN is not a number").await;
    assert!(pids(&dev.deployment("m").await).contains(&first));
    dev.sandbox.write("m/metrics", &page("0"));
    dev.until("m", "it has shrunk", |it| it.desired == 1).await;
}

#[tokio::test]
async fn a_silent_server_blocks_shrinking_and_the_others_are_still_read() {
    let dev = Dev::start("--cpus 8").await;
    let probes = "probes: {ready: {tcp: true, interval: 1m}}";
    dev.sandbox.write("m/metrics", "wait 1");
    let spec = spec("min: 2,", "staleAfter: 3s, replica: {series: wait}");
    let silent = pids(&dev.deploy("m", &format!("{probes}\n{spec}")).await)[0].unwrap();
    until_why(&dev, "m", "q 2 summed").await;
    signal(silent, Signal::SIGSTOP);
    until_why(&dev, "m", "GET /metrics: no answer within 5s").await;
    dev.sandbox.write("m/metrics", "wait 25");
    dev.until("m", "the other has made it grow", |it| it.ready == 3).await;
    dev.sandbox.write("m/metrics", "wait 0");
    assert_held_at(&dev, 3, "no answer within 5s").await;
    signal(silent, Signal::SIGCONT);
    dev.until("m", "it has shrunk", |it| it.desired == 2).await;
}

#[tokio::test]
async fn the_implied_limit_follows_the_policy_and_needs_no_agent() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let callers = [cluster.caller().await, cluster.add_gateway().await];
    let told = async || callers[0].describe("/e/m/").await["env"]["MAX_CONCURRENT_TASKS"].clone();
    let most_running = async || callers[0].describe("/e/m/").await["mostRunning"].as_u64();
    let start_traffic = async || {
        [
            Traffic::start(&callers[0], "/e/m/", 3).await,
            Traffic::start(&callers[1], "/e/m/", 3).await,
        ]
    };
    let limited = "scaling: {max: 1, concurrency: {}}";
    let first = pids(&cluster.deploy("m", limited).await);
    let traffic = start_traffic().await;
    assert_eq!((told().await, most_running().await), ("1".into(), Some(1)));

    cluster.deploy("m", "").await;
    until("more run than two gateways' limits", most_running, |most| *most > Some(2)).await;
    for traffic in traffic {
        traffic.assert_no_failure().await;
    }
    assert_eq!(pids(&cluster.deployment("m").await), first);

    let restarted = async |cluster: &Cluster| {
        let before = pids(&cluster.deployment("m").await);
        signal(before[0].unwrap(), Signal::SIGKILL);
        cluster.until("m", "it is back", |it| it.ready == 1 && pids(it) != before).await;
        told().await
    };
    assert!(restarted(&cluster).await.is_null());
    cluster.deploy("m", limited).await;
    until("the server is told again", async || restarted(&cluster).await, |it| it == "1").await;

    let last = pids(&cluster.deployment("m").await)[0].unwrap();
    cluster.agents[0].kill();
    signal(last, Signal::SIGKILL);
    until_true("the server has gone", || !crate::harness::is_running(last)).await;
    until("it serves again", async || callers[0].get("/e/m/").await.0, |it| *it == 200).await;
    let _traffic = start_traffic().await;
    assert_eq!((told().await, most_running().await), ("1".into(), Some(1)));
}

#[tokio::test]
async fn a_prometheus_query_scales_and_a_failing_one_blocks_shrinking() {
    let (dev, source) = (Dev::start("--cpus 8").await, Source::start(Answer::Instant(25)).await);
    dev.run_with_input("secret set prom", "first-token").await.ok();
    dev.deploy("m", &spec("", &prometheus(&source, "credentials: {secret: prom}"))).await;
    dev.until("m", "it has grown", |it| it.reason.contains("q 25 / target 10 -> 3")).await;
    let call = source.calls().remove(0);
    assert_eq!(
        [&call.path, &call.query["query"], &call.authorization],
        ["/prom/api/v1/query", "a{b=\"&\"} + 1", "Bearer first-token"]
    );

    source.answer(Answer::Other(401, "first-token is \u{1b}[31m wrong".into()));
    let why = assert_held_at(&dev, 3, "answered 401 Unauthorized; check the credentials").await;
    assert!(!why.contains("first-token") && !why.contains('\u{1b}'), "{why}");
    let before = pids(&dev.until("m", "all are ready", |it| it.ready == 3).await);
    dev.run_with_input("secret set prom", "me:pw").await.ok();
    let is_used = || source.calls().iter().any(|it| it.authorization == "Basic bWU6cHc=");
    until_true("the new secret is used", is_used).await;
    assert_eq!(pids(&dev.deployment("m").await), before);

    source.answer(Answer::Other(302, String::new()));
    until_why(&dev, "m", "answered 302 Found").await;
    assert!(source.calls().iter().all(|it| it.path != "/moved"));
    source.answer(Answer::Other(200, " ".repeat(2 << 20)));
    until_why(&dev, "m", "over the limit of 1 MiB").await;
    source.answer(Answer::Instant(0));
    dev.until("m", "it has shrunk", |it| it.desired == 1).await;
}

#[tokio::test]
async fn polling_follows_the_deployments_and_a_silent_source_holds_up_no_other() {
    let dev = Dev::start("--cpus 8").await;
    let (silent, source) =
        (Source::start(Answer::Silence).await, Source::start(Answer::Instant(1)).await);
    dev.deploy("stuck", &spec("", &prometheus(&silent, ""))).await;
    for name in ["gone", "m"] {
        let source = prometheus(&source, "").replace("/prom/", &format!("/{name}/"));
        dev.deploy(name, &spec("", &source)).await;
    }
    let calls = |name| source.calls().iter().filter(|it| it.path.starts_with(name)).count();
    let more_calls = async |more| {
        let goal = calls("/m/") + more;
        until_true("it is polled", || calls("/m/") >= goal).await;
    };
    more_calls(1).await;
    dev.run("delete gone").await.ok();
    more_calls(2).await;
    let last = calls("/gone/");
    more_calls(3).await;
    assert!(last > 0 && calls("/gone/") == last);
    until_why(&dev, "stuck", &format!("{} is not answering", silent.address)).await;
    assert!(silent.calls().len() < calls("/m/"));
}

#[tokio::test]
async fn a_pubsub_backlog_wakes_from_zero_and_an_old_point_is_unknown() {
    let (dev, account) = (Dev::start("--cpus 8").await, ServiceAccount::new());
    let source = Source::start(Answer::Backlog(0, Duration::ZERO)).await;
    dev.run_with_input("secret set gcp", &account.json_key()).await.ok();
    let pubsub = format!(
        "staleAfter: 4s, pubsub: {{project: p, subscription: jobs, credentials: {{secret: gcp}}, \
         endpoint: 'http://{}'}}",
        source.address
    );
    dev.deploy("m", &spec(AT_ZERO, &pubsub)).await;
    dev.until("m", "it is at zero", |it| it.desired == 0 && it.replicas.is_empty()).await;
    source.answer(Answer::Backlog(15, Duration::ZERO));
    dev.until("m", "the backlog has woken it", |it| it.ready == 2).await;

    let call = source.calls().remove(0);
    assert_eq!(call.path, "/v3/projects/p/timeSeries");
    for part in ["subscription/num_undelivered_messages\"", "project_id=\"p\"", "_id=\"jobs\""] {
        assert_has(&call.query["filter"], part);
    }
    assert!(call.query["interval.startTime"] < call.query["interval.endTime"]);
    let claims = account.claims(&call.authorization);
    assert_eq!(claims["iss"], ServiceAccount::EMAIL);
    assert_eq!(claims["aud"], "https://monitoring.googleapis.com/");

    source.answer(Answer::Backlog(0, Duration::from_secs(120)));
    assert_held_at(&dev, 2, "old, and staleAfter is 4s").await;
}

#[tokio::test]
async fn a_value_pushed_to_a_follower_reaches_every_scheduler_and_outlasts_the_leader() {
    let mut cluster = Cluster::start(3, &["a"]).await;
    cluster.deploy("m", &spec("", "push: true, staleAfter: 1h")).await;
    until_why(&cluster, "m", "no value has arrived").await;
    let leader = cluster.leader().await;
    let (taker, other) = ((leader + 1) % 3, (leader + 2) % 3);
    let taker = cluster.caller_at(&cluster.scheduler_address(taker)).await;
    let push = async || put(&taker, "m/metrics/q", "25\n").await;
    until("it is taken", push, |(status, _)| *status == 200).await;
    cluster.until("m", "it has grown", |it| it.ready == 3).await;

    let Cluster { schedulers, berth, .. } = &mut cluster;
    berth.sandbox.restart(&mut schedulers[other]);
    let restarted = cluster.caller_at(&cluster.scheduler_address(other)).await;
    until("it listens", async || restarted.connect().await.is_ok(), |it| *it).await;
    let view = async || restarted.get("/api/v1/deployments/m").await.1;
    until("a restarted scheduler has it too", view, |it| it.contains("q 25 / target 10")).await;

    cluster.schedulers[leader].kill();
    let push = async || cluster.run("metric push m q 12.5").await;
    until("another is taken", push, |it| it.succeeded).await;
    cluster.until("m", "it has shrunk", |it| it.desired == 2).await;
}

#[tokio::test]
async fn a_pushed_value_goes_stale_and_a_wrong_push_is_refused() {
    let dev = Dev::start("--cpus 8").await;
    dev.deploy("m", &spec("", "push: true, staleAfter: 4s")).await;
    dev.deploy("scraped", &spec("", "replica: {series: a}")).await;
    let pushed = async || {
        dev.run("metric push m q 20").await.ok();
        dev.deployment("m").await.desired
    };
    until("it has grown", pushed, |desired| *desired == 2).await;
    assert_held_at(&dev, 2, "old, and staleAfter is 4s").await;

    for (words, cause) in [
        ("nope q 1", "nope"),
        ("m nope 1", "has no metric nope"),
        ("scraped q 1", "only one with `push: true`"),
        ("m q -1", "-1.0 is not a number from 0"),
        ("m q inf", "inf is not a number from 0"),
        ("m q 1,5", "write a number"),
    ] {
        assert_has(&dev.run(&format!("metric push {words}")).await.failed(), cause);
    }
    let mut caller = dev.caller().await;
    for value in ["-1", "1e13", "1e999", "NaN", "\"5\"", "{\"value\": 5}", ""] {
        let (status, text) = put(&caller, "m/metrics/q", value).await;
        assert!(status == 400 && text.contains("number"), "{value}: {status} {text}");
    }
    caller.token = dev.run("token create reader --role read").await.ok().trim().into();
    assert_eq!(put(&caller, "m/metrics/q", "1").await.0, 403);
    until_why(&dev, "m", "old, and staleAfter is 4s").await;
}

#[tokio::test]
async fn a_scheduler_calls_a_server_without_tls_only_if_its_operator_allows() {
    let (mut cluster, source) =
        (Cluster::start(1, &["a"]).await, Source::start(Answer::Instant(15)).await);
    let (spec, flag) =
        (spec("", &prometheus(&source, "")), format!("--allow-http {}", source.address));
    assert_has(&cluster.try_apply(&cluster.sandbox.spec("m", &spec), "").await.failed(), &flag);
    assert!(source.calls().is_empty());

    let Cluster { schedulers, berth, .. } = &mut cluster;
    berth.sandbox.restart_with(&mut schedulers[0], &flag);
    cluster.leader().await;
    cluster.deploy("m", &spec).await;
    cluster.until("m", "it has grown", |it| it.desired == 2).await;
}
