//! Fetches one artifact as an agent would, and prints its path and the time that it took.
//!
//! `fetch CACHE_DIR ADDRESS [ENDPOINT]`, with any credentials in `SECRET`.

use std::time::Instant;

use anyhow::Context;
use berth_artifacts::{Cache, Rules};
use berth_model::access::Secret;
use berth_model::ids::Name;
use berth_model::spec::Artifact;
use tokio::sync::watch;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut args = std::env::args().skip(1);
    let (dir, from) =
        args.next().zip(args.next()).context("usage: fetch CACHE_DIR ADDRESS [ENDPOINT]")?;
    let artifact = Artifact { from, endpoint: args.next(), ..Artifact::default() };
    let secret = std::env::var("SECRET").ok().map(|text| Secret(text.into()));
    let cache = Cache::open(dir.as_ref(), Rules { unrestricted: true, ..Rules::default() })?;
    let (project, started) = (Name::default_project(), Instant::now());
    let held =
        cache.fetch(&project, &artifact, secret.as_ref().into(), watch::Sender::default()).await?;
    println!("{} {:.2?}", held.path().display(), started.elapsed());
    Ok(())
}
