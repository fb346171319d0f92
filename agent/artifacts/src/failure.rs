//! Why a fetch failed, sorted by what to do next.

use std::io::{self, ErrorKind};
use std::path::Path;

pub type Result<T> = std::result::Result<T, Failure>;

/// No message holds a credential or a URL's query.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Refused(String),
    /// Worth another try, and an earlier copy may stand in.
    #[error("{0}")]
    Unreachable(String),
    #[error("it keeps changing while it is fetched: try again once it is at rest")]
    Changed,
    #[error("the bucket is in {0}: set region: {0}")]
    InRegion(String),
    /// What was fetched so far is of no use, or must make way.
    #[error("{0}")]
    Fatal(String),
}

impl Failure {
    /// Of the cache's own disk.
    pub fn disk(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| {
            let path = path.display();
            Self::Fatal(match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    format!(
                        "the disk that holds {path} is full: free some space, or move --cache-dir"
                    )
                }
                _ => format!("cannot write under {path}: {error}"),
            })
        }
    }
}
