//! Predicts one shard, into files that are this run's alone.

use std::sync::Arc;

use berth_artifacts::Writer;
use berth_model::batch::{Fault, Outcome, Part, Survey, Tally};
use berth_model::limits::JOB_TROUBLES_KEPT;
use futures_util::future::try_join;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::files::Files;
use crate::instances::Instance;
use crate::plan::Plan;
use crate::predictor::{Kind, Predictor, Refusal};
use crate::{Result, Trouble};

/// A batch ends early once its records hold this much.
const BATCH_BYTES: usize = 4 << 20;
/// Of a failure, in a report.
const TROUBLE_BYTES: usize = 512;
const WRITE_BYTES: usize = 256 << 10;

pub fn results_file(shard: u32, run: u64) -> String {
    format!("results-{shard}-{run:x}")
}

pub fn errors_file(shard: u32, run: u64) -> String {
    format!("errors-{shard}-{run:x}")
}

struct Line {
    instance: Instance,
    uri: Arc<str>,
    number: u64,
}

/// What one batch adds to the output.
#[derive(Default)]
struct Answered {
    results: Vec<u8>,
    errors: Vec<u8>,
    tally: Tally,
    troubles: Vec<String>,
}

type InFlight = AbortOnDropHandle<Result<Answered>>;

pub async fn run(
    files: &Files,
    survey: &Survey,
    shard: u32,
    predictor: &Arc<Predictor>,
) -> Result<Outcome> {
    let turn = predictor.turn.lock().await;
    let plan = files.plan(survey).await?;
    // Twice the requests in flight, so that one slow batch does not leave the replica idle.
    let (batches, answers) = mpsc::channel(2 * predictor.width as usize);
    let sending = async move {
        let _turn = turn;
        send(files, plan, shard as usize, predictor, batches).await
    };
    let run = fastrand::u64(..);
    let ((), (tally, troubles)) = try_join(sending, collect(files, shard, run, answers)).await?;
    if tally.succeeded + tally.failed != plan.records_in(shard as usize) {
        return Err(Trouble(Fault::Input, "the input was changed while the job ran".into()));
    }
    Ok(Outcome::Predicted(Part { run, tally }, troubles))
}

async fn send(
    files: &Files,
    plan: &Plan,
    shard: usize,
    predictor: &Arc<Predictor>,
    batches: mpsc::Sender<InFlight>,
) -> Result<()> {
    let start = async |batch| {
        // It has no receiver only once the run has failed.
        if let Ok(room) = batches.reserve().await {
            room.send(AbortOnDropHandle::new(tokio::spawn(answer(batch, predictor.clone()))));
        }
    };
    let (order, mut batch, mut bytes) = (&files.order, Vec::new(), 0);
    for stretch in plan.stretches(shard) {
        let columns = stretch.file.header.map(|header| &plan.headers[header][..]);
        let mut records = files.records(&stretch, 2).await?;
        while let Some(record) = records.next().await? {
            let instance = Instance::of(&record, columns, &order.shaping);
            bytes += record.text.len().max(instance.echo.len());
            batch.push(Line { instance, uri: records.uri.clone(), number: record.at.line });
            if batch.len() >= order.batch_size as usize || bytes >= BATCH_BYTES {
                bytes = 0;
                start(std::mem::take(&mut batch)).await;
            }
        }
    }
    start(batch).await;
    Ok(())
}

async fn answer(batch: Vec<Line>, predictor: Arc<Predictor>) -> Result<Answered> {
    let sent: Vec<_> = batch.iter().flat_map(|line| &line.instance.sent).cloned().collect();
    let (mut verdicts, mut answered) =
        (predictor.predict(&sent).await?.into_iter(), Answered::default());
    for line in &batch {
        let verdict = match &line.instance.sent {
            Ok(_) => verdicts.next().expect("each instance has a verdict"),
            Err(why) => Err(Refusal { kind: Kind::Rejected, message: why.clone() }),
        };
        match verdict {
            Ok(prediction) => answered.add_result(line, &prediction),
            Err(refusal) => answered.add_error(line, refusal),
        }
    }
    Ok(answered)
}

impl Answered {
    fn add_result(&mut self, line: &Line, prediction: &[u8]) {
        line.instance.open_line("prediction", &mut self.results);
        let start = self.results.len();
        self.results.extend_from_slice(prediction);
        // JSON has them only between its tokens.
        for at in memchr::memchr2_iter(b'\n', b'\r', prediction) {
            self.results[start + at] = b' ';
        }
        self.results.extend_from_slice(b"}\n");
        self.tally.succeeded += 1;
    }

    fn add_error(&mut self, line: &Line, Refusal { kind, message }: Refusal) {
        let source = format!("{}:{}", line.uri, line.number);
        let error = json!({ "code": kind.code(), "message": message });
        line.instance.open_line("error", &mut self.errors);
        self.errors.extend(format!("{error}, \"source\": {}}}\n", json!(source)).as_bytes());
        self.tally.failed += 1;
        if self.troubles.len() < JOB_TROUBLES_KEPT {
            let trouble = format!("{source}: {message}");
            self.troubles.push(trouble[..trouble.floor_char_boundary(TROUBLE_BYTES)].into());
        }
    }
}

/// Writes the batches in their order.
async fn collect(
    files: &Files,
    shard: u32,
    run: u64,
    mut answers: mpsc::Receiver<InFlight>,
) -> Result<(Tally, Vec<String>)> {
    let mut results = Output::new(files, results_file(shard, run));
    let mut errors = Output::new(files, errors_file(shard, run));
    let (mut tally, mut troubles) = (Tally::default(), Vec::new());
    while let Some(batch) = answers.recv().await {
        let answered =
            batch.await.map_err(|error| Trouble(Fault::Storage, error.to_string()))??;
        results.add(&answered.results).await?;
        errors.add(&answered.errors).await?;
        tally += answered.tally;
        troubles.extend(answered.troubles.into_iter().take(JOB_TROUBLES_KEPT - troubles.len()));
    }
    results.finish().await?;
    if tally.failed > 0 {
        errors.finish().await?;
    }
    Ok((tally, troubles))
}

/// A file that is made when it is first written.
struct Output<'a> {
    files: &'a Files,
    name: String,
    file: Option<Box<dyn Writer>>,
    unwritten: Vec<u8>,
}

impl<'a> Output<'a> {
    fn new(files: &'a Files, name: String) -> Self {
        Self { files, name, file: None, unwritten: Vec::new() }
    }

    async fn add(&mut self, bytes: &[u8]) -> Result<()> {
        self.unwritten.extend_from_slice(bytes);
        if self.unwritten.len() >= WRITE_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<&mut Box<dyn Writer>> {
        let file = match self.file.take() {
            Some(file) => self.file.insert(file),
            None => self.file.insert(self.files.create(&self.name).await?),
        };
        let written = file.write(std::mem::take(&mut self.unwritten).into()).await;
        written.map(|()| file).map_err(self.files.in_output())
    }

    async fn finish(mut self) -> Result<()> {
        self.flush().await?.finish().await.map_err(self.files.in_output())
    }
}
