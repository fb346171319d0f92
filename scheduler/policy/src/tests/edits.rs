use std::time::Duration;

use berth_model::command::{Command, Rejection};
use berth_model::edit::{Deploy, Edit, Kind, NewVersion, TrafficSplit};
use berth_model::ids::{Name, NodeId};
use berth_model::limits::{OPERATIONS_KEPT, OPERATIONS_KEPT_FOR};
use berth_model::report::Life;
use berth_model::state::{Ending, Phase};
use proptest::prelude::*;

use super::fleet::{Fleet, key, ready, seeded, spec};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn version(aliases: &[&str]) -> NewVersion {
    let aliases = aliases.iter().map(ToString::to_string).collect();
    NewVersion { about: Default::default(), aliases, annex: Default::default() }
}

fn split(shares: &[(&str, u32)]) -> Option<TrafficSplit> {
    Some(shares.iter().map(|(to, percent)| (name(to), *percent)).collect())
}

fn create_endpoint(endpoint: &str) -> Edit {
    let (about, serving, annex) = Default::default();
    Edit::CreateEndpoint { endpoint: name(endpoint), location: name("l"), about, serving, annex }
}

pub fn deploy(deployment: &str, rest: &str, traffic: Option<TrafficSplit>) -> Edit {
    Edit::Deploy(Box::new(Deploy {
        spec: spec(deployment, rest),
        endpoint: name("e"),
        model: name("m"),
        model_version: 1,
        id: name(deployment),
        display_name: String::new(),
        annex: Default::default(),
        traffic,
    }))
}

fn undeploy(deployment: &str, traffic: Option<TrafficSplit>) -> Edit {
    Edit::Undeploy { deployment: name(deployment), traffic }
}

impl Fleet {
    /// With the model `m` and the endpoint `e`, on one host with two GPUs.
    pub fn with_endpoint() -> Self {
        let mut fleet = Self::of(&[("a", 2)]);
        let version = version(&[]);
        fleet
            .edit(Edit::CreateModel {
                model: name("m"),
                location: name("l"),
                about: Default::default(),
                version,
            })
            .unwrap();
        fleet.edit(create_endpoint("e")).unwrap();
        fleet
    }

    /// Gives the operation's number.
    pub fn edit(&mut self, edit: Edit) -> Result<u64, Rejection> {
        let (project, receipt) = (Name::default_project(), Some("receipt".into()));
        self.try_commit(Command::Edit { project, edit: edit.into(), receipt })?;
        Ok(self.state.stamp.revision)
    }

    pub fn edit_and_settle(&mut self, edit: Edit) -> Option<Ending> {
        let operation = self.edit(edit).unwrap();
        self.settle();
        self.ending(operation)
    }

    pub fn mutation(&self, deployment: &str, rest: &str) -> Edit {
        let generation = self.state.deployments.get(&key(deployment)).map_or(0, |it| it.generation);
        let settings = spec(deployment, rest).settings.into();
        Edit::Mutate { deployment: name(deployment), generation, settings }
    }

    fn ending(&self, operation: u64) -> Option<Ending> {
        self.state.operations[&operation].ended.clone().map(|(_, ending)| ending)
    }

    /// As gateways are told them, with the replicas behind each.
    fn shares(&self) -> Vec<String> {
        let route = self.state.all_routes().endpoints[&key("e")].clone().unwrap();
        let splits = route.splits.iter();
        splits
            .map(|it| format!("{} {}% x{}", it.deployment, it.percent, it.targets.len()))
            .collect()
    }

    fn refusal(&mut self, edit: Edit) -> String {
        self.edit(edit).unwrap_err().to_string()
    }
}

#[test]
fn traffic_moves_to_a_deployment_only_once_it_has_deployed() {
    let mut fleet = Fleet::with_endpoint();
    assert_eq!(fleet.edit_and_settle(deploy("a", "", None)), Some(Ending::Succeeded));
    fleet.newcomers = Life::default();
    let operation = fleet.edit(deploy("b", "", split(&[("a", 70), ("b", 30)]))).unwrap();
    fleet.run(5);
    assert_eq!((fleet.ending(operation), fleet.shares()), (None, vec!["a 100% x1".into()]));
    fleet.newcomers = ready();
    fleet.settle();
    assert_eq!(fleet.ending(operation), Some(Ending::Succeeded));
    fleet.edit_and_settle(deploy("c", "", None));
    assert_eq!(fleet.shares(), ["a 70% x1", "b 30% x1", "c 0% x1"]);
}

#[test]
fn a_newcomer_takes_the_share_of_one_that_left_while_it_started() {
    let mut fleet = Fleet::with_endpoint();
    fleet.edit_and_settle(deploy("a", "", None));
    fleet.edit(deploy("b", "", split(&[("a", 90), ("b", 10)]))).unwrap();
    fleet.edit_and_settle(undeploy("a", None));
    assert_eq!(fleet.shares(), ["b 100% x1"]);
}

