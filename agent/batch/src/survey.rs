//! Reads a job's whole input once, to count its records and cut it into shards.

use std::collections::BTreeSet;

use berth_artifacts::Object;
use berth_model::batch::{Fault, Format, Shape, Survey};
use berth_model::limits::{MAX_FILES_PER_JOB, MAX_RECORD_BYTES};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::files::{Files, WORK, in_input};
use crate::plan::{Cutter, File, Plan, Stretch};
use crate::records::{BOM, Position};
use crate::{Result, Trouble, csv, publish};

const BLOCKS_AHEAD: usize = 8;
const LOOKUPS_AT_ONCE: usize = 16;
/// Of all the different header rows together.
const MAX_HEADER_BYTES: usize = 16 << 20;

pub async fn run(files: &Files) -> Result<Survey> {
    let listed = list(files).await?;
    // A restored cluster may know nothing of an earlier run, which may have been cut short.
    if publish::is_done(files).await? {
        let why = format!("{} already holds a job's output", files.order.output);
        return Err(Trouble(Fault::Input, why));
    }
    // First, so that a folder that cannot be written costs no reading.
    files.output().await?.make_folder(WORK).await.map_err(files.in_output())?;
    let (mut plan, mut cutter) = (Plan::default(), Cutter::new(files.order.batch_size));
    let openings = stream::iter(listed).map(|file| open(files, file)).buffered(LOOKUPS_AT_ONCE);
    for file in openings.try_collect::<Vec<_>>().await? {
        scan(files, file, &mut plan, &mut cutter).await?;
    }
    (plan.cuts, plan.records) = (cutter.cuts(files.order.replicas), cutter.records);
    files.save_plan(&plan).await
}

/// A file that two addresses pick is read once.
async fn list(files: &Files) -> Result<Vec<(usize, Object)>> {
    let (mut listed, mut seen) = (Vec::new(), BTreeSet::new());
    for (input, place) in files.order.inputs.iter().enumerate() {
        let store = files.store(input).await?;
        let picked = match place.pattern {
            Some(_) => store.pick().await,
            None => store.look_up("").await.map(|file| vec![file]),
        };
        let mut picked = picked.map_err(|failure| in_input(place, failure))?;
        picked.retain(|file| !file.name.split('/').any(|segment| segment == WORK));
        if picked.is_empty() {
            return Err(Trouble(Fault::Input, format!("{place} matches no file")));
        }
        picked.sort_by(|a, b| a.name.cmp(&b.name));
        picked.retain(|file| file.size > 0 && seen.insert(files.uri(input, file)));
        listed.extend(picked.into_iter().map(|file| (input, file)));
        if listed.len() > MAX_FILES_PER_JOB {
            let why = format!("the input has more than {MAX_FILES_PER_JOB} files: join some");
            return Err(Trouble(Fault::Input, why));
        }
    }
    Ok(listed)
}

/// Refuses what is not plain UTF-8, and passes over a byte order mark.
async fn open(files: &Files, (input, object): (usize, Object)) -> Result<File> {
    let uri = files.uri(input, &object);
    let start = files.store(input).await?.read(&object, 0..object.size.min(4)).await;
    let start = start.map_err(|failure| in_input(&uri, failure))?;
    let why = match &start[..] {
        [0x1f, 0x8b, ..] => "is compressed with gzip: unpack it",
        [0x28, 0xb5, 0x2f, 0xfd] => "is compressed with zstd: unpack it",
        b"PK\x03\x04" => "is a zip archive or a workbook: unpack it, or save it as CSV",
        b"PAR1" => "is Parquet: save it as JSONL or CSV",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] => {
            "is UTF-16, UTF-32 or not text: save it as UTF-8"
        }
        _ => {
            let offset = if start.starts_with(BOM) { BOM.len() as u64 } else { 0 };
            return Ok(File { input, object, header: None, start: Position { offset, line: 1 } });
        }
    };
    Err(Trouble(Fault::Input, format!("{uri} {why}")))
}

async fn scan(files: &Files, mut file: File, plan: &mut Plan, cutter: &mut Cutter) -> Result<()> {
    let whole = Stretch { file: &file, from: file.start, end: file.object.size };
    let mut records = files.records(&whole, BLOCKS_AHEAD).await?;
    let (is_csv, records_before) = (files.order.format == Format::Csv, cutter.records);
    while let Some(record) = records.next().await? {
        let line = record.at.line;
        if is_csv && record.is_cut {
            // A stray quote can make one row of any number of lines.
            let limit = MAX_RECORD_BYTES >> 20;
            return Err(
                records.refuse(line, format!("the row is over {limit} MiB; check its quotes"))
            );
        }
        if is_csv && file.header.is_none() {
            let header = enter_header(files, &record.text, plan);
            file.header = Some(header.map_err(|why| records.refuse(line, why))?);
            continue;
        }
        if cutter.records == records_before {
            // Some of its lines would pass for instances.
            if !is_csv && matches!(record.text.trim_ascii(), b"[" | b"{" | b"[{") {
                let why = "it is JSON spread over many lines: put one whole instance on each";
                return Err(records.refuse(line, why));
            }
            file.start = record.at;
        }
        cutter.pass(plan.files.len(), record.at);
    }
    plan.files.extend((cutter.records > records_before).then_some(file));
    Ok(())
}

fn enter_header(files: &Files, row: &[u8], plan: &mut Plan) -> std::result::Result<usize, String> {
    let (columns, shaping) = (csv::columns(row)?, &files.order.shaping);
    if let Some(known) = plan.headers.iter().position(|known| *known == columns) {
        return Ok(known);
    }
    if let Some(name) = shaping.named_fields().find(|name| !columns.contains(name)) {
        return Err(format!("instanceConfig names {name:?}, which the header row lacks"));
    }
    let is_known_by_name = |name: &String| {
        shaping.shape == Some(Shape::Object) || shaping.named_fields().any(|it| it == name)
    };
    let mut seen = BTreeSet::new();
    if let Some(name) = columns.iter().find(|it| !seen.insert(*it) && is_known_by_name(it)) {
        return Err(format!("two columns are named {name:?}, so one would be lost: rename it"));
    }
    // A model knows an array's values only by their order.
    if !plan.headers.is_empty()
        && shaping.shape != Some(Shape::Object)
        && shaping.included.is_empty()
    {
        return Err("its header row differs from the first file's: make them the same, or list \
                    the columns in includedFields"
            .into());
    }
    plan.headers.push(columns);
    match plan.headers.iter().flatten().map(|name| name.len() + 1).sum::<usize>() {
        ..=MAX_HEADER_BYTES => Ok(plan.headers.len() - 1),
        _ => Err(format!("the files' header rows hold over {} MiB", MAX_HEADER_BYTES >> 20)),
    }
}
