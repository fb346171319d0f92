use berth_model::command::{CLUSTER_VERSION, Command, SchedulerRecord};
use berth_model::ids::{Address, Name, NodeId};
use berth_model::routes::{RouteTable, RouteUpdate};
use berth_model::state::Quota;
use berth_model::units::Amount;

use super::fleet::{Fleet, key, spec};

#[test]
fn routes_that_came_in_an_earlier_format_are_filled_in_with_no_change_to_wait_for() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.apply("m", "");
    let (whole, mut table) = (fleet.state.all_routes(), RouteTable::default());
    let mut earlier = whole.clone();
    earlier.endpoints.get_mut(&key("m")).unwrap().as_mut().unwrap().splits[0].served.0 = None;
    table.merge(earlier);
    assert_eq!(table.merge(RouteUpdate { complete: false, ..whole.clone() }), None);
    assert_eq!(table.merge(whole), Some(vec![key("m")]));
}

#[test]
fn all_routes_are_sent_again_once_the_last_scheduler_is_upgraded() {
    let record = |version| SchedulerRecord { address: Address::parse("h", 1).unwrap(), version };
    let (mut fleet, ids) = (Fleet::of(&[]), [NodeId(8), NodeId(9)]);
    fleet.state.version = 2;
    fleet.state.schedulers.extend(ids.map(|id| (id, record(2))));
    let upgrade = |id| fleet.try_commit(Command::RecordScheduler(id, record(CLUSTER_VERSION)));
    assert_eq!(ids.map(upgrade).map(|touched| touched.unwrap().everyone), [false, true]);
}

#[test]
fn a_renamed_gpu_type_waits_for_every_scheduler_to_know_its_new_name() {
    for (kind, needed) in [("v100-sxm2-16gb", [3, 3]), ("p100", [3, 3]), ("t4", [1, 2])] {
        let specs = vec![spec("m", &format!("resources: {{gpu: {{type: {kind}}}}}"))];
        let quota = Quota { cpu: None, gpus: [(kind.parse().unwrap(), Amount::ONE)].into() };
        let project = Name::default_project();
        let commands =
            [Command::Apply { project: project.clone(), specs }, Command::SetQuota(project, quota)];
        assert_eq!(commands.map(|it| it.since_version()), needed, "{kind}");
    }
}