#[test]
fn a_newcomer_gets_only_its_own_share_when_another_has_taken_over_from_one_that_left() {
    for (own, shares) in
        [(10, ["b 29% x1", "c 61% x1", "new 10% x1"]), (0, ["b 33% x1", "c 67% x1", "new 0% x1"])]
    {
        let mut fleet = Fleet::with_endpoint();
        for name in ["a", "b", "c"] {
            fleet.edit_and_settle(deploy(name, "", None));
        }
        fleet.edit(deploy("new", "", split(&[("a", 100 - own), ("new", own)]))).unwrap();
        fleet.edit_and_settle(undeploy("a", split(&[("b", 33), ("c", 67)])));
        assert_eq!(fleet.shares(), shares);
    }
}

#[test]
fn a_failed_deploy_leaves_only_its_operation() {
    let mut fleet = Fleet::with_endpoint();
    let rest = "resources: {gpu: {count: 1}}; scaling: {min: 3}; deployTimeout: 1m";
    let operation = fleet.edit(deploy("a", rest, None)).unwrap();
    fleet.settle();
    fleet.run(61);
    let Some(Ending::Failed(failure)) = fleet.ending(operation) else {
        panic!("it has not failed")
    };
    assert!(failure.message.starts_with("2 of 3 replicas were ready"));
    assert!(fleet.state.deployments.is_empty() && fleet.state.templates.is_empty());
    assert_eq!(fleet.state.hosts[&NodeId(0)].booked, Default::default());
    fleet.edit(Edit::DeleteEndpoint { endpoint: name("e") }).unwrap();
    fleet.edit(Edit::DeleteModel { model: name("m") }).unwrap();
}

#[test]
fn mutations_go_one_at_a_time_restart_nothing_and_roll_back_on_failure() {
    let mut fleet = Fleet::with_endpoint();
    let gpu = "resources: {gpu: {count: 1}}";
    fleet.edit(deploy("a", gpu, None)).unwrap();
    assert!(fleet.refusal(fleet.mutation("a", "")).ends_with("until it has deployed"));
    fleet.settle();
    let outdated = fleet.mutation("a", "");
    let operation =
        fleet.edit(fleet.mutation("a", "scaling: {min: 3}; deployTimeout: 1m")).unwrap();
    fleet.run(5);
    assert!(fleet.refusal(fleet.mutation("a", "")).contains("one change at a time"));
    fleet.run(120);
    assert!(matches!(fleet.ending(operation), Some(Ending::Failed(_))));
    assert_eq!(fleet.shares(), ["a 100% x1"]);
    assert_eq!(fleet.edit(outdated), Err(Rejection::Outdated));
    let kept = fleet.replicas("a")[0].id.clone();
    let grown = fleet.edit_and_settle(fleet.mutation("a", "scaling: {min: 2}"));
    assert_eq!((grown, fleet.shares()), (Some(Ending::Succeeded), vec!["a 100% x2".into()]));
    assert!(fleet.state.replicas.contains_key(&kept));
}

#[test]
fn what_is_in_use_is_not_removed() {
    let mut fleet = Fleet::with_endpoint();
    fleet.edit_and_settle(deploy("a", "", None));
    fleet.edit_and_settle(deploy("b", "", None));
    for (edit, cause) in [
        (Edit::DeleteModel { model: name("m") }, "undeploy it first"),
        (Edit::DeleteEndpoint { endpoint: name("e") }, "undeploy it first"),
        (undeploy("a", None), "has traffic"),
        (undeploy("a", split(&[("a", 1), ("b", 99)])), "can have no traffic"),
        (undeploy("a", split(&[("b", 99)])), "sum to 99"),
        (undeploy("a", split(&[("c", 100)])), "c is not deployed"),
    ] {
        assert!(fleet.refusal(edit).contains(cause), "{cause}");
    }
    fleet.edit_and_settle(undeploy("a", split(&[("a", 0), ("b", 100)])));
    assert_eq!(fleet.shares(), ["b 100% x1"]);
    fleet.commit(Command::Delete(key("b")));
    assert!(fleet.shares().is_empty());
}

#[test]
fn specs_and_edits_leave_each_others_things_alone() {
    let mut fleet = Fleet::with_endpoint();
    fleet.apply("own", "");
    for (taken, kind) in [("m", Kind::Model), ("e", Kind::Endpoint)] {
        let (project, specs) = (Name::default_project(), vec![spec(taken, "")]);
        let refused = fleet.try_commit(Command::Apply { project, specs });
        assert_eq!(refused, Err(Rejection::NotOfSpec(kind, key(taken))));
    }
    let (model, endpoint) = (name("own"), name("own"));
    for edit in
        [Edit::DeleteModel { model }, Edit::DeleteEndpoint { endpoint }, undeploy("own", None)]
    {
        assert!(matches!(fleet.edit(edit), Err(Rejection::OfSpec(..))));
    }
}

