//! Tokens and secrets.

use crate::harness::{Cluster, Dev, Sandbox, assert_has, until};

#[tokio::test]
async fn every_call_but_the_health_check_needs_a_token() {
    let dev = Dev::start("").await;
    dev.deploy("m", "").await;
    let mut stranger = dev.caller().await;
    stranger.token = "berth-guess".into();
    for path in [
        "/e/m/",
        "/e/unknown/",
        "/api/v1/status",
        "/api/v1/deployments/m",
        "/api/v1/deployments/m/logs",
    ] {
        assert_eq!(stranger.get(path).await.0, 401, "{path}");
    }
    for (method, path) in [("POST", "apply"), ("POST", "join-tokens"), ("DELETE", "deployments/m")]
    {
        let request = stranger.request(method, &format!("/api/v1/{path}"), Default::default());
        assert_eq!(stranger.send(request).await.status(), 401, "{path}");
    }
    assert_eq!(stranger.get("/healthz").await, (200, "ok\n".into()));
}

#[tokio::test]
async fn a_join_token_works_once_for_its_role_and_not_after_it_expires() {
    let cluster = Cluster::start(1, &[]).await;
    let expiring = cluster.run("token join --role agent --ttl 1s").await.ok();
    let issued = std::time::Instant::now();
    let join = async |dir: &str, token: &str| {
        cluster.run(&format!("agent --zone a --data-dir {dir} --join {token}")).await.failed()
    };
    let token = cluster.join_token("agent").await;
    let first =
        cluster.sandbox.start("first", &format!("agent --zone a --data-dir first --join {token}"));
    first.until_logged("joined the cluster").await;
    assert_has(&join("second", &token).await, "unknown, spent or expired");
    assert_has(&join("second", &cluster.join_token("gateway").await).await, "--role agent");
    assert_has(&join("second", &token[..200]).await, "cut short");
    crate::harness::until_true("it has expired", || issued.elapsed().as_secs() >= 1).await;
    assert_has(&join("second", &expiring).await, "unknown, spent or expired");
}

#[tokio::test]
async fn a_token_has_one_role_and_project_and_stops_when_revoked() {
    let mut cluster = Cluster::start(1, &["a"]).await;
    let mut gateway = cluster.add_gateway().await;
    cluster.deploy("public", "").await;
    let create =
        async |words| cluster.run(&format!("token create {words}")).await.ok().trim().to_owned();
    let deployer = create("ci --role deploy --project team").await;
    let (reader, caller) =
        (create("dash --role read").await, create("app --role infer --project team").await);
    let with = async |token: &str, words: &str| {
        let mut command = cluster.sandbox.command(words);
        command.env("BERTH_CONFIG", "s0/client.toml").env("BERTH_TOKEN", token);
        Sandbox::run(command).await
    };
    cluster.sandbox.write("m.yaml", &cluster.sandbox.spec("m", ""));
    assert_has(&with(&deployer, "apply -f m.yaml").await.failed(), "berth project trust team");
    cluster.run("project trust team").await.ok();
    with(&deployer, "apply -f m.yaml").await.ok();
    assert!(!with(&deployer, "status --json").await.ok().contains("public"));
    assert_has(&with(&reader, "status").await.ok(), "team/m");
    for (token, words) in [
        (&deployer, "delete public --project default"),
        (&deployer, "token create up --role admin"),
        (&deployer, "host drain a0"),
        (&reader, "delete public"),
        (&reader, "cluster audit"),
        (&caller, "status"),
    ] {
        assert_has(&with(token, words).await.failed(), "that needs the");
    }

    gateway.token = caller;
    gateway.describe("/e/m/").await;
    assert_eq!(gateway.get("/p/default/e/public/").await.0, 403);
    cluster.run("token revoke app").await.ok();
    until("it is refused", async || gateway.get("/e/m/").await.0, |status| *status == 401).await;
    assert!(!cluster.run("token list").await.ok().contains("app"));
    assert_has(&cluster.run("token revoke admin").await.failed(), "only admin token");
    let audit = cluster.run("cluster audit").await.ok();
    assert_has(&audit, "ci     apply team/m");
    assert_has(&audit, "admin  token revoke app");
}

#[tokio::test]
async fn a_secret_reaches_its_replicas_and_is_shown_nowhere() {
    let cluster = Cluster::start(1, &["a", "b"]).await;
    let spec = cluster.sandbox.spec("m", "  KEY: {secret: hub}");
    let spec = spec.replace("command: [", r#"command: [sh, -c, "echo using $KEY; exec $0", "#);
    assert_has(&cluster.try_apply(&spec, "").await.failed(), "there is no secret named hub");
    cluster.run_with_input("secret set hub", "hunter-one\n").await.ok();
    cluster.try_apply(&spec, "").await.ok();
    let caller = cluster.caller().await;
    assert_eq!(caller.describe("/e/m/").await["env"]["KEY"], "hunter-one");
    assert_has(&cluster.run("logs m").await.ok(), "using [secret]");
    for words in ["logs m", "status --json", "why m --json", "secret list", "cluster audit"] {
        assert!(!cluster.run(words).await.ok().contains("hunter"), "{words}");
    }
    let holds_it = |file| {
        std::fs::read(cluster.sandbox.path(file)).unwrap().windows(6).any(|it| it == b"hunter")
    };
    assert_eq!(
        ["s0/raft.redb", "a0/assignments", "a1/assignments"].map(holds_it),
        [false, true, false]
    );

    let generation = cluster.deployment("m").await.generation;
    cluster.run_with_input("secret set hub", "hunter-one").await.ok();
    assert_eq!(cluster.deployment("m").await.generation, generation);
    cluster.run_with_input("secret set hub", "hunter-two").await.ok();
    let value = async || caller.describe("/e/m/").await["env"]["KEY"].clone();
    until("the new value is in use", value, |value| value == "hunter-two").await;
    assert_has(&cluster.run("secret delete hub").await.failed(), "deployment m uses that secret");
}

#[tokio::test]
async fn a_replaced_admin_token_stays_in_the_client_file() {
    let mut cluster = Cluster::start(1, &[]).await;
    let (old, new) =
        (cluster.env("BERTH_TOKEN").await, cluster.run("token create new --role admin").await.ok());
    let path = cluster.sandbox.path("s0/client.toml");
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace(&old, new.trim()))
        .unwrap();
    cluster.run("token revoke admin").await.ok();
    cluster.add_scheduler().await;
    assert_eq!(cluster.env("BERTH_TOKEN").await, new.trim());
}
