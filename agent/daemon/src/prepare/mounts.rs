//! The host's folders that a container gets.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use berth_engine::Bind;
use berth_model::ids::Name;
use berth_model::spec::Mount;

use crate::hosting::AllowedPath;

/// The agent's own folders hold its keys, and every project's secrets and files.
pub fn check_clear_of(allowed: &[AllowedPath], own: &[&Path]) -> Result<()> {
    for AllowedPath { root, .. } in allowed {
        let real = fs::canonicalize(root).unwrap_or(root.clone());
        for dir in own {
            let dir = fs::canonicalize(dir)?;
            ensure!(
                !dir.starts_with(&real) && !real.starts_with(&dir),
                "--allow-path {} would open the agent's own {} to every project; allow a folder beside it",
                root.display(),
                dir.display()
            );
        }
    }
    Ok(())
}

/// `allowed` is `None` where any path will do.
pub fn of_host(mount: &Mount, allowed: Option<&[AllowedPath]>) -> Result<Bind> {
    let bind = |source: PathBuf| {
        if let Some(below) = mounted_below(&source).filter(|_| !mount.writable) {
            bail!(
                "{} is another file system, which a read-only mount would leave out; mount that by itself",
                below.display()
            );
        }
        Ok(Bind { source, target: mount.path.clone(), writable: mount.writable })
    };
    let resolved = fs::canonicalize(&mount.host);
    let Some(allowed) = allowed else { return bind(resolved?) };
    let real =
        |it: &AllowedPath| Some(AllowedPath { root: fs::canonicalize(&it.root).ok()?, ..*it });
    let source = match resolved {
        // Whether a path exists is the operator's business, unless it is an allowed one.
        Err(error) if allowed.iter().any(|it| Path::new(&mount.host).starts_with(&it.root)) => {
            bail!(error)
        }
        resolved => resolved.unwrap_or_default(),
    };
    permit(&source, mount.writable, &allowed.iter().filter_map(real).collect::<Vec<_>>())?;
    bind(source)
}

fn mounted_below(dir: &Path) -> Option<PathBuf> {
    let mounts = procfs::process::Process::myself().ok()?.mountinfo().ok()?.into_iter();
    mounts.map(|mount| mount.mount_point).find(|point| point != dir && point.starts_with(dir))
}

/// All paths are free of symbolic links.
fn permit(source: &Path, writable: bool, allowed: &[AllowedPath]) -> Result<()> {
    let mut over = allowed.iter().filter(|it| source.starts_with(&it.root)).peekable();
    ensure!(over.peek().is_some(), "it is not under a folder that the agent's --allow-path names");
    // Another container could swap a folder on the way for a link, after this check.
    if let Some(open) = over.clone().find(|it| it.writable && it.root != source) {
        bail!("containers can write to {}, so it can only be mounted whole", open.root.display());
    }
    let may_write = over.any(|it| it.writable);
    ensure!(may_write || !writable, "the agent allows it read-only; it needs --allow-path DIR:rw");
    Ok(())
}

/// The folder that outlives containers, for one project and one path inside.
pub fn cache(caches: &Path, project: &Name, inside: &str) -> Result<Bind> {
    let own = caches.join(project.as_str());
    let source = own.join(cache_name(inside));
    let make = || {
        // The image's user is unknown, so the folder is open to all, inside one that is shut.
        DirBuilder::new().recursive(true).mode(0o700).create(&source)?;
        fs::set_permissions(&source, Permissions::from_mode(0o777))
    };
    make().with_context(|| format!("cannot make {}", source.display()))?;
    Ok(Bind { source, target: inside.into(), writable: true })
}

/// Flat, so that no cache lies in another's reach.
fn cache_name(inside: &str) -> PathBuf {
    let words = inside.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut readable = words.collect::<Vec<_>>().join("-");
    readable.truncate(100);
    format!("{readable}.{:08x}", crc32fast::hash(inside.as_bytes())).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_stays_within_what_the_operator_allows() {
        let temporary = tempfile::tempdir().unwrap();
        let at = |name: &str| temporary.path().join(name);
        for dir in ["models/a", "models-private", "scratch/b"] {
            fs::create_dir_all(at(dir)).unwrap();
        }
        std::os::unix::fs::symlink(at("models-private"), at("models/link")).unwrap();
        let allowed = [("models", false), ("scratch", true)]
            .map(|(name, writable)| AllowedPath { root: at(name), writable });
        let refusal = |name: &str, writable| {
            let mount = Mount { host: at(name).display().to_string(), path: "/m".into(), writable };
            of_host(&mount, Some(&allowed)).err().map(|error| error.to_string())
        };
        assert_eq!([refusal("models/a", false), refusal("scratch", true)], [None, None]);
        for outside in ["models-private", "models/link", "models/../models-private", "missing"] {
            assert!(refusal(outside, false).unwrap().contains("--allow-path names"), "{outside}");
        }
        assert!(refusal("models/missing", false).unwrap().contains("No such file"));
        assert!(refusal("models/a", true).unwrap().contains("read-only"));
        assert!(refusal("scratch/b", false).unwrap().contains("mounted whole"));

        let is_clear = |own: &str| check_clear_of(&allowed, &[&at(own)]).is_ok();
        assert_eq!(["models-private", "models/a", ""].map(is_clear), [true, false, false]);
    }

    #[test]
    fn a_read_only_mount_with_another_file_system_below_it_is_refused() {
        let mount = Mount { host: "/".into(), path: "/m".into(), writable: false };
        assert!(of_host(&mount, None).unwrap_err().to_string().contains("another file system"));
    }

    #[test]
    fn caches_differ_by_project_and_path() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = |project: &str, inside| {
            cache(temporary.path(), &project.parse().unwrap(), inside).unwrap().source
        };
        assert_eq!(folder("p", "/a/b"), folder("p", "/a/b"));
        assert_ne!(folder("p", "/a/b"), folder("q", "/a/b"));
        assert_ne!(folder("p", "/a/b"), folder("p", "/a-b"));
    }
}
