//! A scheduler of one state, without hosts, whose deploys end when a test says so.

use std::sync::Arc;

use async_trait::async_trait;
use berth_model::access::{Grant, TokenHash};
use berth_model::api::DeploymentStatus;
use berth_model::command::{CLUSTER_VERSION, Change, Command, Decision, Outcome, Rejection};
use berth_model::control::{Control, Denial, Session};
use berth_model::edit::{Annex, Edit};
use berth_model::ids::{Key, Name};
use berth_model::spec::{Settings, Spec, Template};
use berth_model::state::{Applying, State, Token};
use berth_model::units::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::call::Call;
use crate::error::{Code, Result};
use crate::manage::{create_endpoint, deploy_model, get_endpoint, upload_model};
use crate::schema::{self, Version};

pub const PARENT: &str = "projects/p/locations/l";
pub const MODEL: &str = "projects/p/locations/l/models/m";
pub const ENDPOINT: &str = "projects/p/locations/l/endpoints/e";

struct Log(watch::Sender<State>);

impl Log {
    fn commit(&self, command: Command) -> std::result::Result<Outcome, Rejection> {
        let mut state = self.0.borrow().clone();
        state.stamp.revision += 1;
        let index = state.stamp.revision;
        let at = Timestamp(index * 1000);
        let outcome =
            state.apply(command, &mut Applying { index, at, touched: Default::default() });
        self.0.send_replace(state);
        outcome
    }
}

#[async_trait]
impl Control for Log {
    async fn identify(&self, _: TokenHash) -> std::result::Result<Session, Denial> {
        Err(Denial::UnknownToken)
    }

    async fn edit(
        &self,
        _: &Session,
        project: &Name,
        edit: Edit,
        receipt: Option<Annex>,
    ) -> std::result::Result<(Option<u64>, State), Denial> {
        let command = Command::Edit { project: project.clone(), edit: edit.into(), receipt };
        let number =
            if let Outcome::Operation(it) = self.commit(command)? { Some(it) } else { None };
        Ok((number, self.0.borrow().clone()))
    }

    async fn state_after(&self, revision: u64) -> State {
        self.0.subscribe().wait_for(|it| it.stamp.revision > revision).await.unwrap().clone()
    }

    async fn until_routed(&self, _: u64) {}

    fn is_dev(&self) -> bool {
        false
    }

    fn status(&self, _: &Key) -> Option<DeploymentStatus> {
        None
    }
}

pub struct World {
    log: Arc<Log>,
    pub grant: Grant,
    pub version: Version,
}

pub fn message<M: prost::Name + Default>(json: Value) -> M {
    schema::from_json(&json).unwrap()
}

pub fn name(text: &str) -> Name {
    text.parse().unwrap()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The field that an invalid request is refused for.
#[track_caller]
pub fn refused<T: std::fmt::Debug>(outcome: Result<T>) -> String {
    let error = outcome.unwrap_err();
    assert_eq!(error.code, Code::InvalidArgument, "{error}");
    error.field.unwrap()
}

#[track_caller]
pub fn code<T: std::fmt::Debug>(outcome: Result<T>) -> Code {
    outcome.unwrap_err().code
}

/// `base`, with the keys of `more` in place of its own.
pub fn with(mut base: Value, more: Value) -> Value {
    let Value::Object(more) = more else { panic!("{more} has no keys") };
    base.as_object_mut().unwrap().extend(more);
    base
}

impl World {
    /// With the model `m` and the endpoint `e`.
    pub async fn new() -> Self {
        let state = State { version: CLUSTER_VERSION, ..State::default() };
        let log = Arc::new(Log(watch::Sender::new(state)));
        let world = Self { log, grant: Grant::ADMIN, version: Version::V1 };
        world.upload(json!({"modelId": "m"}), json!({})).await.unwrap();
        let endpoint =
            json!({"parent": PARENT, "endpointId": "e", "endpoint": {"displayName": "E"}});
        world.ask(create_endpoint, endpoint).await.unwrap();
        world
    }

    pub fn state(&self) -> State {
        self.log.0.borrow().clone()
    }

    pub fn commit(&self, command: Command) {
        self.log.commit(command).unwrap();
    }

    pub fn call(&self) -> Call {
        let token = Token { name: name("t"), grant: self.grant.clone(), created: Timestamp(0) };
        let session = Session { token, state: self.state(), stale: false };
        Call { control: self.log.clone(), session, version: self.version, authority: "h:1".into() }
    }

    pub async fn ask<Q: prost::Name + Default, A: prost::Name>(
        &self,
        method: impl AsyncFn(&Call, Q) -> Result<A>,
        request: Value,
    ) -> Result<Value> {
        Ok(schema::to_json(&method(&self.call(), message(request)).await?).unwrap())
    }

    pub async fn upload(&self, request: Value, model: Value) -> Result<Value> {
        let usual =
            json!({"displayName": "Fraud model!", "containerSpec": {"imageUri": "serve:1"}});
        self.ask(
            upload_model,
            with(json!({"parent": PARENT, "model": with(usual, model)}), request),
        )
        .await
    }

    pub async fn start_deploy(&self, model: Value, split: Value) -> Result<Value> {
        let usual = json!({"model": MODEL, "dedicatedResources": {"minReplicaCount": 1}});
        let request = json!({"endpoint": ENDPOINT, "deployedModel": with(usual, model), "trafficSplit": split});
        self.ask(deploy_model, request).await
    }

    /// Of the model `m`, with the id 7.
    pub async fn deploy(&self, resources: Value) {
        self.start_deploy(json!({"id": "7", "dedicatedResources": resources}), json!({}))
            .await
            .unwrap();
        self.conclude(Change::Succeed);
    }

    /// Ends every deploy that runs.
    pub fn conclude(&self, change: Change) {
        let state = self.state();
        let decisions = state.deployments.iter().map(|(key, it)| Decision {
            deployment: key.clone(),
            generation: it.generation,
            changes: vec![change.clone()],
        });
        self.commit(Command::Decide(decisions.collect()));
    }

    pub fn apply(&self, called: &str, template: Template, settings: Settings) {
        let specs = vec![Spec { name: name(called), template, settings }];
        self.commit(Command::Apply { project: name("p"), specs });
        self.conclude(Change::Succeed);
    }

    pub async fn endpoint(&self) -> Value {
        self.ask(get_endpoint, json!({"name": ENDPOINT})).await.unwrap()
    }

    /// Of the deployed model with this id.
    pub fn running(&self, id: &str) -> (Template, Settings) {
        let state = self.state();
        let version =
            &state.deployments.values().find(|it| it.id().as_str() == id).unwrap().version;
        (state.template(version.template).clone(), version.settings.clone())
    }
}
