//! What admins set for a project.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_model::ids::Name;
use berth_model::project::BucketLogin;
use berth_proxy::body::{self, Body};
use berth_proxy::serve::{self, Handler};
use http::{Request, Response};
use hyper::body::Incoming;

use crate::harness::{Dev, Sandbox, assert_has, pids};
use crate::metric_sources::{Answer, ServiceAccount, Source};
use crate::metrics::until_why;

/// An S3 server in which every object holds `abc`.
#[derive(Default)]
struct Store {
    /// The ids of the keys that signed its calls, and nothing for an unsigned one.
    signers: Mutex<Vec<String>>,
}

impl Store {
    async fn start() -> (Arc<Self>, String) {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (store, url) = (Arc::default(), format!("http://{}", listener.local_addr().unwrap()));
        tokio::spawn(serve::serve(listener, None, Arc::<Self>::clone(&store), Default::default()));
        (store, url)
    }

    /// Since it was last asked.
    fn signers(&self) -> Vec<String> {
        let mut signers = std::mem::take(&mut *self.signers.lock().unwrap());
        signers.dedup();
        signers
    }
}

impl Handler for Store {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        let login = request.headers().get("authorization").map_or("", |it| it.to_str().unwrap());
        let signer = login.split(['=', '/']).nth(1).unwrap_or_default();
        self.signers.lock().unwrap().push(signer.into());
        let head = Response::builder().header("etag", "\"1\"").header("content-length", 3);
        let head = head.header("last-modified", "Mon, 05 Jan 2026 00:00:00 GMT");
        head.body(body::boxed("abc".to_owned())).unwrap()
    }
}

#[tokio::test]
async fn a_fetch_that_fails_with_no_key_names_the_command_that_sets_one() {
    let source = Source::start(Answer::Other(403, String::new())).await;
    let dev = Dev::start("").await;
    let rest =
        format!("artifacts: {{W: {{from: 's3://b/w', endpoint: 'http://{}'}}}}", source.address);
    let failure = dev.try_apply(&dev.sandbox.spec("m", &rest), "").await.failed();
    assert_has(&failure, "with no key (`berth project bucket` sets one)");
}

#[tokio::test]
async fn a_bucket_key_goes_to_its_own_server_only_and_a_new_one_restarts_nothing() {
    let ((store, url), (other, other_url)) = (Store::start().await, Store::start().await);
    let dev = Dev::start("--cpus 8").await;
    let set = format!("project bucket default s3://b/team --endpoint {url}");
    dev.run_with_input(&set, "FIRST:hidden\n").await.ok();
    let first = dev.deploy("m", "artifacts: s3://b/team/w").await;
    assert_eq!(store.signers(), ["FIRST"]);

    dev.run_with_input(&set, "SECOND:hidden\n").await.ok();
    let grown = dev.deploy("m", "artifacts: s3://b/team/w\nscaling: {min: 2}").await;
    assert_eq!(store.signers(), ["SECOND"]);
    assert!(pids(&grown).contains(&pids(&first)[0]));

    dev.deploy(
        "n",
        &format!("artifacts: {{W: {{from: 's3://b/team/w', endpoint: '{other_url}'}}}}"),
    )
    .await;
    assert_eq!(other.signers(), [""]);

    let shown = dev.run("project show default").await.ok();
    assert_has(&shown, &format!("s3://b/team, with a key at {url}"));
    assert!(!(shown + &dev.run("cluster audit").await.ok()).contains("hidden"));
    let (state, cluster_key) = dev.export().await;
    let stored = state.project(&Name::default_project()).buckets.values().next().unwrap();
    let BucketLogin::Key(sealed) = &stored.login else { panic!("{stored:?}") };
    assert_eq!(cluster_key.open(&sealed.0).unwrap(), b"SECOND:hidden");
}

#[tokio::test]
async fn an_opt_in_lets_a_host_without_the_flag_use_its_own_identity() {
    let ((store, url), mut sandbox) = (Store::start().await, Sandbox::new());
    let env = [("ACCESS_KEY_ID", "OFHOST"), ("SECRET_ACCESS_KEY", "x"), ("ENDPOINT", &url)];
    sandbox.env.extend(env.map(|(name, value)| (format!("AWS_{name}").into(), value.into())));
    let dev = Dev::start_in(sandbox, "").await;
    dev.run("project bucket default s3://b/team --vm-identity").await.ok();
    dev.deploy("m", "artifacts: s3://b/team/w").await;
    assert_eq!(store.signers(), ["OFHOST"]);
}

#[tokio::test]
async fn a_backlog_is_read_with_the_projects_key_unless_the_spec_names_a_server() {
    let (dev, account) = (Dev::start("--cpus 8").await, ServiceAccount::new());
    let backlog = || Source::start(Answer::Backlog(15, Duration::ZERO));
    let (source, other) = (backlog().await, backlog().await);
    let rest = |more: &str| {
        let source = format!("staleAfter: 4s, pubsub: {{project: p, subscription: jobs, {more}}}");
        let rule = format!("interval: 1s, window: 2s, metrics: {{q: {{target: 10, {source}}}}}");
        format!("scaling: {{max: 3, utilization: {{{rule}}}}}")
    };
    let refusal = dev.try_apply(&dev.sandbox.spec("m", &rest("")), "").await.failed();
    assert_has(&refusal, "pubsub.credentials: put a service account's JSON key in a secret");

    let set = format!("project monitoring default --endpoint http://{}", source.address);
    assert_has(&dev.run_with_input(&set, "{}").await.failed(), "a service account's JSON key");
    dev.run_with_input(&set, &account.json_key()).await.ok();
    dev.deploy("m", &rest("")).await;
    dev.deploy("n", &rest(&format!("endpoint: 'http://{}'", other.address))).await;
    for name in ["m", "n"] {
        dev.until(name, "the backlog has grown it", |it| it.ready == 2).await;
    }
    assert_eq!(account.claims(&source.calls()[0].authorization)["iss"], ServiceAccount::EMAIL);
    assert!(other.calls().iter().all(|call| call.authorization.is_empty()));

    dev.run("project monitoring default --remove").await.ok();
    until_why(&dev, "m", "an admin sets one with `berth project monitoring default`").await;
}

#[tokio::test]
async fn only_admins_change_settings_and_only_the_projects_readers_see_them() {
    let dev = Dev::start("").await;
    let token = dev.run("token create ci --role deploy --project team").await.ok();
    assert_has(&dev.run_as(&token, "project root team /data").await.failed(), "admin role");
    assert_has(&dev.run_as(&token, "project show default").await.failed(), "read role");

    let registry = "project registry team ghcr.io";
    assert_has(&dev.run_with_input(registry, "a-token-alone").await.failed(), "USER:PASSWORD");
    dev.run_with_input(registry, "user:hidden").await.ok();
    dev.run("project root team /data/").await.ok();
    dev.run("project endpoints team shared").await.ok();
    let shown = dev.run_as(&token, "project show team").await.ok();
    ["ghcr.io", "file:///data", "shared"].iter().for_each(|part| assert_has(&shown, part));

    assert_has(&dev.run("project root team /dta --remove").await.failed(), "does not exist");
    dev.run("project root team /data --remove").await.ok();
    assert!(!dev.run("project show team").await.ok().contains("/data"));
}
