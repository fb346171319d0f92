//! Replays of a trace, which need no cluster, and of a deployment's own history.

use berth_model::history::History;
use serde_json::Value;

use crate::harness::{Dev, Output, Sandbox, assert_has};

const SPEC: &str = "name: m\ncommand: [x]\nconcurrencyLimit: 16\nscaling: {max: 9}\n";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("spec.yaml", SPEC);
    let rows: String =
        (0..1800).map(|second| format!("{second},{}\n", 2 + second / 900 * 4)).collect();
    sandbox.write("load.csv", &format!("seconds,requests\n{rows}"));
    sandbox
}

async fn simulate(sandbox: &Sandbox, flags: &str) -> Output {
    let usual = "simulate scale -f spec.yaml --trace load.csv --service-time 4s --startup 120s";
    Sandbox::run(sandbox.command(&format!("{usual} {flags}"))).await
}

#[tokio::test]
async fn a_replay_compares_policies_and_writes_the_specs_timeline_and_chart() {
    let sandbox = sandbox();
    sandbox.write("out.csv", &"what an earlier run left\n".repeat(99));
    let table = simulate(&sandbox, "--timeline out.csv --plot out.svg").await.ok();
    for part in ["scored   20m, with 6000 requests", "16 slots / 4s", "utilization (the spec)"] {
        assert_has(&table, part);
    }
    let read = |name| std::fs::read_to_string(sandbox.path(name)).unwrap();
    assert!(read("out.csv").starts_with("seconds,desired\n0,1\n915,2\n1050,4\n"));
    assert_has(&read("out.svg"), "m: utilization");

    let report: Value = serde_json::from_str(&simulate(&sandbox, "--json").await.ok()).unwrap();
    let results = report["results"].as_array().unwrap();
    let policies: Vec<_> = results.iter().map(|it| &it["policy"]).collect();
    assert_eq!(policies, ["utilization", "concurrency", "adaptive", "fixed"]);
    assert_eq!(results[3]["peak"], 2);
    assert_eq!(results[3]["idlePercent"].as_f64().map(f64::round), Some(60.0));
}

#[tokio::test]
async fn a_replay_refuses_to_overwrite_its_inputs_or_to_guess() {
    let sandbox = sandbox();
    std::os::unix::fs::symlink("load.csv", sandbox.path("link")).unwrap();
    for (flags, expected) in [
        ("--timeline link", "link is also the file of --trace"),
        ("--plot ./spec.yaml", "is also the file of --file"),
        ("--timeline out --plot out", "is also the file of --timeline"),
        ("--plot no/such.svg", "cannot write no/such.svg"),
        ("--slots 17", "raise concurrencyLimit"),
        ("--late 0.01", "with its sign"),
        ("--name other", "with --name: m"),
    ] {
        assert_has(&simulate(&sandbox, flags).await.failed(), expected);
    }
    assert_eq!(std::fs::read_to_string(sandbox.path("spec.yaml")).unwrap(), SPEC);
    let on_backlog = "{max: 9, utilization: {metrics: {jobs: {target: 5, push: true}}}}";
    sandbox.write("spec.yaml", &SPEC.replace("{max: 9}", on_backlog));
    assert_has(&simulate(&sandbox, "").await.failed(), "metrics.jobs cannot be replayed");
    sandbox.write("spec.yaml", SPEC);
    sandbox.write("load.csv", "Load\n\ntime;count\n0;5\n60;lots\n");
    assert_has(&simulate(&sandbox, "").await.failed(), "load.csv:5: \"lots\" is not a count");
}

#[tokio::test]
async fn history_is_for_readers_of_the_project_and_a_new_deployment_has_too_little() {
    let dev = Dev::start("").await;
    dev.deploy("m", "concurrencyLimit: 3\nscaling: {max: 2}").await;
    let (status, body) = dev.caller().await.get("/api/v1/deployments/m/history").await;
    let history: History = serde_json::from_str(&body).unwrap();
    assert_eq!((status, history.limit(), history.scaling.max), (200, Some(3), 2));
    assert!(history.startup_seconds.is_some(), "{body}");

    assert_has(&dev.run("recommend absent").await.failed(), "absent");
    for (index, (grant, expected)) in [
        ("read --project default", "of history, and 30 are needed"),
        ("read --project other", "needs the read role"),
        ("infer", "needs the read role"),
    ]
    .into_iter()
    .enumerate()
    {
        let token = dev.run(&format!("token create t{index} --role {grant}")).await.ok();
        assert_has(
            &dev.run_as(token.trim(), "recommend m --project default").await.failed(),
            expected,
        );
    }
}
