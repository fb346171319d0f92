//! A supervisor's control socket, whose name tells which release is listening.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use berth_model::format;
use berth_supervisor::protocol::control_socket;

pub struct Socket {
    /// What the supervisor speaks.
    pub format: u8,
    stream: UnixStream,
}

impl Socket {
    pub fn connect(dir: &Path) -> io::Result<Self> {
        let exists = |format: &u8| dir.join(control_socket(*format)).exists();
        let format = (1..=format::LATEST).rfind(exists).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { format, stream: with_path(dir, format, UnixStream::connect)? })
    }

    pub fn into_stream(self) -> io::Result<tokio::net::UnixStream> {
        self.stream.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(self.stream)
    }
}

/// For a new supervisor, in place of any earlier one's.
pub fn listen(dir: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(dir.join(control_socket(format::LATEST)));
    with_path(dir, format::LATEST, UnixListener::bind)
}

/// A socket's path may have only 107 bytes, and a data directory's can be longer.
fn with_path<T>(
    dir: &Path,
    format: u8,
    act: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let dir = File::open(dir)?;
    act(format!("/proc/self/fd/{}/{}", dir.as_raw_fd(), control_socket(format)))
}
