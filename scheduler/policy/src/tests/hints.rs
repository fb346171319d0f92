use super::fleet::{Fleet, usage};

/// The warnings of one replica with these readings, beyond that it is alone.
fn hints(
    rest: &str,
    scaling: &str,
    (cpu, gpu): (u32, u32),
    (running, waiting): (u32, u32),
) -> String {
    let mut fleet = Fleet::scaling(1, rest, scaling);
    fleet.newcomers = Default::default();
    fleet.usage = usage(cpu, Some(gpu));
    (fleet.gateways[0].running, fleet.gateways[0].waiting) = (running, waiting);
    fleet.run(90);
    let mut warnings = fleet.explain("m").warnings;
    warnings.retain(|it| !it.starts_with("losing"));
    warnings.join("\n")
}

#[test]
fn a_single_threaded_server_on_many_cpus_is_told_to_add_workers() {
    let eight_cpus = |cpu, running| hints("resources: {cpu: 8}", "max: 4", (cpu, 0), (running, 0));
    assert!(eight_cpus(12, 30).ends_with("add workers, or ask for less CPU"));
    assert_eq!(eight_cpus(12, 1), "", "nothing piles up");
    assert_eq!(eight_cpus(45, 30), "", "it uses several");
}

#[test]
fn a_gpu_that_one_request_fills_is_told_to_scale_on_something_else() {
    let one_gpu =
        |scaling, gpu, running| hints("resources: {gpu: 1}", scaling, (1, gpu), (running, 0));
    assert!(one_gpu("max: 4", 100, 1).ends_with("scale on concurrency or adaptive"));
    assert_eq!(one_gpu("max: 4", 30, 1), "");
    assert_eq!(one_gpu("max: 4", 100, 20), "");
    assert_eq!(one_gpu("max: 4, adaptive: {}", 100, 1), "");
}

#[test]
fn a_queue_behind_idle_looking_replicas_is_pointed_out() {
    let limited = |cpu| hints("concurrencyLimit: 2", "max: 4", (cpu, 0), (2, 9));
    assert!(limited(10).contains("raise concurrencyLimit"));
    assert_eq!(limited(90), "");
}
