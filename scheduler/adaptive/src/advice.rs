//! The answer, and the arithmetic behind it.

use std::fmt;

/// What set the count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cause {
    /// The forecast and its headroom.
    #[default]
    Forecast,
    /// Replicas that would not be started now, but are worth keeping.
    Keeping,
    /// A surge has come at this time of the hour or day before.
    RecurringSurge,
    /// Requests are queued.
    Backlog,
    /// No request has come for a long time.
    Idle,
}

/// A replica count and the figures behind it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Advice {
    /// Ready and starting replicas together, within the goal's bounds.
    pub replicas: u32,
    /// The count before those bounds.
    pub wanted: u32,
    pub cause: Cause,
    /// Requests a second that one replica serves.
    pub capacity: f64,
    /// Requests a second expected at the busiest moment soon after a replica ordered now is ready.
    pub forecast: f64,
    /// `wanted`, less the replicas that the forecast fills.
    pub headroom: f64,
    /// Requests queued at gateways or, with no concurrency limit, thought to be queued in replicas.
    pub waiting: f64,
    /// The share of requests that were late in the last few days, leaving out cold starts and times at a limit.
    pub late: f64,
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let purpose = match self.cause {
            Cause::Idle => return write!(f, "no recent requests"),
            Cause::Forecast => "headroom".to_owned(),
            Cause::Keeping => "worth keeping".to_owned(),
            Cause::RecurringSurge => "for a recurring surge".to_owned(),
            Cause::Backlog => format!("for {:.0} waiting", self.waiting),
        };
        let (forecast, capacity) = (Rate(self.forecast), Rate(self.capacity));
        let sign = if self.headroom < 0.0 { '-' } else { '+' };
        write!(
            f,
            "forecast {forecast} / {capacity} per replica {sign} {:.1} {purpose}",
            self.headroom.abs()
        )?;
        write!(f, " = {}; {:.2}% late so far", self.wanted, 100.0 * self.late)
    }
}

struct Rate(f64);

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 < 1.0 {
            write!(f, "{:.2} req/min", 60.0 * self.0)
        } else {
            write!(f, "{:.1} req/s", self.0)
        }
    }
}
