use berth_model::command::Change;
use serde_json::{Value, json};

use super::world::{ENDPOINT, MODEL, PARENT, World, code, refused, with};
use crate::error::{Code, Result};
use crate::manage::*;

async fn get(world: &World, suffix: &str) -> Result<Value> {
    world.ask(get_model, json!({"name": format!("{MODEL}{suffix}")})).await
}

#[tokio::test]
async fn versions_share_a_name_and_pass_aliases_on() {
    let world = World::new().await;
    let second = json!({"displayName": "Other", "versionAliases": ["next"], "labels": {"v": "2"}});
    let result = world.upload(json!({"parentModel": MODEL}), second).await.unwrap();
    assert_eq!(
        (&result["response"]["model"], &result["response"]["modelVersionId"]),
        (&json!(MODEL), &json!("2"))
    );
    assert_eq!(get(&world, "").await.unwrap()["versionId"], "1");
    let next = get(&world, "@next").await.unwrap();
    assert_eq!(
        (&next["name"], &next["displayName"]),
        (&json!(format!("{MODEL}@2")), &json!("Fraud model!"))
    );

    let merge = async |suffix: &str, aliases: Value| {
        let request = json!({"name": format!("{MODEL}{suffix}"), "versionAliases": aliases});
        world.ask(merge_version_aliases, request).await
    };
    let merged = merge("@next", json!(["-next", "default", "both", "-both"])).await.unwrap();
    assert_eq!(merged["versionAliases"], json!(["default"]));
    assert_eq!(get(&world, "@1").await.unwrap().get("versionAliases"), None);
    assert_eq!(code(merge("@2", json!(["-default"])).await), Code::FailedPrecondition);
    assert_eq!(refused(merge("@2", json!(["3"])).await), "versionAliases");

    let versions = async |filter: &str| {
        let listed =
            world.ask(list_model_versions, json!({"name": MODEL, "filter": filter})).await.unwrap();
        Value::from_iter(
            listed["models"].as_array().unwrap().iter().map(|it| it["versionId"].clone()),
        )
    };
    assert_eq!(
        (versions("").await, versions("labels.v=2").await),
        (json!(["1", "2"]), json!(["2"]))
    );
    let delete = async |suffix: &str| {
        world.ask(delete_model_version, json!({"name": format!("{MODEL}{suffix}")})).await
    };
    assert_eq!(code(delete("@2").await), Code::FailedPrecondition);
    delete("@1").await.unwrap();
    assert_eq!(code(get(&world, "@1").await), Code::NotFound);
    assert_eq!(
        refused(world.ask(delete_model, json!({"name": format!("{MODEL}@2")})).await),
        "name"
    );
}

#[tokio::test]
async fn an_update_changes_only_its_mask_and_is_outdated_only_by_another() {
    let world = World::new().await;
    let read = get(&world, "").await.unwrap();
    world.upload(json!({"parentModel": MODEL}), json!({"labels": {"v": "2"}})).await.unwrap();
    let update = async |model: Value, mask: &str| {
        world.ask(update_model, json!({"model": model, "updateMask": mask})).await
    };
    let changed =
        with(read, json!({"displayName": "New", "description": "x", "labels": {"a": "b"}}));
    let updated = update(changed.clone(), "displayName,labels").await.unwrap();
    assert_eq!((&updated["displayName"], updated.get("description")), (&json!("New"), None));
    assert_eq!(get(&world, "@2").await.unwrap()["labels"], json!({"a": "b", "v": "2"}));
    assert_eq!(code(update(changed, "description").await), Code::Aborted);
    assert_eq!(refused(update(json!({"name": MODEL}), "containerSpec").await), "updateMask");
    assert_eq!(refused(update(json!({"name": MODEL}), "displayName").await), "model.displayName");
}

