use berth_model::access::{Grant, Role};
use berth_model::command::Command;
use berth_model::project::ProjectChange;
use serde_json::{Value, json};

use super::world::{MODEL, PARENT, World, code, message, name, refused, with};
use crate::error::{Code, Result};
use crate::jobs::{cancel, create, delete, get, list};

async fn world() -> World {
    let world = World::new().await;
    let root = ProjectChange::StorageRoot("gs://b/team".parse().unwrap(), true);
    world.commit(Command::SetProject(name("p"), root));
    world
}

fn input(uri: &str) -> Value {
    json!({"inputConfig": {"instancesFormat": "jsonl", "gcsSource": {"uris": [uri]}}})
}

fn output(format: &str, prefix: &str) -> Value {
    json!({"outputConfig": {"predictionsFormat": format, "gcsDestination": {"outputUriPrefix": prefix}}})
}

async fn submit(world: &World, job: Value) -> Result<Value> {
    let usual = with(input("gs://b/team/*.jsonl"), output("jsonl", "gs://b/team/out/"));
    let usual = with(usual, json!({"displayName": "J", "model": MODEL}));
    world.ask(create, json!({"parent": PARENT, "batchPredictionJob": with(usual, job)})).await
}

#[tokio::test]
async fn a_job_runs_its_starting_count_and_reads_back_until_it_is_deleted() {
    let world = world().await;
    let resources = json!({"startingReplicaCount": 3, "maxReplicaCount": 10});
    let job = json!({"dedicatedResources": resources, "labels": {"k": "v"}});
    let job = submit(&world, job).await.unwrap();
    let scaling =
        world.state().deployments.values().next().unwrap().version.settings.scaling.clone();
    assert_eq!((scaling.min, scaling.max), (3, 3));
    assert_eq!(job["state"], "JOB_STATE_QUEUED");
    assert_eq!(job["completionStats"]["incompleteCount"], "-1");
    let folder = job["outputInfo"]["gcsOutputDirectory"].as_str().unwrap();
    assert!(folder.starts_with("gs://b/team/out/prediction-Fraud_model_-2"), "{folder}");

    let named = json!({"name": job["name"]});
    assert_eq!(world.ask(get, named.clone()).await.unwrap(), job);
    assert_eq!(code(world.ask(delete, named.clone()).await), Code::FailedPrecondition);
    cancel(&world.call(), message(named.clone())).await.unwrap();
    assert!(world.state().deployments.is_empty());
    for (filter, count) in [
        ("state=JOB_STATE_CANCELLED AND labels.k=v", 1),
        ("model_display_name=\"Fraud model!\"", 1),
        ("display_name!=J", 0),
    ] {
        let listed = world.ask(list, json!({"parent": PARENT, "filter": filter})).await.unwrap();
        assert_eq!(listed["batchPredictionJobs"].as_array().map_or(0, Vec::len), count, "{filter}");
    }
    assert_eq!(world.ask(delete, named.clone()).await.unwrap()["done"], true);
    assert_eq!(code(world.ask(get, named).await), Code::NotFound);
}

#[tokio::test]
async fn a_bad_job_is_refused_by_its_field() {
    let world = world().await;
    let both = json!({"includedFields": ["a"], "excludedFields": ["b"]});
    for (job, field) in [
        (json!({"displayName": ""}), "displayName"),
        (input("gs://b/team/../other/a"), "inputConfig.gcsSource.uris[0]"),
        (output("csv", "gs://b/team"), "outputConfig.predictionsFormat"),
        (output("jsonl", ""), "outputConfig.gcsDestination.outputUriPrefix"),
        (json!({"instanceConfig": both}), "instanceConfig.excludedFields"),
        (json!({"instanceConfig": {"instanceType": "map"}}), "instanceConfig.instanceType"),
    ] {
        assert_eq!(refused(submit(&world, job).await), format!("batchPredictionJob.{field}"));
    }
}

#[tokio::test]
async fn a_job_needs_the_deploy_role_and_a_storage_root() {
    let mut world = world().await;
    for job in [input("gs://b/team*/a"), input("/etc/hosts"), output("jsonl", "gs://b/team2")] {
        assert_eq!(code(submit(&world, job).await), Code::PermissionDenied);
    }
    world.grant = Grant { role: Role::Read, project: None };
    assert_eq!(code(submit(&world, json!({})).await), Code::PermissionDenied);
}
