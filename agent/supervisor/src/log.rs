//! A replica's output, in two files of bounded size.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use berth_model::limits::MAX_LOG_TAIL_BYTES;
use berth_wire::disk::private_file;
use tokio::sync::watch;

use crate::protocol::Steering;

const CURRENT: &str = "log";
const PREVIOUS: &str = "log.1";
const FILE_BYTES: u64 = 16 << 20;
/// What a failure report carries.
const EXCERPT_LINES: usize = 20;
const EXCERPT_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Log {
    dir: PathBuf,
    file_bytes: u64,
    steering: Option<watch::Receiver<Steering>>,
}

impl Log {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), file_bytes: FILE_BYTES, steering: None }
    }

    /// Drops the server's output whenever logging is switched off.
    pub(crate) fn steered_by(self, steering: watch::Receiver<Steering>) -> Self {
        Self { steering: Some(steering), ..self }
    }

    /// Adds a line of berth's own.
    pub fn note(&self, text: &str) {
        let _ = self.append(&mut None, format!("[berth] {text}\n").as_bytes());
    }

    /// Copies `output` until it ends, and returns its last lines. A full disk loses lines, but
    /// never blocks the server.
    pub(crate) fn record(&self, mut output: impl Read) -> Vec<String> {
        let (mut file, mut recent, mut chunk) = (None, Vec::new(), vec![0; 16 << 10]);
        loop {
            match output.read(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => break,
                Ok(_) if self.steering.as_ref().is_some_and(|it| !it.borrow().logging) => {}
                Ok(size) => {
                    let _ = self.append(&mut file, &chunk[..size]);
                    recent.extend_from_slice(&chunk[..size]);
                    recent.drain(..recent.len().saturating_sub(EXCERPT_BYTES));
                }
            }
        }
        if recent.last().is_some_and(|last| *last != b'\n') {
            let _ = self.append(&mut file, b"\n");
        }
        last_lines(&recent, EXCERPT_LINES)
    }

    fn append(&self, open: &mut Option<File>, bytes: &[u8]) -> io::Result<()> {
        let mut file = open.take().map_or_else(|| open_for_appending(&self.dir), Ok)?;
        file.write_all(bytes)?;
        if file.stream_position()? >= self.file_bytes {
            return fs::rename(self.dir.join(CURRENT), self.dir.join(PREVIOUS));
        }
        *open = Some(file);
        Ok(())
    }
}

pub fn open_for_appending(dir: &Path) -> io::Result<File> {
    private_file().append(true).open(dir.join(CURRENT))
}

/// The last lines of the log in a replica's folder.
pub fn tail(dir: &Path, lines: usize) -> io::Result<Vec<String>> {
    let mut bytes = Vec::new();
    for name in [CURRENT, PREVIOUS] {
        let mut file = match File::open(dir.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened?,
        };
        let wanted = (MAX_LOG_TAIL_BYTES - bytes.len()) as u64;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(wanted)))?;
        let mut earlier = Vec::new();
        file.take(wanted).read_to_end(&mut earlier)?;
        bytes.splice(..0, earlier);
    }
    Ok(last_lines(&bytes, lines))
}

/// Keeps of each line what a terminal would show after a progress bar's carriage returns.
fn last_lines(bytes: &[u8], count: usize) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    let shown =
        |line: &str| line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or("").to_owned();
    let mut lines: Vec<_> = text.lines().rev().take(count).map(shown).collect();
    lines.reverse();
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotation_bounds_the_size_and_keeps_the_latest_lines_in_order() {
        let dir = tempfile::tempdir().unwrap();
        let log = Log { file_bytes: 20_000, ..Log::new(dir.path()) };
        let lines: Vec<_> = (0..50_000).map(|number| format!("line {number}")).collect();
        let excerpt = log.record(lines.join("\n").as_bytes());
        assert_eq!(excerpt, lines[50_000 - EXCERPT_LINES..]);
        assert_eq!(tail(dir.path(), 2500).unwrap(), lines[47_500..]);
        let files = fs::read_dir(dir.path()).unwrap();
        assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() < 80_000);
    }

    #[test]
    fn a_progress_bar_shows_its_last_state() {
        assert_eq!(last_lines(b"a\r\n10%\r90%\r\n\xff", 9), ["a", "90%", "\u{fffd}"]);
    }
}
