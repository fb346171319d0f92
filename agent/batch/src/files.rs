//! One job's files, as a host reaches them.

use std::fmt::Display;
use std::sync::Arc;

use berth_artifacts::{Failure, Object, Storage, Store, Writer};
use berth_model::batch::{Fault, Order, Survey};
use berth_model::limits::MAX_RECORD_BYTES;
use berth_model::project::ProjectSettings;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use ring::digest::{SHA256, digest};
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use crate::plan::{Plan, Stretch};
use crate::records::{Record, Splitter};
use crate::{Result, Trouble};

/// In the output folder. It holds all that is not published yet.
pub const WORK: &str = ".berth";
const BLOCK_BYTES: u64 = 1 << 20;
const MAX_PLAN_BYTES: u64 = 256 << 20;

pub struct Files {
    storage: Storage,
    pub order: Arc<Order>,
    pub project: ProjectSettings,
    /// In the order of [`Order::places`].
    stores: Vec<OnceCell<Arc<dyn Store>>>,
    plan: OnceCell<Plan>,
}

impl Files {
    pub fn new(storage: Storage, order: Arc<Order>, project: ProjectSettings) -> Self {
        let stores = order.places().map(|_| OnceCell::new()).collect();
        Self { storage, order, project, stores, plan: OnceCell::new() }
    }

    pub async fn store(&self, index: usize) -> Result<&Arc<dyn Store>> {
        let place = self.order.places().nth(index).expect("a plan is of its own order");
        let opened = self.stores[index].get_or_try_init(|| self.storage.open(place, &self.project));
        opened.await.map_err(|failure| Trouble(Fault::Storage, format!("{place}: {failure}")))
    }

    pub async fn output(&self) -> Result<&Arc<dyn Store>> {
        self.store(self.order.inputs.len()).await
    }

    pub fn uri(&self, input: usize, object: &Object) -> String {
        let slash = if object.name.is_empty() { "" } else { "/" };
        format!("{}{slash}{}", self.order.inputs[input].path, object.name)
    }

    pub fn in_output(&self) -> impl Fn(Failure) -> Trouble {
        |failure| Trouble(Fault::Storage, format!("{}: {failure}", self.order.output))
    }

    /// A file in the work folder.
    pub async fn create(&self, name: &str) -> Result<Box<dyn Writer>> {
        self.output().await?.create(&format!("{WORK}/{name}")).await.map_err(self.in_output())
    }

    /// Gives the file its name only once it is whole, so that any number of hosts may write it.
    pub async fn write_whole(
        &self,
        name: &str,
        mut blocks: BoxStream<'_, Result<Bytes>>,
    ) -> Result<()> {
        let draft = format!("draft-{:x}", fastrand::u64(..));
        let mut file = self.create(&draft).await?;
        while let Some(block) = blocks.try_next().await? {
            file.write(block).await.map_err(self.in_output())?;
        }
        file.finish().await.map_err(self.in_output())?;
        self.output()
            .await?
            .rename(&format!("{WORK}/{draft}"), name)
            .await
            .map_err(self.in_output())
    }

    pub async fn read_work(&self, name: &str) -> Result<(u64, BoxStream<'_, Result<Bytes>>)> {
        let store = self.output().await?;
        let file = store.look_up(&format!("{WORK}/{name}")).await.map_err(self.in_output())?;
        Ok((file.size, blocks(store, &file, 0, file.size, 2).map_err(self.in_output()).boxed()))
    }

    pub async fn save_plan(&self, plan: &Plan) -> Result<Survey> {
        let json = Bytes::from(serde_json::to_vec(plan).expect("a plan is plain data"));
        let sha256 = sha256(&json);
        self.write_whole(&format!("{WORK}/plan-{sha256}"), stream::iter([Ok(json)]).boxed())
            .await?;
        Ok(Survey { sha256, shards: plan.cuts.len() as u32, records: plan.records })
    }

    pub async fn plan(&self, survey: &Survey) -> Result<&Plan> {
        let load = async || {
            let found = self.read_work(&format!("plan-{}", survey.sha256)).await;
            let (size, blocks) = found.map_err(|Trouble(fault, why)| {
                Trouble(fault, format!("{why}; all of a job's hosts must see the same files"))
            })?;
            let blocks = blocks.take_while(|_| std::future::ready(size <= MAX_PLAN_BYTES));
            let json = blocks.try_collect::<Vec<_>>().await?.concat();
            let plan = (sha256(&json) == survey.sha256).then(|| serde_json::from_slice(&json).ok());
            let why = format!("{}/{WORK} was changed while the job ran", self.order.output);
            plan.flatten().ok_or(Trouble(Fault::Input, why))
        };
        self.plan.get_or_try_init(load).await
    }

    /// `ahead` is the number of blocks that are read at once.
    pub async fn records(&self, stretch: &Stretch<'_>, ahead: usize) -> Result<Records> {
        let Stretch { file, from, end } = *stretch;
        let uri: Arc<str> = self.uri(file.input, &file.object).into();
        let blocks = blocks(self.store(file.input).await?, &file.object, from.offset, end, ahead);
        let named = uri.clone();
        Ok(Records {
            uri,
            blocks: blocks.map_err(move |failure| in_input(&named, failure)).boxed().fuse(),
            splitter: Splitter::new(self.order.format, from, MAX_RECORD_BYTES),
        })
    }
}

pub struct Records {
    pub uri: Arc<str>,
    blocks: stream::Fuse<BoxStream<'static, Result<Bytes>>>,
    splitter: Splitter,
}

impl Records {
    pub async fn next(&mut self) -> Result<Option<Record>> {
        loop {
            if let Some(record) = self.splitter.record() {
                return Ok(Some(record));
            }
            match (self.blocks.try_next().await?, self.splitter.open_quote()) {
                (Some(block), _) => self.splitter.feed(block),
                (None, None) => return Ok(self.splitter.finish()),
                (None, Some(line)) => {
                    return Err(self.refuse(line, "a quote opens here and is never closed"));
                }
            }
        }
    }

    pub fn refuse(&self, line: u64, why: impl Display) -> Trouble {
        Trouble(Fault::Input, format!("{}:{line}: {why}", self.uri))
    }
}

pub fn in_input(uri: impl Display, failure: Failure) -> Trouble {
    match failure {
        Failure::Changed => Trouble(Fault::Input, format!("{uri} was changed while the job ran")),
        Failure::Missing(why) => Trouble(Fault::Input, format!("{uri}: {why}")),
        other => Trouble(Fault::Storage, format!("{uri}: {other}")),
    }
}

/// Each block is a read of its own, so a slow model leaves no connection idle.
fn blocks(
    store: &Arc<dyn Store>,
    file: &Object,
    start: u64,
    end: u64,
    ahead: usize,
) -> BoxStream<'static, std::result::Result<Bytes, Failure>> {
    let (store, file) = (store.clone(), Arc::new(file.clone()));
    let read = move |offset: u64| {
        let (store, file) = (store.clone(), file.clone());
        async move { store.read(&file, offset..end.min(offset + BLOCK_BYTES)).await }
    };
    stream::iter((start..end).step_by(BLOCK_BYTES as usize))
        // As tasks, since a read that nobody polls would time out.
        .map(move |offset| AbortOnDropHandle::new(tokio::spawn(read(offset))))
        .buffered(ahead)
        .map(|read| read.unwrap_or_else(|error| Err(Failure::Fatal(error.to_string()))))
        .boxed()
}

fn sha256(bytes: &[u8]) -> String {
    berth_artifacts::hex(digest(&SHA256, bytes).as_ref())
}
