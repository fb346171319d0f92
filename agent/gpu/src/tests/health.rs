use berth_model::hardware::{Link, Share};
use berth_model::units::{Load, Memory};

use super::*;
use crate::XidRule;
use crate::roster::ERRING_LIMIT;
use crate::sim::{Driver, Health, Process};
use crate::stalls::{FIRST_REST, LONGEST_REST};
use crate::visits::SUSPECT_FOR;

fn raise(host: &Host, card: usize, code: u64, instance: Option<u32>) {
    host.card(card, |card| card.xids.push((code, instance)));
}

fn restarted(host: &mut Host) -> Vec<ReplicaId> {
    host.remedies().into_iter().map(|(id, _)| id).collect()
}

fn quarantined(readings: &Readings) -> Vec<bool> {
    readings.gpus.iter().map(|gpu| gpu.quarantined).collect()
}

#[test]
fn a_contained_error_restarts_the_replica_and_keeps_the_card() {
    let mut host = Host::watching(Machine::of("h100-80gb", 2));
    host.run("a", 0, Part::Whole, PID);
    host.run("b", 1, Part::Whole, PID + 1);
    let healthy = host.settle().gpus;
    [94, 13, 45].into_iter().for_each(|code| raise(&host, 1, code, None));
    let reason = "GPU-sim-test-1 reported XID 94".into();
    assert_eq!(host.remedies(), [(id("b"), Remedy::Restart { server: PID + 1, reason })]);
    assert_eq!(host.settle().gpus, healthy);
}

#[test]
fn an_application_error_spares_the_neighbours() {
    let mut host = Host::managing(Machine::of("h100-80gb", 2));
    host.run("a", 0, small(0), PID);
    host.run("b", 0, small(1), PID + 1);
    raise(&host, 0, 31, Some(2));
    assert_eq!(restarted(&mut host), [id("b")]);
    raise(&host, 0, 31, None);
    assert_eq!(restarted(&mut host), []);

    host.run("c", 1, Part::Share(Share(500)), PID + 2);
    raise(&host, 1, 31, None);
    assert_eq!(restarted(&mut host), [id("c")]);
    host.run("d", 1, Part::Share(Share(500)), PID + 3);
    raise(&host, 1, 31, None);
    assert_eq!(restarted(&mut host), []);

    host.stop("d");
    host.card(1, |it| it.work.processes.push(Process::new(PID + 9, Memory::gib(1), Load(0))));
    raise(&host, 1, 31, None);
    assert_eq!(restarted(&mut host), []);
}

#[test]
fn a_stranger_that_has_just_left_or_is_on_another_partition_may_have_raised_the_xid() {
    let mut host = Host::watching(
        Machine::of("h100-80gb", 2).with_partitions(1, &[("1g.10gb", 0), ("1g.10gb", 1)]),
    );
    let partition = Part::Partition(host.gpu(1).partitions()[0].uuid.clone());
    host.run("a", 0, Part::Share(Share(500)), PID);
    host.run("b", 1, partition, PID + 1);
    let stranger = Process::new(PID + 9, Memory::gib(2), Load(0));
    host.card(0, |card| card.work.processes.push(stranger));
    host.card(1, |card| card.instance_mut(2).unwrap().work.processes.push(stranger));
    host.settle();

    host.now += SUSPECT_FOR * 2;
    host.card(0, |card| card.work.processes.clear());
    (0..2).for_each(|card| raise(&host, card, 31, None));
    assert_eq!(restarted(&mut host), []);
    raise(&host, 0, 31, None);
    raise(&host, 1, 31, Some(1));
    assert_eq!(restarted(&mut host), [id("a"), id("b")]);
}

#[test]
fn the_successor_of_a_server_that_died_of_its_xid_is_not_restarted() {
    for is_read_before_the_restart in [true, false] {
        let mut host = Host::watching(h100());
        host.run("a", 0, Part::Whole, PID);
        raise(&host, 0, 31, None);
        if is_read_before_the_restart {
            host.settle();
        }
        host.demand.tenants.get_mut(&id("a")).unwrap().server = Some(PID + 1);
        assert_eq!(restarted(&mut host), []);
        raise(&host, 0, 31, None);
        assert_eq!(restarted(&mut host), [id("a")]);
    }
}

