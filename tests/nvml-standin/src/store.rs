//! The file that holds the machine, which every process that loads the library shares.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use berth_gpu::sim::Machine;
use parking_lot::Mutex;

/// Reads the file every time, so it is never stale, but parses only what has changed.
pub fn read(file: &Path) -> io::Result<Arc<Machine>> {
    static LAST: Mutex<Option<(Vec<u8>, Arc<Machine>)>> = Mutex::new(None);
    let json = fs::read(file)?;
    let mut last = LAST.lock();
    let machine = match last.take() {
        Some((same, machine)) if same == json => machine,
        _ => Arc::new(serde_json::from_slice(&json)?),
    };
    *last = Some((json, machine.clone()));
    Ok(machine)
}

pub fn write(file: &Path, machine: &Machine) -> io::Result<()> {
    let _lock = lock(file)?;
    publish(file, machine)
}

pub fn update<T>(file: &Path, change: impl FnOnce(&mut Machine) -> T) -> io::Result<T> {
    let _lock = lock(file)?;
    let mut machine = Machine::clone(&*read(file)?);
    let result = change(&mut machine);
    publish(file, &machine).map(|()| result)
}

fn lock(file: &Path) -> io::Result<File> {
    let lock = File::create(file.with_added_extension("lock"))?;
    lock.lock().map(|()| lock)
}

fn publish(file: &Path, machine: &Machine) -> io::Result<()> {
    let draft = file.with_added_extension("new");
    fs::write(&draft, serde_json::to_vec(machine)?)?;
    fs::rename(draft, file)
}
