//! Gets a prediction or an error for each instance, blaming one only for what it did alone.

use std::time::Duration;

use async_trait::async_trait;
use berth_model::batch::Fault;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join};
use http::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::{Result, Trouble, excerpt};

/// How often an instance, alone on a working server, must go unanswered.
const LOSSES_TO_BLAME: u32 = 3;
/// Of a request that the server is too busy for, and of one that checks the server.
const PATIENT_TRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// How long a server may be too busy for everything, as under a rate limit or while it warms up.
const BUSY_LIMIT: Duration = Duration::from_secs(600);
/// Before it has predicted anything, a server may lose this many instances.
const LOSSES_OF_A_NOVICE: u32 = 8;

#[async_trait]
pub trait Server: Send + Sync {
    /// Waits for as long as the server takes no request. An error means that it never will.
    async fn predict(&self, body: Bytes) -> Result<Answer>;
}

pub enum Answer {
    Given(StatusCode, Bytes),
    Unfit(String),
    /// The server may have died of it, or of something else.
    Lost(String),
}

/// One instance's prediction as JSON, or its error.
pub type Verdict = std::result::Result<Bytes, Refusal>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The instance is at fault.
    Rejected,
    /// The server failed, and is still there.
    Failed,
    Busy,
    Lost,
}

impl Kind {
    /// As `google.rpc.Code` numbers it.
    pub fn code(self) -> u8 {
        match self {
            Self::Rejected => 3,
            Self::Failed | Self::Lost => 13,
            Self::Busy => 14,
        }
    }
}

pub struct Predictor {
    server: Box<dyn Server>,
    parameters: Option<String>,
    pub width: u32,
    slots: Semaphore,
    made: Instant,
    record: Mutex<Record>,
    /// Held by the shard that is sending, so that shards finish one after another.
    pub turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Record {
    /// An instance that this replica has predicted.
    witness: Option<Bytes>,
    lost_instances: u32,
}

impl Predictor {
    /// `width` is the number of requests in flight.
    pub fn new(server: Box<dyn Server>, parameters: Option<String>, width: u32) -> Self {
        let slots = Semaphore::new(width as usize);
        Self {
            server,
            parameters,
            width,
            slots,
            made: Instant::now(),
            record: Mutex::default(),
            turn: Default::default(),
        }
    }

    pub fn predict<'a>(&'a self, instances: &'a [Bytes]) -> BoxFuture<'a, Result<Vec<Verdict>>> {
        async move {
            if instances.is_empty() {
                return Ok(Vec::new());
            }
            let slot = self.slots.acquire().await;
            let answer = self.ask_patiently(instances).await?;
            drop(slot);
            match (answer, instances.len()) {
                (Ok(predictions), _) => Ok(predictions.into_iter().map(Ok).collect()),
                (Err(refusal @ Refusal { kind: Kind::Rejected, .. }), 1) => Ok(vec![Err(refusal)]),
                (Err(Refusal { kind: Kind::Rejected | Kind::Failed, .. }), 2..) => {
                    let (first, second) = instances.split_at(instances.len() / 2);
                    let halves = try_join(self.predict(first), self.predict(second)).await?;
                    Ok([halves.0, halves.1].concat())
                }
                // Halving would cost a restart at every step.
                (Err(_), _) => self.try_each_alone(instances).await,
            }
        }
        .boxed()
    }

    async fn try_each_alone(&self, instances: &[Bytes]) -> Result<Vec<Verdict>> {
        let _all_slots = self.slots.acquire_many(self.width).await;
        let mut verdicts = Vec::new();
        for instance in instances {
            verdicts.push(self.try_alone(instance).await?);
        }
        Ok(verdicts)
    }

    async fn try_alone(&self, instance: &Bytes) -> Result<Verdict> {
        let mut losses = 0;
        loop {
            let refusal = match self.ask_patiently(std::slice::from_ref(instance)).await? {
                Ok(mut predictions) => return Ok(Ok(predictions.remove(0))),
                Err(refusal) if refusal.kind == Kind::Rejected => return Ok(Err(refusal)),
                Err(refusal) => refusal,
            };
            if refusal.kind == Kind::Busy && self.record.lock().witness.is_none() {
                match self.made.elapsed() < BUSY_LIMIT {
                    true => continue,
                    false => return self.count_loss(&refusal).map(|()| Err(refusal)),
                }
            }
            // A failure says nothing of the instance unless the server works straight after it.
            let is_well = self.check_server().await?;
            losses += u32::from(refusal.kind == Kind::Lost || !is_well);
            match refusal.kind {
                Kind::Lost if losses >= LOSSES_TO_BLAME => {
                    self.count_loss(&refusal)?;
                    let Refusal { kind, message } = refusal;
                    let message =
                        format!("the server died or hung up on it {losses} times: {message}");
                    return Ok(Err(Refusal { kind, message }));
                }
                Kind::Failed | Kind::Busy if is_well || losses >= LOSSES_TO_BLAME => {
                    return Ok(Err(refusal));
                }
                _ => {}
            }
        }
    }

