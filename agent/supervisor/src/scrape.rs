//! Reads custom metrics from the model server's own Prometheus endpoint. It goes around the gate,
//! so it takes no slot and is no request.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use berth_model::ids::Name;
use berth_model::limits::REPORT_INTERVAL;
use berth_model::series;
use berth_model::spec::Scrape;
use berth_model::units::{Amount, Cpu, show_duration};
use futures_util::future::{join, join_all};
use http::Request;
use http::header::ACCEPT;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Bytes;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::get::get;
use crate::protocol::Steering;
use crate::server::Server;

const DEADLINE: Duration = Duration::from_secs(5);
const MAX_PAGE_MIB: usize = 4;
/// A host's report carries one cause for each metric of each replica.
const MAX_CAUSE_CHARS: usize = 200;
/// A page that never comes sooner than this is held up by other work.
const COSTLIEST_PAGE: Duration = Duration::from_millis(250);

type Scrapes = BTreeMap<Name, (Scrape, Duration)>;

/// For one unbroken stretch of readiness.
pub struct Scraper<'a> {
    server: &'a Server<'a>,
    steering: &'a watch::Receiver<Steering>,
    found: RefCell<Found>,
}

#[derive(Default)]
struct Found {
    metrics: BTreeMap<Name, Reading>,
    /// By path.
    quickest: BTreeMap<String, Duration>,
}

impl<'a> Scraper<'a> {
    pub fn new(server: &'a Server<'a>, steering: &'a watch::Receiver<Steering>) -> Self {
        Self { server, steering, found: RefCell::default() }
    }

    pub async fn run(&self) -> ! {
        let mut steering = self.steering.clone();
        loop {
            let scrapes = steering.borrow().scaling.scrapes.clone();
            let paths: BTreeSet<_> = scrapes.values().map(|(scrape, _)| &scrape.path).collect();
            let following = join_all(paths.into_iter().map(|path| self.follow(path, &scrapes)));
            tokio::select! {
                _ = join(following, std::future::pending::<()>()) => {}
                Ok(_) = steering.wait_for(|newer| newer.scaling.scrapes != scrapes) => {}
            }
            self.found.take();
        }
    }

    pub fn readings(&self, now: Instant) -> BTreeMap<Name, Result<Amount, String>> {
        let found = self.found.borrow();
        found.metrics.iter().map(|(name, reading)| (name.clone(), reading.at(now))).collect()
    }

    /// About what the server spends on being scraped, which is no sign that it does its work.
    pub fn cost(&self) -> Cpu {
        let each_round: Duration = self.found.borrow().quickest.values().sum();
        Cpu((each_round.div_duration_f64(REPORT_INTERVAL) * 1000.0) as u64)
    }

    async fn follow(&self, path: &str, scrapes: &Scrapes) {
        let mut rounds = interval(REPORT_INTERVAL);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            rounds.tick().await;
            let asked = Instant::now();
            let fetching = async { fetch(self.server.connect(None).await?, path).await };
            let page = (timeout(DEADLINE, fetching).await)
                .unwrap_or_else(|_| Err(anyhow!("no answer within {}", show_duration(DEADLINE))));
            let (now, found) = (Instant::now(), &mut *self.found.borrow_mut());
            if page.is_ok() {
                let quickest = found.quickest.entry(path.into()).or_insert(COSTLIEST_PAGE);
                *quickest = (now - asked).min(*quickest);
            }
            let page = page.as_deref().map(String::from_utf8_lossy);
            for (name, (scrape, stale_after)) in scrapes.iter().filter(|it| it.1.0.path == path) {
                let sum = (page.as_ref().map_err(|error| format!("{error:#}")))
                    .and_then(|page| series::sum(page, &scrape.series))
                    .map_err(|cause| format!("GET {path}: {cause}"));
                found.metrics.entry(name.clone()).or_default().note(sum, now + *stale_after);
            }
        }
    }
}

/// A failure leaves the value before it in use until that is stale.
#[derive(Default)]
struct Reading {
    /// With when it goes stale.
    newest: Option<(Amount, Instant)>,
    trouble: Option<String>,
}

impl Reading {
    fn note(&mut self, sum: Result<Amount, String>, stale_at: Instant) {
        match sum {
            Ok(amount) => *self = Self { newest: Some((amount, stale_at)), trouble: None },
            Err(cause) => self.trouble = Some(cause.chars().take(MAX_CAUSE_CHARS).collect()),
        }
    }

    fn at(&self, now: Instant) -> Result<Amount, String> {
        match (self.newest, &self.trouble) {
            (Some((amount, stale_at)), _) if now <= stale_at => Ok(amount),
            (_, Some(trouble)) => Err(trouble.clone()),
            _ => Err("its server has not answered a scrape within staleAfter".into()),
        }
    }
}

async fn fetch(stream: TcpStream, path: &str) -> Result<Bytes> {
    let request = Request::get(path).header(ACCEPT, "text/plain; version=0.0.4, */*; q=0.1");
    let page = get(stream, request, async |response| {
        let (head, body) = response.into_parts();
        let (status, page) = (head.status, Limited::new(body, MAX_PAGE_MIB << 20).collect().await);
        ensure!(!status.is_redirection(), "it answered {status}; try a slash at the end of path");
        ensure!(status.is_success(), "it answered {status}");
        match page {
            Ok(page) => Ok(page.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(anyhow!("the answer is over the limit of {MAX_PAGE_MIB} MiB"))
            }
            Err(error) => Err(anyhow::Error::from_boxed(error)).context("the answer broke off"),
        }
    });
    page.await
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[test]
    fn a_value_outlasts_failures_until_it_is_stale_and_never_becomes_zero() {
        let (start, mut reading) = (Instant::now(), Reading::default());
        let at = |second| start + Duration::from_secs(second);
        reading.note(Ok(Amount::ONE), at(10));
        assert!(reading.at(at(11)).unwrap_err().contains("within staleAfter"));
        reading.note(Err("x".repeat(1000)), at(12));
        assert_eq!(reading.at(at(10)), Ok(Amount::ONE));
        assert_eq!(reading.at(at(11)), Err("x".repeat(MAX_CAUSE_CHARS)));
    }

    async fn fetched(answer: String) -> Result<Bytes, String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        tokio::spawn(async move {
            let (mut server, _) = listener.accept().await.unwrap();
            assert!(server.read(&mut [0; 1024]).await.unwrap() > 0);
            let _ = server.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await;
        });
        fetch(stream, "/metrics").await.map_err(|error| format!("{error:#}"))
    }

    #[tokio::test]
    async fn only_a_whole_successful_answer_within_the_limit_is_a_page() {
        assert_eq!(fetched("200 OK\r\n\r\nq 1\n".into()).await.unwrap(), "q 1\n");
        for (answer, cause) in [
            ("500 Oops\r\n\r\nq 1\n".into(), "500 Internal Server Error"),
            ("307 Moved\r\nlocation: /metrics/\r\n\r\n".into(), "a slash at the end"),
            ("200 OK\r\ncontent-length: 6\r\n\r\nq 1".into(), "broke off"),
            (format!("200 OK\r\n\r\n{}", "q 1\n".repeat(2 << 20)), "over the limit of 4 MiB"),
        ] {
            let error = fetched(answer).await.unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
