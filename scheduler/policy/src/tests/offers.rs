use berth_model::access::Secret;
use berth_model::command::Command;
use berth_model::hardware::Slicing;
use berth_model::ids::NodeId;

use super::fleet::{Fleet, key, spec, wanting};

fn check(fleet: &Fleet, gpu: &str) -> Result<(), String> {
    crate::check_offered(fleet.view(), &key("m"), &spec("m", &wanting(gpu, 1)))
}

#[test]
fn an_unknown_type_or_profile_is_refused_with_what_the_fleet_offers() {
    let mut fleet = Fleet::managed(&[("a", 1), ("a", 1)]);
    fleet.change_cards(1, |gpu| {
        (gpu.kind, gpu.slicing) = ("l4".parse().unwrap(), Slicing::Unsupported)
    });
    for (gpu, problem) in [
        ("type: t4", "resources.gpu.type: no host has t4"),
        ("mig: 1g.5gb", "resources.gpu.mig: no host offers 1g.5gb"),
        ("type: l4, mig: 1g.10gb", "resources.gpu.mig: no host offers 1g.10gb on l4"),
    ] {
        let has =
            "h100-80gb (MIG: 1g.10gb, 1g.10gb+me, 1g.20gb, 2g.20gb, 3g.40gb, 4g.40gb, 7g.80gb), l4";
        assert_eq!(check(&fleet, gpu), Err(format!("{problem}; the fleet has {has}")));
    }
    for gpu in ["type: l4, share: 0.5", "type: h100, mig: 3g.40gb", "count: 8"] {
        assert_eq!(check(&fleet, gpu), Ok(()));
    }
}

#[test]
fn a_profile_that_berth_may_not_make_names_the_flag() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    fleet.change_cards(0, |gpu| gpu.slicing = Slicing::NotAllowed);
    fleet.change_cards(0, Fleet::slice_into_sevenths);
    assert!(check(&fleet, "mig: 3g.40gb").unwrap_err().contains("`--mig manage`"));
    assert_eq!(check(&fleet, "mig: 1g.10gb"), Ok(()));
}

#[test]
fn hardware_that_may_yet_be_there_is_waited_for() {
    assert_eq!(check(&Fleet::of(&[]), "type: l4"), Ok(()));

    let mut fleet = Fleet::of(&[("a", 0), ("a", 1)]);
    fleet.silent.insert(NodeId(1));
    fleet.change_cards(1, |gpu| gpu.slicing = Slicing::Blocked("reset needed".into()));
    assert_eq!(check(&fleet, "type: h100, mig: 1g.10gb"), Ok(()));
    fleet.change_cards(1, |gpu| {
        (gpu.slicing, gpu.fault) = (Slicing::Unsupported, Some("lost".into()))
    });
    assert_eq!(check(&fleet, "type: h100, mig: 1g.10gb"), Ok(()));

    assert!(check(&fleet, "type: l4").is_err());
    fleet.host_use.entry(NodeId(0)).or_default().driver_fault = Some("not loaded".into());
    fleet.settle();
    assert_eq!(check(&fleet, "type: l4"), Ok(()));
}

#[test]
fn a_deployment_can_be_changed_while_its_hardware_is_away() {
    let mut fleet = Fleet::of(&[("a", 1)]);
    let set_token = |value: &str| Command::SetSecret(key("token"), Some(Secret(value.into())));
    fleet.commit(set_token("old"));
    fleet.apply("m", &format!("{}; env: {{TOKEN: {{secret: token}}}}", wanting("type: h100", 1)));
    fleet.change_host(0, |host| host.gpus.clear());
    assert_eq!(check(&fleet, "type: h100"), Ok(()));
    assert!(check(&fleet, "type: h100, count: 2").unwrap_err().ends_with("the fleet has no GPU"));
    let before = fleet.deployment("m").version.template;
    fleet.commit(set_token("new"));
    assert_ne!(fleet.deployment("m").version.template, before);
}