    fn count_loss(&self, Refusal { message, .. }: &Refusal) -> Result<()> {
        let mut record = self.record.lock();
        record.lost_instances += 1;
        if record.witness.is_none() && record.lost_instances > LOSSES_OF_A_NOVICE {
            return Err(Trouble(Fault::Replica, format!("it answers no instance: {message}")));
        }
        Ok(())
    }

    /// Whether it predicts the witness at the first try.
    async fn check_server(&self) -> Result<bool> {
        let Some(witness) = self.record.lock().witness.clone() else { return Ok(true) };
        let (began, mut tries) = (Instant::now(), 0);
        loop {
            tries += 1;
            match self.ask(std::slice::from_ref(&witness)).await? {
                Ok(_) => return Ok(tries == 1),
                Err(Refusal { kind: Kind::Busy, .. }) if began.elapsed() < BUSY_LIMIT => {}
                Err(Refusal { message, .. }) if tries >= PATIENT_TRIES => {
                    let why =
                        format!("it now fails on an instance that it has predicted: {message}");
                    return Err(Trouble(Fault::Replica, why));
                }
                Err(_) => {}
            }
            pause_after(tries).await;
        }
    }

    async fn ask_patiently(&self, instances: &[Bytes]) -> Result<Predictions> {
        let mut tries = 0;
        loop {
            tries += 1;
            match self.ask(instances).await? {
                Err(Refusal { kind: Kind::Busy, .. }) if tries < PATIENT_TRIES => {
                    pause_after(tries).await
                }
                answer => return Ok(answer),
            }
        }
    }

    async fn ask(&self, instances: &[Bytes]) -> Result<Predictions> {
        let answer = self.server.predict(request(instances, self.parameters.as_deref())).await?;
        let predictions = read(answer, instances.len());
        if predictions.is_ok() {
            self.record.lock().witness.get_or_insert_with(|| Bytes::copy_from_slice(&instances[0]));
        }
        Ok(predictions)
    }
}

async fn pause_after(tries: u32) {
    sleep(FIRST_PAUSE * (1 << tries.min(PATIENT_TRIES))).await
}

type Predictions = std::result::Result<Vec<Bytes>, Refusal>;

fn request(instances: &[Bytes], parameters: Option<&str>) -> Bytes {
    let pieces: Vec<&[u8]> = instances.iter().map(|instance| &instance[..]).collect();
    let parameters = parameters.map_or(String::new(), |json| format!(",\"parameters\":{json}"));
    [b"{\"instances\":[", &pieces.join(&b',')[..], b"]", parameters.as_bytes(), b"}"]
        .concat()
        .into()
}

fn read(answer: Answer, wanted: usize) -> Predictions {
    #[derive(Deserialize)]
    struct Reply<'a> {
        #[serde(borrow)]
        predictions: Vec<&'a RawValue>,
    }
    let (kind, message) = match answer {
        Answer::Given(status, body) if status.is_success() => match serde_json::from_slice(&body) {
            Ok(Reply { predictions }) if predictions.len() == wanted => {
                return Ok(predictions
                    .iter()
                    .map(|it| body.slice_ref(it.get().as_bytes()))
                    .collect());
            }
            Ok(Reply { predictions }) => {
                let given = predictions.len();
                (Kind::Failed, format!("the model gave {given} predictions where {wanted} was due"))
            }
            Err(error) => {
                let body = excerpt(&body);
                (Kind::Failed, format!("the model's answer has no predictions ({error}): {body}"))
            }
        },
        Answer::Given(status, body) => {
            let kind = match status.as_u16() {
                429 | 503 => Kind::Busy,
                // Also the supervisor's word for a server that hung up.
                502 | 504 => Kind::Lost,
                400..500 => Kind::Rejected,
                _ => Kind::Failed,
            };
            (kind, format!("the model answered {status}: {}", excerpt(&body)))
        }
        Answer::Unfit(why) => (Kind::Failed, why),
        Answer::Lost(why) => (Kind::Lost, why),
    };
    Err(Refusal { kind, message })
}
