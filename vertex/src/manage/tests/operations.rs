use berth_model::access::{Grant, Role};
use berth_model::command::Change;
use berth_model::report::Failure;
use serde_json::{Value, json};

use super::world::{ENDPOINT, MODEL, PARENT, World, code, message, name};
use crate::error::Code;
use crate::manage::*;
use crate::schema::Version;

async fn poll(world: &World, operation: &Value) -> Value {
    world.ask(get_operation, json!({"name": operation["name"]})).await.unwrap()
}

#[tokio::test]
async fn a_result_keeps_its_version_and_outlives_its_subject() {
    let mut world = World::new().await;
    let started = world.start_deploy(json!({"id": "7"}), json!({})).await.unwrap();
    assert_eq!(
        (&started["name"], started.get("done")),
        (&json!(format!("{ENDPOINT}/operations/3")), None)
    );
    let running =
        world.ask(list_operations, json!({"name": PARENT, "filter": "done=false"})).await.unwrap();
    assert_eq!(running["operations"], json!([started]));

    world.version = Version::V1beta1;
    let waiting = world.ask(wait_operation, json!({"name": format!("{PARENT}/operations/3")}));
    let (done, ()) = tokio::join!(biased; waiting, async { world.conclude(Change::Succeed) });
    let result = &done.unwrap()["response"];
    assert_eq!(
        result["@type"],
        "type.googleapis.com/google.cloud.aiplatform.v1.DeployModelResponse"
    );
    assert_eq!(
        (&result["deployedModel"]["model"], result["deployedModel"].get("enableContainerLogging")),
        (&json!(MODEL), None)
    );

    world.ask(undeploy_model, json!({"endpoint": ENDPOINT, "deployedModelId": "7"})).await.unwrap();
    world.ask(delete_endpoint, json!({"name": ENDPOINT})).await.unwrap();
    assert_eq!(poll(&world, &started).await["response"]["deployedModel"], json!({"id": "7"}));
    let all = world.ask(list_operations, json!({"name": ENDPOINT})).await.unwrap();
    assert_eq!(all["operations"][3]["response"]["name"], ENDPOINT);
}

#[tokio::test]
async fn a_failure_has_its_cause_and_last_output() {
    let world = World::new().await;
    let started = world.start_deploy(json!({}), json!({})).await.unwrap();
    world.conclude(Change::Fail(Failure {
        message: "it exited".into(),
        log: vec!["no weights".into()],
    }));
    let error = json!({"code": 9, "message": "it exited\nIts last output:\nno weights"});
    assert_eq!(poll(&world, &started).await["error"], error);
}

#[tokio::test]
async fn cancelling_undoes_what_still_runs_and_nothing_else() {
    let world = World::new().await;
    let cancel = async |operation: &Value| {
        cancel_operation(&world.call(), message(json!({"name": operation["name"]}))).await.unwrap();
        poll(&world, operation).await["error"]["code"].as_i64()
    };
    assert_eq!(cancel(&world.start_deploy(json!({}), json!({})).await.unwrap()).await, Some(1));
    assert!(world.state().deployments.is_empty());

    let deploy = world.start_deploy(json!({"id": "7"}), json!({})).await.unwrap();
    world.conclude(Change::Succeed);
    let model = json!({"id": "7", "dedicatedResources": {"minReplicaCount": 9}});
    let request =
        json!({"endpoint": ENDPOINT, "deployedModel": model, "updateMask": "dedicatedResources"});
    let mutation = world.ask(mutate_deployed_model, request.clone()).await.unwrap();
    assert_eq!((cancel(&deploy).await, world.running("7").1.scaling.min), (None, 9));
    assert_eq!((cancel(&mutation).await, world.running("7").1.scaling.min), (Some(1), 1));
    world.ask(mutate_deployed_model, request).await.unwrap();
}

#[tokio::test]
async fn a_token_sees_and_does_only_what_its_role_and_project_allow() {
    let mut world = World::new().await;
    world.deploy(json!({})).await;
    let operation = json!({"name": format!("{PARENT}/operations/3")});
    for (role, project, allowed) in [
        (Role::Infer, "p", 1),
        (Role::Read, "p", 7),
        (Role::Deploy, "q", 0),
        (Role::Deploy, "p", 9),
    ] {
        world.grant = Grant { role, project: Some(name(project)) };
        let outcomes = [
            world.ask(get_endpoint, json!({"name": ENDPOINT})).await,
            world.ask(list_endpoints, json!({"parent": PARENT})).await,
            world.ask(get_model, json!({"name": MODEL})).await,
            world.ask(list_models, json!({"parent": PARENT})).await,
            world.ask(list_model_versions, json!({"name": MODEL})).await,
            world.ask(get_operation, operation.clone()).await,
            world.ask(list_operations, json!({"name": PARENT})).await,
            world.ask(cancel_operation, operation.clone()).await,
            world.upload(json!({}), json!({})).await,
        ];
        let sees =
            |key| outcomes[0].as_ref().is_ok_and(|it| it["deployedModels"][0].get(key).is_some());
        assert_eq!([sees("id"), sees("dedicatedResources")], [allowed > 0, allowed > 1]);
        let expected = (0..9).map(|index| (index >= allowed).then_some(Code::PermissionDenied));
        assert!(
            outcomes.map(|it| it.err().map(|error| error.code)).into_iter().eq(expected),
            "{role:?}"
        );
    }
    world.grant = Grant { role: Role::Deploy, project: Some(name("q")) };
    let own = "projects/q/locations/l";
    assert_eq!(
        code(world.ask(get_operation, json!({"name": format!("{own}/operations/3")})).await),
        Code::NotFound
    );
    assert_eq!(world.ask(list_operations, json!({"name": own})).await.unwrap(), json!({}));
}

#[tokio::test]
async fn a_scheduler_that_may_be_behind_does_not_say_that_a_thing_is_gone() {
    let mut call = World::new().await.call();
    call.session.stale = true;
    let request = message(json!({"name": format!("{PARENT}/operations/99")}));
    assert_eq!(code(get_operation(&call, request).await), Code::Unavailable);
}
