//! Gives the accepted runs' files their names, and removes the rest. Any number of hosts may do it,
//! at once or after one another, and the output comes out the same.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_artifacts::Failure;
use berth_model::batch::Part;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::Result;
use crate::files::{Files, WORK};
use crate::shard::{errors_file, results_file};

/// Written last, so it shows that the rest is in place.
const ERRORS: &str = "prediction.errors_stats-00000-of-00001";
const RENAMES_AT_ONCE: usize = 16;
const PAUSE: Duration = Duration::from_millis(500);

pub async fn run(files: &Files, shards: u32, parts: &BTreeMap<u32, Part>) -> Result<()> {
    if !parts.is_empty() && !is_done(files).await? {
        let parts = || stream::iter(parts.clone());
        let renames = parts().map(|(shard, part)| name_results(files, shard, shards, part));
        renames.buffer_unordered(RENAMES_AT_ONCE).try_collect::<()>().await?;
        let errors = parts().filter(|(_, part)| std::future::ready(part.tally.failed > 0));
        let errors = errors.then(|(shard, part)| async move {
            files.read_work(&errors_file(shard, part.run)).await.map(|(_, blocks)| blocks)
        });
        files.write_whole(ERRORS, errors.try_flatten().boxed()).await?;
    }
    // A run that was given up on may still be writing there. What it leaves spoils no output.
    let store = files.output().await?;
    if store.remove_folder(WORK).await.is_err() {
        tokio::time::sleep(PAUSE).await;
        if let Err(failure) = store.remove_folder(WORK).await {
            tracing::warn!("cannot remove {}/{WORK}: {failure}", files.order.output);
        }
    }
    Ok(())
}

pub async fn is_done(files: &Files) -> Result<bool> {
    exists(files, ERRORS).await
}

async fn name_results(files: &Files, shard: u32, shards: u32, part: Part) -> Result<()> {
    let from = format!("{WORK}/{}", results_file(shard, part.run));
    let to = format!("prediction.results-{shard:05}-of-{shards:05}");
    match files.output().await?.rename(&from, &to).await {
        Err(Failure::Missing(_)) if exists(files, &to).await? => Ok(()),
        renamed => renamed.map_err(files.in_output()),
    }
}

async fn exists(files: &Files, name: &str) -> Result<bool> {
    match files.output().await?.look_up(name).await {
        Err(Failure::Missing(_)) => Ok(false),
        found => found.map(|_| true).map_err(files.in_output()),
    }
}