#[test]
fn a_mutation_that_a_spec_overrides_ends_as_cancelled_and_cannot_undo_the_spec() {
    let mut fleet = Fleet::with_endpoint();
    fleet.apply("own", "");
    let operation = fleet.edit(fleet.mutation("own", "scaling: {min: 3}")).unwrap();
    fleet.submit("own", "scaling: {min: 2}");
    assert_eq!(fleet.ending(operation), Some(Ending::Cancelled));
    fleet.edit_and_settle(Edit::Cancel { deployment: name("own"), operation });
    assert_eq!(fleet.desired("own"), 2);
}

#[test]
fn an_alias_names_one_version_and_a_model_keeps_a_default() {
    let mut fleet = Fleet::with_endpoint();
    let model = || name("m");
    fleet.edit(Edit::AddVersion { model: model(), version: version(&["new"]) }).unwrap();
    assert!(fleet.refusal(Edit::DeleteVersion { model: model(), number: 1 }).contains("default"));
    fleet.edit(Edit::DeleteVersion { model: model(), number: 2 }).unwrap();
    let added = fleet.edit(Edit::AddVersion { model: model(), version: version(&["default"]) });
    assert_eq!(fleet.state.operations[&added.unwrap()].model_version, Some(3));
    let stored = fleet.state.uploaded_model(&key("m")).unwrap();
    let numbers = ["1", "2", "new", "default"].map(|it| stored.version(it).map(|it| it.number));
    assert_eq!(numbers, [Some(1), None, None, Some(3)]);
}

#[test]
fn operations_are_pruned_by_count_and_age_but_never_while_they_run() {
    let mut fleet = Fleet::with_endpoint();
    let running = fleet.edit(deploy("a", "", None)).unwrap();
    let come_and_go = |fleet: &mut Fleet| {
        fleet.edit(create_endpoint("brief")).unwrap();
        fleet.edit(Edit::DeleteEndpoint { endpoint: name("brief") }).unwrap();
    };
    (0..OPERATIONS_KEPT).for_each(|_| come_and_go(&mut fleet));
    assert_eq!(fleet.state.operations.len(), OPERATIONS_KEPT);
    fleet.now = fleet.now + OPERATIONS_KEPT_FOR + Duration::from_secs(1);
    come_and_go(&mut fleet);
    assert_eq!((fleet.state.operations.len(), fleet.ending(running)), (3, None));
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_edits_keep_the_split_whole_and_every_operation_ends(
        steps in prop::collection::vec((0..11u8, 0..3usize, 0..3usize, 0..=5u32), 0..40),
    ) {
        let (mut fleet, names) = (Fleet::with_endpoint(), ["a", "b", "c"]);
        for (step, one, other, fifths) in steps {
            let (one, other) = (names[one], names[other]);
            let stated = split(&[(one, fifths * 20), (other, 100 - fifths * 20)]);
            let stated = stated.filter(|_| one != other);
            let rest = format!("scaling: {{min: {}}}; deployTimeout: 2s", fifths % 3 + 1);
            let edit = match step {
                0 | 1 => deploy(one, &format!("resources: {{gpu: {{share: 0.5}}}}; {rest}"), stated),
                2 => undeploy(one, stated),
                3 => fleet.mutation(one, &rest),
                4 => {
                    let running = fleet.state.deployments.get(&key(one)).and_then(|it| it.operation);
                    Edit::Cancel { deployment: name(one), operation: running.unwrap_or(0) }
                }
                5..=7 => {
                    let _ = fleet.try_commit(match (step, fifths) {
                        (5, _) => Command::SetPaused(fifths == 0),
                        (6, _) => Command::Delete(key(one)),
                        (_, 0) => Command::RemoveMember(NodeId(0)),
                        _ => Command::MarkLost([(NodeId(0), fifths == 1)].into()),
                    });
                    continue;
                }
                _ => {
                    fleet.step();
                    fleet.run(u64::from(step) - 8);
                    continue;
                }
            };
            let mut before = fleet.state.clone();
            if fleet.edit(edit).is_err() {
                before.stamp = fleet.state.stamp;
                prop_assert!(before == fleet.state, "a refused edit changed something");
            }
            let endpoint = &fleet.state.endpoints[&key("e")];
            prop_assert!([0, 100].contains(&endpoint.shares().map(|it| it.1).sum::<u32>()));
            prop_assert!(endpoint.traffic.is_empty() || endpoint.traffic.iter().any(|it| it.1 > 0));
            for (name, _) in endpoint.shares() {
                prop_assert!(fleet.deployment(name.as_str()).phase.wants_replicas());
            }
        }
        fleet.commit(Command::SetPaused(false));
        fleet.commit(Command::MarkLost([(NodeId(0), false)].into()));
        fleet.settle();
        fleet.run(10);
        prop_assert!(fleet.state.operations.values().all(|it| it.ended.is_some()));
        let settled = |phase: &Phase| matches!(phase, Phase::Deployed | Phase::RolledBack(_));
        prop_assert!(fleet.state.deployments.values().all(|it| settled(&it.phase)));
        prop_assert_eq!(fleet.shares().len(), fleet.state.deployments.len());
        prop_assert_eq!(fleet.state.templates.len(), fleet.state.deployments.len());
    }
}
