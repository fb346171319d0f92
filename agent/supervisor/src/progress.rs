//! Counts what requests get from the model server, which says more than its health check does.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use http::Method;

/// A server's HTTP front goes on listing its models after its engine has hung, so requests that
/// only read are counted apart from those that ask for work.
#[derive(Default)]
pub struct Progress {
    reads: Counters,
    work: Counters,
}

#[derive(Default)]
struct Counters {
    unanswered: AtomicU64,
    pieces: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// Requests that the server has whole, and has given no byte of body for. The head of a
    /// stream does not count, since a hung engine's front still sends that.
    pub unanswered: u64,
    /// Of answers' bodies, so far.
    pub pieces: u64,
}

impl Progress {
    pub fn follow(self: &Arc<Self>, method: &Method) -> Arc<Followed> {
        let (progress, is_read) = (self.clone(), method.is_safe());
        Arc::new(Followed { progress, is_read, waiting: false.into(), settled: false.into() })
    }

    /// Of all requests, and of those that ask for work.
    pub fn counts(&self) -> [Count; 2] {
        let [reads, work] = [&self.reads, &self.work].map(|it| Count {
            unanswered: it.unanswered.load(Relaxed),
            pieces: it.pieces.load(Relaxed),
        });
        [
            Count {
                unanswered: reads.unanswered + work.unanswered,
                pieces: reads.pieces + work.pieces,
            },
            work,
        ]
    }

    pub fn pieces(&self) -> u64 {
        self.counts()[0].pieces
    }
}

/// One request. The supervisor has one thread, so its flags do not race.
pub struct Followed {
    progress: Arc<Progress>,
    is_read: bool,
    waiting: AtomicBool,
    settled: AtomicBool,
}

impl Followed {
    fn counters(&self) -> &Counters {
        if self.is_read { &self.progress.reads } else { &self.progress.work }
    }

    /// Until now the server may have been waiting for the client.
    pub fn sent(&self) {
        if !self.settled.load(Relaxed) && !self.waiting.swap(true, Relaxed) {
            self.counters().unanswered.fetch_add(1, Relaxed);
        }
    }

    pub fn answered(&self) {
        self.counters().pieces.fetch_add(1, Relaxed);
        self.settle();
    }

    fn settle(&self) {
        self.settled.store(true, Relaxed);
        if self.waiting.swap(false, Relaxed) {
            self.counters().unanswered.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.settle();
    }
}
