use berth_gpu::Steward;
use berth_gpu::sim::{Health, Machine, SimulatedGpus};

use super::*;

#[track_caller]
fn assert_fails(verdict: Verdict, problem_part: &str, fix_part: &str) {
    let Verdict::Failed { problem, fix } = &verdict else { panic!("{verdict:?}") };
    assert!(problem.contains(problem_part) && fix.contains(fix_part), "{verdict:?}");
}

fn address() -> Address {
    Address::parse("host.test", 7443).unwrap()
}

#[test]
fn having_no_gpu_is_a_failure_only_where_there_are_cards() {
    assert!(matches!(driver(&Readings::default(), 0), Noted(_)));
    assert_fails(driver(&Readings::default(), 2), "2 NVIDIA cards", "install the NVIDIA driver");
}

#[test]
fn a_lost_card_is_named() {
    let gpus = SimulatedGpus::from(Machine::of("t4", 2));
    let mut steward = Steward::observing(gpus.clone());
    assert_eq!(driver(&steward.read(), 2), Passed("NVML reads 2 GPUs".into()));
    gpus.set(Machine::of("t4", 2).with_health(1, Health::Lost));
    let readings = steward.read();
    assert_fails(driver(&readings, 2), &readings.gpus[1].uuid.to_string(), "dmesg");
}

#[test]
fn only_root_is_expected_to_make_cgroups() {
    assert!(matches!(cgroups(Some("/sys/fs/cgroup/berth".as_ref()), true), Passed(_)));
    assert!(matches!(cgroups(None, false), Noted(_)));
    assert_fails(cgroups(None, true), "cgroup v2", "unified_cgroup_hierarchy");
}

#[test]
fn each_trouble_with_a_disk_has_its_own_fix() {
    let judge = |seen| disk("/data".as_ref(), seen);
    let with = |free, foreign_file| judge(Ok(Disk { free, foreign_file }));
    assert!(matches!(with(Memory::gib(1), None), Passed(_)));
    assert_fails(with(Memory(5 << 20), None), "only 5Mi", "free 1Gi");
    assert_fails(with(Memory::gib(9), Some((7, "/data/x".into()))), "/data/x", "chown -R 7 /data");
    assert_fails(judge(Err(ErrorKind::StorageFull)), "/data", "free 1Gi");
    assert_fails(judge(Err(ErrorKind::PermissionDenied)), "/data", "as root");
    assert_fails(judge(Err(ErrorKind::ReadOnlyFilesystem)), "/data", "remount");
}

#[test]
fn a_failed_handshake_blames_the_firewall_only_if_no_certificate_came() {
    assert!(matches!(scheduler(&address(), Ok(())), Passed(_)));
    for (error, fix) in [
        ("no answer on UDP port 7443", "allow UDP port 7443"),
        ("invalid peer certificate: UnknownIssuer", "another cluster's"),
        ("invalid peer certificate: certificate not valid yet", "set-ntp"),
        ("invalid peer certificate: certificate expired", "set-ntp"),
    ] {
        assert_fails(scheduler(&address(), Err(error.into())), error, fix);
    }
}

#[test]
fn a_refusal_proves_reach_only_where_no_replica_should_listen() {
    let idle = Supervisor { address: address(), replica: None };
    let busy = Supervisor { replica: Some("m-1".into()), ..idle.clone() };
    assert_eq!(supervisor(&busy, Ok(())), None);
    assert_eq!(supervisor(&idle, Err(ErrorKind::ConnectionRefused)), None);
    assert_fails(supervisor(&busy, Err(ErrorKind::ConnectionRefused)).unwrap(), "m-1", "allow TCP");
    assert_fails(
        supervisor(&idle, Err(ErrorKind::TimedOut)).unwrap(),
        "host.test:7443",
        "allow TCP",
    );
}

#[test]
fn skew_is_what_a_slow_call_cannot_explain() {
    let judge =
        |seconds: u64| clock(Timestamp(100_000)..=Timestamp(130_000), Timestamp(seconds * 1000));
    for seconds in [95, 115, 135] {
        assert!(matches!(judge(seconds), Passed(_)), "{seconds}");
    }
    assert_fails(judge(94), "6s ahead of", "set-ntp");
    assert_fails(judge(190), "1m behind", "set-ntp");
}
