//! Ends what a supervisor left behind, should it have been killed.

use std::ffi::OsStr;
use std::time::Duration;

use berth_engine::{Engine, Recipe};
use berth_supervisor::cgroup::Cgroup;
use berth_supervisor::protocol::Launch;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Returns once no process of the replica remains, however long that takes: until then its GPUs
/// are not free.
pub async fn clear(launch: &Launch) {
    if let Some(plan) = &launch.container {
        let name = Recipe::name_for(launch.host.id, &launch.replica);
        if async { Engine::connect(&plan.socket).await?.remove(&name).await }.await.is_err() {
            // The container itself is removed when the engine is back.
            kill_all(launch, None).await;
        }
    }
    kill_all(launch, launch.cgroup.as_ref()).await;
}

async fn kill_all(launch: &Launch, cgroup: Option<&Cgroup>) {
    let mut pause = Duration::from_millis(2);
    loop {
        let found = match cgroup {
            Some(cgroup) if cgroup.remove() => return,
            Some(cgroup) => cgroup.processes(),
            None => {
                let marks = launch.marks();
                match tokio::task::spawn_blocking(move || marked(&marks)).await {
                    Ok(found) if !found.is_empty() => found,
                    _ => return,
                }
            }
        };
        for pid in found {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(1));
    }
}

/// Without a cgroup, the environment is the only proof that a process is ours.
fn marked(marks: &[(&str, String)]) -> Vec<i32> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let ours = processes.filter(|process| {
        let env = process.environ().unwrap_or_default();
        marks
            .iter()
            .all(|(name, value)| env.get(OsStr::new(name)).is_some_and(|found| found == &**value))
    });
    ours.map(|process| process.pid).collect()
}
