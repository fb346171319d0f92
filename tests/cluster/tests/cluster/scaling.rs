//! Scaling on measured load. GPU readings come through the real NVML code.

use std::time::{Duration, Instant};

use berth_gpu::sim::Machine;
use berth_model::api::DeploymentStatus;
use berth_model::units::Load;
use berth_nvml_standin::StandIn;

use crate::harness::{Dev, Sandbox, Traffic, assert_has, last_resize, until};

const GPUS: usize = 4;
const WINDOW: Duration = Duration::from_secs(5);

/// A quarter of a core, so that 25 in the model's `cpu` file is 10% and 225 is 90%.
fn gpu_spec(metrics: &str) -> String {
    format!(
        "resources: {{cpu: 0.25, memory: 64Mi, gpu: {{count: 1}}}}\n\
         scaling: {{max: 2, utilization: {{interval: 1s, window: {}s, {metrics}}}}}",
        WINDOW.as_secs()
    )
}

fn at_duty(percent: u32) -> Machine {
    let idle = Machine::of("h100-80gb", GPUS as u32);
    (0..GPUS).fold(idle, |machine, card| machine.with_load(card, Load::percent(percent)))
}

pub async fn dev_with_nvml(machine: &Machine) -> (Dev, StandIn) {
    let mut sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("nvml")).unwrap();
    let nvml = StandIn::install(&sandbox.path("nvml"), machine);
    sandbox.env = nvml.env();
    (Dev::start_in(sandbox, "--cpus 8").await, nvml)
}

#[tokio::test]
async fn a_busy_gpu_grows_and_only_a_quiet_window_shrinks() {
    let (dev, nvml) = dev_with_nvml(&at_duty(90)).await;
    dev.sandbox.write("m/cpu", "25");
    dev.deploy("m", &gpu_spec("")).await;
    let traffic = Traffic::start(&dev.caller().await, "/e/m/", 1).await;
    let grown =
        dev.until("m", "it has grown", |it| it.ready == 2 && it.reason.contains("GPU 180%")).await;
    assert_has(last_resize(&grown), "GPU 90% summed over ready replicas / target 60% -> 2");

    let quiet_since = Instant::now();
    nvml.set(&at_duty(10));
    dev.until("m", "it has shrunk", |it| it.desired == 1).await;
    // The last busy interval may have ended just before the load fell.
    assert!(quiet_since.elapsed() > WINDOW - Duration::from_secs(1), "{:?}", quiet_since.elapsed());
    dev.until("m", "the surplus is gone", |it| it.replicas.len() == 1).await;
    traffic.assert_no_failure().await;
}

#[tokio::test]
async fn a_busy_cpu_grows_beside_an_idle_gpu() {
    let (dev, _nvml) = dev_with_nvml(&at_duty(10)).await;
    dev.sandbox.write("m/cpu", "225");
    dev.deploy("m", &gpu_spec("")).await;
    let grown =
        dev.until("m", "it has grown", |it| it.ready == 2 && it.gpu_percent == Some(10.0)).await;
    assert!(last_resize(&grown).starts_with("CPU "), "{grown:#?}");
}

#[tokio::test]
async fn with_only_cpu_named_a_busy_gpu_does_not_grow() {
    let (dev, _nvml) = dev_with_nvml(&at_duty(90)).await;
    dev.deploy("cpu-only", &gpu_spec("cpu: 60")).await;
    dev.until("cpu-only", "its GPU is busy", |it| it.gpu_percent == Some(90.0)).await;
    // Deployed later on equally busy GPUs, so its growth shows that the other has had its chance.
    dev.deploy("both", &gpu_spec("")).await;
    dev.until("both", "it has grown", |it| it.ready == 2 && it.reason.contains("GPU 180%")).await;
    let unmoved = dev.deployment("cpu-only").await;
    assert_eq!((unmoved.desired, unmoved.resizes.len()), (1, 1), "{unmoved:#?}");
    assert!(unmoved.reason.starts_with("CPU "), "{}", unmoved.reason);
}

#[tokio::test]
async fn a_slow_start_causes_no_runaway() {
    let (dev, _nvml) = dev_with_nvml(&at_duty(100)).await;
    dev.deploy("m", &gpu_spec("").replace("max: 2", "max: 1")).await;
    // New replicas now load for ever, with their CPU and GPU flat out.
    dev.sandbox.write("m/loading", "");
    dev.sandbox.write("m/cpu", "100");
    dev.deploy("m", &gpu_spec("gpu: 60").replace("max: 2", "max: 100")).await;
    let held = dev.until("m", "many intervals have passed", |it| {
        assert!(it.desired <= 100u32.div_ceil(60), "{it:#?}");
        it.replicas.get(1).is_some_and(|starting| starting.age_seconds >= 8)
    });
    assert_eq!(held.await.ready, 1);
    dev.sandbox.remove("m/loading");
    dev.until("m", "two busy replicas ask for four", |it| it.desired >= 4).await;
}

/// The model burns its CPU in children that live for milliseconds.
async fn exited_children_count(sandbox: Sandbox) {
    let dev = Dev::start_in(sandbox, "").await;
    dev.sandbox.write("m/cpu", "200");
    dev.deploy("m", "resources: {cpu: 0.25}").await;
    let near_80 =
        |it: &DeploymentStatus| it.cpu_percent.is_some_and(|cpu| (68.0..92.0).contains(&cpu));
    dev.until("m", "CPU reads about 80%", near_80).await;
    dev.sandbox.remove("m/cpu");
    dev.until("m", "CPU reads about 0%", |it| it.cpu_percent.is_some_and(|cpu| cpu < 8.0)).await;
}

#[tokio::test]
async fn cpu_includes_exited_children() {
    exited_children_count(Sandbox::new()).await;
}

#[tokio::test]
async fn cpu_includes_exited_children_for_an_ordinary_user() {
    exited_children_count(Sandbox::unprivileged()).await;
}

#[tokio::test]
async fn the_demo_follows_its_wave_as_an_ordinary_user() {
    let sandbox = Sandbox::unprivileged();
    let mut demo = sandbox.start("demo", "dev --demo --http-port 0 --https-port 0");
    let has_grown =
        |log: &String| (3..=10).any(|n| log.contains(&format!(" {n}/{n} replicas ready")));
    let log = until("it has three replicas or more", async || demo.log(), has_grown).await;
    assert!(
        log.lines()
            .filter(|line| line.contains("answered"))
            .all(|line| line.ends_with(" 0 failed")),
        "{log}"
    );
    // With the default data directory, the CLI needs no configuration.
    assert_has(&Sandbox::run(sandbox.command("status")).await.ok(), "4 simulated");
    demo.stop(nix::sys::signal::Signal::SIGINT).await;
    assert_eq!(sandbox.processes(), []);
}