#[test]
fn a_denied_card_does_not_hide_the_loss_of_another() {
    for (was_seen, loss) in [(true, Health::Lost), (false, Health::Lost), (false, Health::Vanished)]
    {
        let first = if was_seen { Health::Working } else { Health::Forbidden };
        let mut host = Host::watching(Machine::of("l4", 3).with_health(2, first));
        host.card(2, |card| card.health = Health::Forbidden);
        host.settle();
        host.card(0, |card| card.health = loss);
        let readings = host.after(ERRING_LIMIT);
        assert_eq!(quarantined(&readings), [true, false, false][..2 + usize::from(was_seen)]);
    }
}

#[test]
fn a_card_that_keeps_erring_is_lost_only_if_others_answer() {
    let mut host = Host::watching(Machine::of("l4", 2));
    (0..2).for_each(|card| host.card(card, |card| card.health = Health::Erring));
    assert_eq!(quarantined(&host.after(ERRING_LIMIT * 2)), [false, false]);
    host.card(1, |card| card.health = Health::Working);
    assert_eq!(quarantined(&host.after(ERRING_LIMIT / 2)), [false, false]);
    assert_eq!(quarantined(&host.after(ERRING_LIMIT / 2)), [true, false]);
    host.card(0, |card| card.health = Health::Working);
    assert_eq!(host.gpu(0).fault, None);
}

#[test]
fn a_slow_card_is_set_aside_for_longer_each_time_and_the_others_are_read() {
    let mut host = Host::watching(Machine::of("l4", 2));
    let healthy = host.settle();
    host.card(0, |card| card.health = Health::Slow);
    host.settle();
    let readings = host.after(FIRST_REST / 2);
    assert_fault(&readings.gpus[0].fault, "kept the driver waiting");
    assert_eq!((quarantined(&readings), &readings.driver_fault), (vec![false; 2], &None));
    assert_eq!(
        (&readings.gpus[1].fault, readings.usage.into_keys().collect()),
        (&None, vec![uuid(1)])
    );

    host.after(FIRST_REST);
    host.card(0, |card| card.health = Health::Working);
    assert!(host.after(FIRST_REST * 2).gpus[0].fault.is_some());
    assert_eq!(host.after(LONGEST_REST), healthy);
}

#[test]
fn a_card_whose_xid_comes_with_slow_calls_is_not_asked_until_it_is_cleared() {
    for (code, health) in [(119, Health::Working), (48, Health::Slow)] {
        let mut host = Host::watching(Machine::of("l4", 2));
        let healthy = host.settle();
        raise(&host, 0, code, None);
        host.card(0, |card| card.health = health);
        assert!(!host.settle().usage.contains_key(&uuid(0)));
        host.card(0, |card| card.health = Health::Working);
        let later = host.after(LONGEST_REST * 2);
        assert_eq!((quarantined(&later), later.usage.len()), (vec![true, false], 1));
        host.demand.cleared.insert(uuid(0), 1);
        assert_eq!(host.settle(), healthy);
    }
}

#[test]
fn an_agent_that_starts_without_the_driver_knows_that_the_host_had_cards() {
    let mut host = Host::watching(h100());
    host.gpus.set(h100().with_driver(Driver::NotLoaded));
    host.restart();
    assert_fault(&host.settle().driver_fault, "delete the file `gpus`");

    host.disk.lock().ledger = Ledger::default();
    host.claim("a", 0, Part::Whole, Stage::Assigned);
    host.restart();
    assert_fault(&host.settle().driver_fault, "not loaded");
    assert_eq!(host.stop("a"), Readings::default());
}

#[test]
fn a_quarantine_survives_a_restart_and_each_order_clears_it_once() {
    let mut host = Host::watching(Machine::of("h100-80gb", 2));
    raise(&host, 0, 48, None);
    raise(&host, 0, 119, None);
    let condemned = host.settle();
    assert_eq!(quarantined(&condemned), [true, false]);
    assert_fault(&condemned.gpus[0].fault, "XID 48");
    host.gpus.update(Machine::reboot);
    host.restart();
    assert_eq!(host.settle(), condemned);
    host.assert_refused(0, Part::Whole, "XID 48");

    host.demand.cleared.insert(uuid(0), 7);
    assert_eq!(host.gpu(0).fault, None);
    raise(&host, 0, 48, None);
    host.settle();
    host.restart();
    assert_eq!(host.settle(), condemned);
}

