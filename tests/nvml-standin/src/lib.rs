//! A stand-in for libnvidia-ml over the simulated GPU, so that tests run the real NVML code.
//!
//! Cargo builds this crate twice over: as the shared library that a process under test loads, and
//! as the Rust library through which the test controls it. A dev-dependency gets both.

mod driver;
mod exports;
mod store;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use berth_gpu::sim::Machine;

/// Names the JSON file that the shared library answers from.
pub const MACHINE_VARIABLE: &str = "NVML_STANDIN_MACHINE";
pub const LIBRARY_NAME: &str = "libnvidia-ml.so.1";
const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// A folder that acts as an installed driver. Being for tests, it panics on failure.
#[derive(Clone, Debug)]
pub struct StandIn {
    dir: PathBuf,
}

impl StandIn {
    /// Replaces any earlier installation in `dir`.
    pub fn install(dir: &Path, machine: &Machine) -> Self {
        fs::create_dir_all(dir).expect("create the stand-in's folder");
        let standin = Self { dir: std::path::absolute(dir).expect("an absolute path") };
        standin.set(machine);
        let link = dir.join(LIBRARY_NAME);
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(built_library(), link).expect("link the stand-in library");
        standin
    }

    /// Running processes see the new machine, whole, from their next NVML call.
    pub fn set(&self, machine: &Machine) {
        store::write(&self.machine_file(), machine).expect("write the machine");
    }

    /// With the changes that processes have made through the library.
    pub fn get(&self) -> Machine {
        Machine::clone(&store::read(&self.machine_file()).expect("read the machine"))
    }

    /// Keeps those changes.
    pub fn update<T>(&self, change: impl FnOnce(&mut Machine) -> T) -> T {
        store::update(&self.machine_file(), change).expect("change the machine")
    }

    /// For a child process: the loader reads its search path only when a process starts.
    pub fn env(&self) -> Vec<(OsString, OsString)> {
        let mut search_path = OsString::from(&self.dir);
        if let Some(inherited) = std::env::var_os(SEARCH_PATH).filter(|path| !path.is_empty()) {
            search_path.extend([":".into(), inherited]);
        }
        vec![
            (SEARCH_PATH.into(), search_path),
            (MACHINE_VARIABLE.into(), self.machine_file().into()),
        ]
    }

    fn machine_file(&self) -> PathBuf {
        self.dir.join("machine.json")
    }
}

/// Cargo writes it beside the test binaries, in the compiler run that makes the Rust library. The
/// copy one folder up is refreshed only by `cargo build`, and may be stale.
fn built_library() -> PathBuf {
    let name = format!("{DLL_PREFIX}{}{DLL_SUFFIX}", env!("CARGO_CRATE_NAME"));
    let library = std::env::current_exe().expect("the test binary's path").with_file_name(name);
    assert!(library.exists(), "{} is missing: run this through cargo test", library.display());
    library
}
