use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use berth_model::spec::Artifact;
use futures_util::TryStreamExt;
use tempfile::TempDir;

use super::{Host, PIECE, assert_has, at, content, quick, tree};
use crate::Rules;
use crate::failure::Failure;
use crate::listing::Item;
use crate::sources::{Source, Sources};

/// `root`, which is allowed and has `m/w`, beside `root2`, which is not and has `w`.
struct Folders(TempDir);

impl Folders {
    fn new() -> Self {
        let folders = Self(tempfile::tempdir().unwrap());
        folders.write("root/m/w", b"abc");
        folders.write("root2/w", b"xyz");
        folders
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join(inside)
    }

    fn write(&self, inside: &str, content: &[u8]) {
        fs::create_dir_all(self.path(inside).parent().unwrap()).unwrap();
        fs::write(self.path(inside), content).unwrap();
    }

    fn link(&self, inside: &str, target: &str) {
        symlink(target, self.path(inside)).unwrap();
    }

    fn address(&self, inside: &str) -> Artifact {
        address(&self.path(inside))
    }

    fn rules(&self, root: &str) -> Rules {
        Rules { roots: vec![self.path(root)], ..Rules::default() }
    }

    async fn listed(&self) -> (Source, Item) {
        let sources = Sources::new(self.rules("root"), self.path("cache"), quick()).unwrap();
        let artifact = self.address("root/m");
        let source =
            sources.open(artifact.origin().unwrap(), &artifact, None.into()).await.unwrap();
        let file = source.list().await.unwrap().files.remove(0);
        (source, file)
    }

    fn host(&self) -> Host {
        Host::with(self.rules("root"), quick())
    }
}

fn address(path: &Path) -> Artifact {
    at(format!("file://{}", path.display()))
}

#[tokio::test]
async fn a_snapshot_of_links_within_the_root_is_copied() {
    let folders = Folders::new();
    folders.write("root/blobs/1f", &content(1, 3 * PIECE));
    fs::set_permissions(folders.path("root/blobs/1f"), fs::Permissions::from_mode(0o4700)).unwrap();
    fs::create_dir(folders.path("root/m/empty")).unwrap();
    folders.link("root/m/weights", "../blobs/1f");
    folders.link("root/latest", "m");
    let host = folders.host();
    let held = host.fetch(&folders.address("root/latest/")).await;
    assert_eq!(tree(held.path()), ["empty/", "w", "weights"]);
    let weights = held.path().join("weights");
    assert!(fs::read(&weights).unwrap() == content(1, 3 * PIECE));
    assert_eq!(weights.symlink_metadata().unwrap().mode(), 0o100_755);
}

#[tokio::test]
async fn a_changed_file_becomes_a_new_entry() {
    let folders = Folders::new();
    let (host, artifact) = (folders.host(), folders.address("root/m/w"));
    let old = host.fetch(&artifact).await;
    assert_eq!(host.fetch(&artifact).await.path(), old.path());
    folders.write("root/m/w", b"def");
    let file = fs::File::open(folders.path("root/m/w")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(host.read(&artifact).await, b"def");
    assert_eq!(fs::read(old.path()).unwrap(), b"abc");
}

#[tokio::test]
async fn nothing_outside_the_roots_is_read_or_shown_to_exist() {
    let folders = Folders::new();
    folders.link("root/m/out", "../../root2/w");
    folders.link("root/door", "../root2");
    let host = folders.host();
    for inside in ["root2/w", "root2/none", "root/m/out", "root/m", "root/door/w"] {
        assert_has(&host.refusal(&folders.address(inside)).await, "--allow-path");
    }
    assert_has(&host.refusal(&folders.address("root/../root2/w")).await, "without `.`, `..`");
    assert_has(&host.refusal(&folders.address("root/none")).await, "does not exist");
}

#[tokio::test]
async fn a_root_may_itself_be_a_link() {
    let folders = Folders::new();
    folders.link("alias", "root");
    let host = Host::with(folders.rules("alias"), quick());
    assert_eq!(host.read(&folders.address("alias/m/w")).await, b"abc");
}

#[tokio::test]
async fn a_link_that_is_swapped_in_after_the_listing_is_not_followed() {
    let folders = Folders::new();
    let (source, file) = folders.listed().await;
    // The same file, unchanged, so only the way to it differs.
    fs::rename(folders.path("root/m"), folders.path("root2/m")).unwrap();
    folders.link("root/m", "../root2/m");
    assert!(matches!(source.read(&file, None).await, Err(Failure::Changed)));
}

#[tokio::test]
async fn a_file_that_is_rewritten_while_it_is_read_gives_no_bytes() {
    let folders = Folders::new();
    let (source, file) = folders.listed().await;
    let mut body = source.read(&file, None).await.unwrap();
    folders.write("root/m/w", b"longer");
    assert!(matches!(body.try_next().await, Err(Failure::Changed)));
}

#[tokio::test]
async fn fifos_loops_and_empty_folders_are_refused() {
    let folders = Folders::new();
    nix::unistd::mkfifo(&folders.path("root/m/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    folders.write("root/ring/w", b"abc");
    folders.link("root/ring/again", ".");
    fs::create_dir(folders.path("root/empty")).unwrap();
    let host = folders.host();
    for (inside, cause) in [
        ("root/m", "not a plain file"),
        ("root/m/pipe", "not a plain file"),
        ("root/ring", "loop of links"),
        ("root/empty", "there is no file"),
    ] {
        assert_has(&host.refusal(&folders.address(inside)).await, cause);
    }
}

#[tokio::test]
async fn the_cache_is_no_source_even_under_a_root() {
    let host = Host::new();
    assert_has(&host.refusal(&address(host.dir.path())).await, "part of the cache itself");
}
