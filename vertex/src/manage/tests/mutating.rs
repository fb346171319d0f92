use berth_model::command::Change;
use berth_model::spec::{Cold, CustomMetric, MetricSource, Settings, Template};
use berth_model::units::Amount;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::world::{ENDPOINT, PARENT, World, message, name, refused, seeded, with};
use crate::error::Result;
use crate::manage::metrics::Means;
use crate::manage::*;

async fn mutate(world: &World, model: Value, mask: &str) -> Result<Value> {
    let request = json!({"endpoint": ENDPOINT, "deployedModel": with(json!({"id": "7"}), model), "updateMask": mask});
    let started = world.ask(mutate_deployed_model, request).await?;
    world.conclude(Change::Succeed);
    let done = world.ask(get_operation, json!({"name": started["name"]})).await?;
    Ok(done["response"]["deployedModel"].clone())
}

#[tokio::test]
async fn a_mutation_changes_its_mask_alone_and_keeps_the_template() {
    let world = World::new().await;
    let cpu = |target: i32| json!([{"metricName": metrics::CPU, "target": target}]);
    world.deploy(json!({"minReplicaCount": 1, "autoscalingMetricSpecs": cpu(70)})).await;
    let template = world.state().deployments.get_min().unwrap().1.version.template;

    let resources =
        json!({"minReplicaCount": 2, "maxReplicaCount": 9, "autoscalingMetricSpecs": cpu(50)});
    let model = json!({"dedicatedResources": resources, "disableContainerLogging": true});
    let shown = mutate(&world, model, "dedicatedResources.maxReplicaCount,disableContainerLogging")
        .await
        .unwrap();
    let expected = json!({
        "machineSpec": {"machineType": "n1-standard-2"},
        "minReplicaCount": 1, "maxReplicaCount": 9, "autoscalingMetricSpecs": cpu(70),
    });
    assert_eq!(
        (&shown["dedicatedResources"], &shown["disableContainerLogging"]),
        (&expected, &json!(true))
    );

    let cleared = "dedicatedResources.minReplicaCount,dedicatedResources.autoscalingMetricSpecs";
    mutate(&world, json!({}), cleared).await.unwrap();
    let Settings { scaling, logging, .. } = world.running("7").1;
    assert_eq!(
        (scaling.utilization.cpu, scaling.zero.unwrap().cold, logging),
        (None, Cold::Reject, false)
    );
    let whole = mutate(&world, json!({"dedicatedResources": expected}), "dedicatedResources")
        .await
        .unwrap();
    assert_eq!(whole["dedicatedResources"], expected);
    assert_eq!(world.state().deployments.get_min().unwrap().1.version.template, template);
}

#[tokio::test]
async fn what_cannot_change_is_refused() {
    let world = World::new().await;
    world.deploy(json!({"minReplicaCount": 2})).await;
    let larger = json!({"dedicatedResources": {"machineSpec": {"machineType": "n1-standard-4"}}});
    let automatic = json!({"automaticResources": {"minReplicaCount": 1}});
    let one = json!({"dedicatedResources": {"maxReplicaCount": 1}});
    for (model, mask, field) in [
        (&larger, "dedicatedResources.machineSpec.machineType", "updateMask"),
        (&larger, "dedicatedResources.min", "updateMask"),
        (&larger, "dedicatedResources", "deployedModel.dedicatedResources.machineSpec"),
        (&automatic, "automaticResources.minReplicaCount", "updateMask"),
        (&automatic, "dedicatedResources", "deployedModel.dedicatedResources"),
        (&one, "displayName", "updateMask"),
        (
            &one,
            "dedicatedResources.maxReplicaCount",
            "deployedModel.dedicatedResources.maxReplicaCount",
        ),
    ] {
        assert_eq!(refused(mutate(&world, model.clone(), mask).await), field, "{mask}");
    }
}

#[tokio::test]
async fn writing_back_a_specs_resources_keeps_what_vertex_cannot_show() {
    let world = World::new().await;
    let (mut template, mut settings) = (Template::default(), Settings::default());
    template.model.command = vec!["serve".into()];
    let source = MetricSource::Push;
    let mine =
        CustomMetric { target: Amount::ONE, stale_after: source.default_stale_after(), source };
    settings.scaling.utilization.metrics.insert(name("mine"), mine);
    world.apply("s", template, settings.clone());
    let endpoint = format!("{PARENT}/endpoints/s");
    let mut model =
        world.ask(get_endpoint, json!({"name": endpoint})).await.unwrap()["deployedModels"][0]
            .take();
    model["dedicatedResources"]["maxReplicaCount"] = 4.into();
    let request =
        json!({"endpoint": endpoint, "deployedModel": model, "updateMask": "dedicatedResources"});
    world.ask(mutate_deployed_model, request).await.unwrap();
    settings.scaling.max = 4;
    assert_eq!(world.running("s").1, settings);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn settings_survive_being_read_and_written_back_under_any_mask(
        counts in prop::array::uniform4(prop_oneof![4 => Just(0), 4 => 0..4, 1 => any::<i32>()]),
        names in prop::sample::subsequence(metrics::ALL.to_vec(), 0..3),
        target in prop_oneof![0..101, any::<i32>()],
        mask in prop::sample::subsequence(scaling::DEDICATED.to_vec(), 0..7),
    ) {
        let specs = names.iter().map(|name| json!({"metricName": name, "target": target}));
        let given = message(json!({
            "minReplicaCount": counts[0], "maxReplicaCount": counts[1],
            "requiredReplicaCount": counts[2], "initialReplicaCount": counts[3],
            "autoscalingMetricSpecs": Value::from_iter(specs),
        }));
        let (mut settings, means) = (Settings::default(), Means { has_gpu: true, reads_monitoring: false });
        if scaling::set_dedicated(&mut settings, &given, |_| true, means).is_ok() {
            let shown = scaling::show_dedicated(&settings, Default::default()).unwrap();
            scaling::set_dedicated(&mut settings, &shown, |path| mask.contains(&path), means).unwrap();
            prop_assert_eq!(scaling::show_dedicated(&settings, Default::default()).unwrap(), shown);
        }
    }
}
