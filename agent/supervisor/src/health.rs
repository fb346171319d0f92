//! One try of a probe.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_model::spec::{Check, Probe};
use http::Request;
use tokio::net::TcpStream;

use crate::get::get;
use crate::server::Server;

pub enum Outcome {
    Passed,
    /// No connection could be made, so the server saw nothing of it.
    Unreached(String),
    Failed(String),
    TimedOut,
    /// It could not be tried, through no fault of the server's.
    Unknown(String),
}

/// The pauses between tries of a server that is starting.
pub struct Pace<'a> {
    probe: &'a Probe,
    /// When it was first tried, or was last seen not to listen.
    since: Instant,
    began: Instant,
}

impl<'a> Pace<'a> {
    /// Trying a closed port disturbs nobody, and a held request waits for every pause.
    const WHILE_CLOSED: Duration = Duration::from_millis(5);
    /// Unless the try itself is dear, as reading a container's socket table is.
    const REST_PER_TRY: u32 = 20;

    pub fn new(probe: &'a Probe, now: Instant) -> Self {
        Self { probe, since: now, began: now }
    }

    /// A quick server is noticed at once, and a slow one is not pestered.
    pub fn pause(&mut self, outcome: &Outcome, tried: Instant, now: Instant) -> Duration {
        let longest = match self.probe.check {
            Check::Tcp | Check::Http(_) => self.probe.interval / 4,
            Check::Exec(_) => self.probe.interval,
        };
        let pause = if let Outcome::Unreached(_) = outcome {
            self.since = now;
            let rest = Self::WHILE_CLOSED.max((now - tried) * Self::REST_PER_TRY);
            rest.min((now - self.began) / 16)
        } else {
            (now - self.since) / 16
        };
        pause.min(longest).max(Duration::from_millis(1))
    }
}

pub async fn probe(server: &Server<'_>, probe: &Probe) -> Outcome {
    let mut is_unreached = false;
    let asking = async {
        let mut connect =
            async || server.connect(probe.port).await.inspect_err(|_| is_unreached = true);
        match &probe.check {
            Check::Tcp => connect().await.map(drop),
            Check::Http(path) => ask(connect().await?, path).await,
            Check::Exec(command) => server.exec(command).await,
        }
    };
    match tokio::time::timeout(probe.timeout, asking).await {
        Ok(Ok(())) => Outcome::Passed,
        Ok(Err(error)) if error.is::<berth_engine::Unreachable>() => {
            Outcome::Unknown(format!("{error:#}"))
        }
        Ok(Err(error)) if is_unreached => Outcome::Unreached(format!("{error:#}")),
        Ok(Err(error)) => Outcome::Failed(format!("{error:#}")),
        Err(_)
            if matches!(probe.check, Check::Exec(_))
                && let Err(error) = server.check_engine().await =>
        {
            Outcome::Unknown(format!("{error:#}"))
        }
        Err(_) => Outcome::TimedOut,
    }
}

async fn ask(stream: TcpStream, path: &str) -> Result<()> {
    let status = get(stream, Request::get(path), async |response| {
        let status = response.status();
        // Hanging up on an unread answer makes some servers log an error.
        let mut body = response.into_body();
        while let Some(Ok(_)) = http_body_util::BodyExt::frame(&mut body).await {}
        Ok(status)
    });
    let status = status.await.with_context(|| format!("GET {path}"))?;
    ensure!(status.is_success(), "GET {path} answered {status}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_port_is_watched_closely_and_a_listening_server_ever_less_so() {
        let (probe, start) = (Probe::default(), Instant::now());
        let mut pace = Pace::new(&probe, start);
        let mut pause_at = |millis, outcome: fn(String) -> Outcome, cost_micros| {
            let now = start + Duration::from_millis(millis);
            let tried = now - Duration::from_micros(cost_micros);
            pace.pause(&outcome(String::new()), tried, now).as_millis()
        };
        assert_eq!(pause_at(10, Outcome::Unreached, 50), 1);
        assert_eq!(pause_at(60_000, Outcome::Unreached, 50), 5);
        assert_eq!(pause_at(61_000, Outcome::Unreached, 4000), 80);
        assert_eq!(pause_at(61_032, Outcome::Failed, 50), 2);
        assert_eq!(pause_at(90_000, Outcome::Failed, 50), 500);
    }
}
