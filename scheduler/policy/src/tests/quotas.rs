use berth_model::command::{Command, Decision};
use berth_model::ids::Name;
use berth_model::state::Quota;
use berth_model::units::{Amount, Cpu};

use super::fleet::{Fleet, key, usage, wanting};

impl Fleet {
    pub fn limit(&mut self, cpus: Option<u64>, gpus: Option<u64>) {
        let gpus = gpus.map(|count| ("h100-80gb".parse().unwrap(), Amount::whole(count)));
        let quota = Quota { cpu: cpus.map(Cpu::cores), gpus: gpus.into_iter().collect() };
        self.commit(Command::SetQuota(Name::default_project(), quota));
    }
}

#[test]
fn growth_stops_at_what_the_project_holds_now_and_goes_on_when_that_falls() {
    let mut fleet = Fleet::scaling(1, "resources: {gpu: 2}", "max: 20");
    fleet.apply("other", "resources: {gpu: 1}; scaling: {min: 3, max: 20}");
    fleet.limit(None, Some(10));
    fleet.usage_of.insert(fleet.replicas("m")[0].id.clone(), usage(900, Some(0)));
    fleet.run(40);
    assert_eq!((fleet.desired("m"), fleet.explain("m").pending), (3, None));
    fleet.assert_explains(
        "it cannot grow: project default has a quota of 10 h100-80gb GPUs, which leaves room for 3",
    );
    fleet.commit(Command::Delete(key("other")));
    fleet.settle();
    assert_eq!(fleet.replicas("m").len(), 5);
}

#[test]
fn a_min_beyond_the_quota_is_pending_and_a_lowered_quota_stops_nothing() {
    let mut fleet = Fleet::of(&[("a", 0)]);
    fleet.limit(Some(5), None);
    fleet.apply("m", "resources: {cpu: 2}; scaling: {min: 3}");
    assert_eq!(
        fleet.pending("m"),
        "project default has a quota of 5 CPUs, which one more replica would pass"
    );
    fleet.limit(Some(1), None);
    fleet.settle();
    assert_eq!(fleet.replicas("m").len(), 2);
    fleet.limit(None, None);
    fleet.settle();
    assert_eq!(fleet.replicas("m").len(), 3);
}

#[test]
fn slices_and_shares_count_as_their_part_of_a_gpu() {
    for (gpu, fitting) in [("mig: 1g.10gb", 7), ("mig: 3g.40gb", 2), ("share: 0.1", 10)] {
        let mut fleet = Fleet::managed(&[("a", 4)]);
        fleet.limit(None, Some(1));
        fleet.apply("m", &wanting(gpu, 12));
        assert_eq!(fleet.replicas("m").len(), fitting, "{gpu}");
    }
}

#[test]
fn a_placement_decided_before_the_quota_was_set_does_not_apply() {
    let mut fleet = Fleet::scaling(1, "", "");
    fleet.submit("m", "scaling: {min: 4}");
    let decisions: Vec<Decision> = crate::plan(fleet.view(), &mut [key("m")].into()).decisions;
    fleet.limit(Some(2), None);
    fleet.commit(Command::Decide(decisions));
    assert_eq!(fleet.replicas("m").len(), 2);
}

#[test]
fn growth_leaves_an_update_the_room_for_its_replacements() {
    let mut fleet = Fleet::scaling(1, "", "max: 20");
    fleet.limit(Some(3), None);
    fleet.usage = usage(100, None);
    fleet.run(60);
    fleet.apply("m", "scaling: {max: 20}; args: [new]");
    assert_eq!((fleet.desired("m"), fleet.state.templates.len()), (3, 2));
    fleet.limit(Some(4), None);
    fleet.settle();
    assert_eq!((fleet.desired("m"), fleet.state.templates.len()), (4, 1));
}