#[test]
fn a_need_for_a_reset_ends_with_a_reboot_or_with_the_drivers_advice() {
    let mut host = Host::watching(h100());
    raise(&host, 0, 119, None);
    host.settle();
    host.restart();
    assert_fault(&host.gpu(0).fault, "XID 119");
    host.gpus.update(Machine::reboot);
    assert!(!host.gpu(0).quarantined);

    raise(&host, 0, 95, None);
    host.card(0, |card| card.needs_reset = true);
    host.settle();
    assert_fault(&host.gpu(0).fault, "XID 95");
    host.demand.cleared.insert(uuid(0), 1);
    assert_fault(&host.gpu(0).fault, "asks for a reset");
    host.card(0, Card::reset);
    assert_eq!(host.gpu(0).fault, None);
}

#[test]
fn an_operator_can_reclass_an_xid() {
    let xids = ["48=ignore", "13=hardware"].map(|rule| rule.parse().unwrap()).into();
    let mut host = Host::new(Machine::of("l4", 2), Rules { xids, ..Rules::default() });
    raise(&host, 0, 48, None);
    raise(&host, 1, 13, None);
    assert_eq!(quarantined(&host.settle()), [false, true]);
    for bad in ["", "13", "13=", "=ignore", "-1=ignore", "13=fatal"] {
        assert!(bad.parse::<XidRule>().unwrap_err().to_string().contains("13=ignore"));
    }
}

#[test]
fn a_lost_or_vanished_card_keeps_its_place_until_it_returns() {
    for health in [Health::Lost, Health::Vanished] {
        let mut host = Host::watching(Machine::of("a100-40gb", 3));
        let healthy = host.settle();
        host.card(1, |card| card.health = health);
        let broken = host.settle();
        assert_eq!((quarantined(&broken), &broken.driver_fault), (vec![false, true, false], &None));
        assert_eq!((&broken.gpus[0], &broken.gpus[2]), (&healthy.gpus[0], &healthy.gpus[2]));
        host.card(1, |card| card.health = Health::Working);
        assert_eq!(host.settle(), healthy);
    }
}

#[test]
fn a_missing_card_is_listed_across_restarts_until_it_is_cleared() {
    let mut host = Host::watching(Machine::of("l4", 2));
    host.card(1, |card| card.health = Health::Vanished);
    host.settle();
    host.restart();
    assert!(host.gpu(1).quarantined);
    host.demand.cleared.insert(uuid(1), 1);
    assert_eq!(quarantined(&host.settle()), [false]);
}

#[test]
fn a_card_that_was_never_readable_is_still_mentioned() {
    let readings = Host::watching(Machine::of("l4", 2).with_health(0, Health::Lost)).settle();
    assert_eq!((readings.gpus.len(), &readings.gpus[0].fault), (1, &None));
    assert_fault(&readings.driver_fault, "1 GPU ");
}

#[test]
fn lost_access_is_not_taken_for_broken_hardware() {
    for health in [Health::Forbidden, Health::Vanished] {
        let mut host = Host::watching(Machine::of("l4", 2));
        (0..2).for_each(|card| host.card(card, |card| card.health = health));
        let readings = host.settle();
        assert_eq!(quarantined(&readings), [false; 2]);
        assert_fault(&readings.gpus[0].fault, "check its access");
    }
}

#[test]
fn a_missing_driver_is_a_fault_only_where_there_were_gpus() {
    let unloaded = h100().with_driver(Driver::NotLoaded);
    assert_eq!(Host::watching(unloaded.clone()).settle(), Readings::default());
    let mut host = Host::watching(h100());
    host.gpus.set(unloaded);
    let readings = host.settle();
    assert!(readings.driver_fault.is_some() && readings.usage.is_empty());
    assert_eq!(
        (&readings.gpus[0].fault, quarantined(&readings)),
        (&readings.driver_fault, vec![false])
    );
}

#[test]
fn another_order_or_a_failed_reading_changes_nothing() {
    let first = Machine::of("a100-40gb", 2).with_partitions(0, &[("1g.5gb", 6), ("3g.20gb", 0)]);
    let mut host = Host::watching(first.clone());
    let before = host.settle().gpus;
    let mut second = first.unprivileged();
    second.cards[0].partitions.as_mut().unwrap().reverse();
    second.cards.reverse();
    host.gpus.set(second);
    assert_eq!(host.settle().gpus, before);
}

#[test]
fn cards_without_nvlink_are_ranked_by_their_pcie_path() {
    let links =
        |kind| Host::watching(Machine::of(kind, 6)).gpu(0).links.into_values().collect::<Vec<_>>();
    assert_eq!(links("h100-80gb"), [Link::NvLink; 5]);
    let (near, far) = (Link::NumaNode, Link::System);
    assert_eq!(links("l4"), [Link::OneSwitch, near, near, far, far]);
}