#[tokio::test]
async fn ids_and_descriptions_are_checked_and_a_thing_stays_in_its_location() {
    let world = World::new().await;
    assert_eq!(code(world.upload(json!({"modelId": "m"}), json!({})).await), Code::AlreadyExists);
    let labels: serde_json::Map<_, _> = (0..65).map(|it| (it.to_string(), json!(""))).collect();
    for (request, model, field) in [
        (json!({"modelId": "9lives"}), json!({}), "modelId"),
        (json!({"modelId": "m".repeat(64)}), json!({}), "modelId"),
        (json!({"modelId": "other", "parentModel": MODEL}), json!({}), "modelId"),
        (json!({"parentModel": "projects/q/locations/l/models/m"}), json!({}), "parentModel"),
        (json!({}), json!({"displayName": "é".repeat(129)}), "model.displayName"),
        (json!({}), json!({"description": "x".repeat(20_000)}), "model.description"),
        (json!({}), json!({"labels": labels}), "model.labels"),
        (json!({}), json!({"metadata": "x".repeat(200_000)}), "model"),
    ] {
        assert_eq!(refused(world.upload(request, model).await), field);
    }
    let create = async |id: &str| {
        world
            .ask(
                create_endpoint,
                json!({"parent": PARENT, "endpointId": id, "endpoint": {"displayName": "E"}}),
            )
            .await
    };
    for id in ["1234567890", "01", "E", "e-", "e_f"] {
        assert_eq!(refused(create(id).await), "endpointId");
    }
    create("123456789").await.unwrap();
    assert_eq!(code(create("e").await), Code::AlreadyExists);

    let elsewhere = |name: &str| json!({"name": name.replace("/l/", "/far/")});
    assert_eq!(code(world.ask(delete_model, elsewhere(MODEL)).await), Code::NotFound);
    assert_eq!(code(world.ask(delete_endpoint, elsewhere(ENDPOINT)).await), Code::NotFound);
    let far = json!({"parent": "projects/p/locations/far"});
    assert_eq!(world.ask(list_endpoints, far).await.unwrap(), json!({}));
}

#[tokio::test]
async fn what_model_gardens_scripts_add_reads_back() {
    let world = World::new().await;
    let source = json!({"modelGardenSource": {"publicModelName": "publishers/a/models/b"}});
    world.upload(json!({"parentModel": MODEL}), json!({"baseModelSource": source})).await.unwrap();
    assert_eq!(get(&world, "@2").await.unwrap()["baseModelSource"], source);
    let hurry = json!({"fastTryoutEnabled": true});
    world.start_deploy(json!({"fasterDeploymentConfig": hurry}), json!({})).await.unwrap();
    world.conclude(Change::Succeed);
    assert_eq!(world.endpoint().await["deployedModels"][0]["fasterDeploymentConfig"], hurry);
}

#[tokio::test]
async fn a_version_is_copied_to_another_location_of_its_own_project() {
    let world = World::new().await;
    let second = json!({"containerSpec": {"imageUri": "serve:2"}, "labels": {"v": "2"}});
    world.upload(json!({"parentModel": MODEL}), second.clone()).await.unwrap();
    let copy = async |request: Value| {
        let usual =
            json!({"parent": "projects/p/locations/far", "sourceModel": format!("{MODEL}@2")});
        world.ask(copy_model, with(usual, request)).await
    };
    let name = copy(json!({})).await.unwrap()["response"]["model"].take();
    let copied = world.ask(get_model, json!({"name": name})).await.unwrap();
    assert!(name.as_str().unwrap().starts_with("projects/p/locations/far/"), "{name}");
    assert_eq!(
        (&copied["displayName"], &copied),
        (&json!("Fraud model!"), &with(copied.clone(), second))
    );
    let again = copy(json!({"parentModel": name})).await.unwrap();
    assert_eq!(again["response"]["modelVersionId"], "2");
    assert_eq!(refused(copy(json!({"parent": "projects/q/locations/l"})).await), "sourceModel");
}
