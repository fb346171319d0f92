//! The checkers. Drivers tell them what happens, and the first broken promise stops the run.

mod calls;
mod convergence;
mod history;
mod ledgers;
mod operations;
mod processes;
mod shrinking;

use std::fmt;

use berth_scheduler::consensus::Image;

pub use self::calls::CallId;
use crate::Tally;
use crate::clock::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// An acknowledged change is in the log, and stays there.
    Durability,
    /// A change is applied at most once, and a refused one never.
    AtMostOnce,
    /// A confirmed read sees every change acknowledged before it began.
    Freshness,
    /// Schedulers and gateways at the same index hold the same.
    Agreement,
    /// The state books nothing twice, and its ledgers add up.
    Ledgers,
    /// Exactly the templates in use are stored.
    Templates,
    /// Live processes share no device, and fit their host.
    Usage,
    /// Every live process has a booking.
    Release,
    /// A deployment shrinks only if its true load allows it.
    Shrinking,
    Convergence,
    Panic,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub check: Check,
    pub message: String,
}

impl Violation {
    pub(crate) fn new(check: Check, message: impl Into<String>) -> Self {
        Self { check, message: message.into() }
    }

    pub(crate) fn at(self, time: Millis) -> Self {
        Self { message: format!("at {time} ms, {}", self.message), ..self }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.check, self.message)
    }
}

pub struct Checks {
    pub violation: Option<Violation>,
    pub tally: Tally,
    only: Option<Check>,
    history: history::History,
    calls: calls::Calls,
    processes: processes::Live,
    loads: shrinking::Loads,
}

impl Checks {
    pub fn new(founded: &Image, only: Option<Check>) -> Self {
        Self {
            violation: None,
            tally: Tally::default(),
            only,
            history: history::History::new(founded),
            calls: Default::default(),
            processes: Default::default(),
            loads: Default::default(),
        }
    }

    fn note(&mut self, check: Check, verdict: Verdict) {
        if let Err(message) = verdict
            && self.only.is_none_or(|only| only == check)
        {
            self.violation.get_or_insert(Violation::new(check, message));
        }
    }
}

type Verdict = Result<(), String>;

/// A [`Verdict`], with its message made only on failure.
macro_rules! verdict {
    ($holds:expr, $($message:tt)+) => {
        if $holds { Ok(()) } else { Err(format!($($message)+)) }
    };
}
use verdict;
