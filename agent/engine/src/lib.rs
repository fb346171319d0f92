//! Docker and Podman, through their APIs. The agent pulls and cleans up with it, and a supervisor
//! runs its one container.

mod container;
pub mod gpus;
mod image;

mod network;
mod raw;
mod recipe;

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bollard::errors::Error;
use bollard::{API_DEFAULT_VERSION, Docker};

pub use self::container::{Exit, Listed, Running};
pub use self::image::{Login, Pulled, follows_latest};
pub use self::network::{check_firewall, guard_network};
pub use self::recipe::{Bind, Reach, Recipe};

/// For an answer to begin. Making a container from a large image can take minutes.
const REQUEST_LIMIT: Duration = Duration::from_secs(600);
const GREETING_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Engine {
    api: Docker,
    pub socket: PathBuf,
    is_podman: bool,
    /// Such as `Docker 28.2.2`.
    pub name: String,
}

/// The first of the usual sockets that exists.
pub fn find_socket() -> Option<PathBuf> {
    let run_dirs = [std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from), Some("/run".into())];
    let sockets = |dir: PathBuf| ["docker.sock", "podman/podman.sock"].map(|name| dir.join(name));
    let mut candidates = run_dirs.into_iter().flatten().flat_map(sockets);
    candidates.find(|path| path.metadata().is_ok_and(|it| it.file_type().is_socket()))
}

impl Engine {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let greeting = async {
            let raw::Greeting { api, is_podman, version } = raw::greet(socket).await?;
            let agreed = if api < *API_DEFAULT_VERSION { &api } else { API_DEFAULT_VERSION };
            let api = Docker::connect_with_unix(
                &socket.to_string_lossy(),
                REQUEST_LIMIT.as_secs(),
                agreed,
            )?;
            let name = format!("{} {version}", if is_podman { "Podman" } else { "Docker" });
            anyhow::Ok(Self { api, socket: socket.to_owned(), is_podman, name })
        };
        let answer = tokio::time::timeout(GREETING_LIMIT, greeting).await;
        (answer.unwrap_or_else(|_| Err(anyhow!("it does not answer"))))
            .with_context(|| socket.display().to_string())
            .context(Unreachable)
    }
}

/// Marks an error as being no answer of the engine's.
#[derive(Debug)]
pub struct Unreachable;

impl std::fmt::Display for Unreachable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("cannot reach the container engine")
    }
}

/// The engine's own words, without the client's wrapping.
fn plain(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => anyhow!("{}", message.trim()),
        other => anyhow::Error::from(other).context(Unreachable),
    }
}

fn unless_missing<T>(answer: Result<T, Error>) -> Result<Option<T>> {
    match answer {
        Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        other => other.map(Some).map_err(plain),
    }
}

/// Runs one of the host's administration tools, which a service's PATH may leave out.
async fn run_tool(program: &str, args: &[&str]) -> Result<()> {
    const LIMIT: Duration = Duration::from_secs(120);
    let inherited = std::env::var("PATH").map_or(String::new(), |path| path + ":");
    let mut command = tokio::process::Command::new(program);
    command.args(args).env("PATH", inherited + "/usr/sbin:/usr/bin:/sbin:/bin");
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(LIMIT, running).await;
    let output = output.with_context(|| format!("{program} did not finish"))?;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    let said = said.lines().rfind(|line| line.to_lowercase().contains("error")).unwrap_or(&said);
    ensure!(output.status.success(), "{program} failed: {}", said.trim());
    Ok(())
}
