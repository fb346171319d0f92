//! Getting an image onto the host, once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use berth_engine::{Engine, Login, Pulled, Unreachable};
use berth_model::ids::Name;
use berth_model::spec::Download;
use berth_wire::clock::wall_now;
use berth_wire::disk::Record;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::ledger::{Ledger, Origin};

pub struct Images {
    data_dir: PathBuf,
    ledger: Mutex<Ledger>,
    /// As it stands on disk.
    saved: tokio::sync::Mutex<Ledger>,
    pulls: Mutex<BTreeMap<String, Weak<Pull>>>,
}

/// Shared by the replicas that want one image.
#[derive(Default)]
pub struct Pull {
    turn: tokio::sync::Mutex<()>,
    pub progress: watch::Sender<Option<Pulled>>,
}

impl Images {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let ledger = Ledger::load(data_dir)?.unwrap_or_default();
        Ok(Self {
            data_dir: data_dir.into(),
            saved: ledger.clone().into(),
            ledger: ledger.into(),
            pulls: Mutex::default(),
        })
    }

    pub fn downloads(&self) -> BTreeSet<Download> {
        self.ledger.lock().downloads().collect()
    }

    pub fn pull_of(&self, image: &str) -> Arc<Pull> {
        let mut pulls = self.pulls.lock();
        pulls.retain(|_, pull| pull.strong_count() > 0);
        let pull = pulls.get(image).and_then(Weak::upgrade).unwrap_or_default();
        pulls.insert(image.into(), Arc::downgrade(&pull));
        pull
    }

    /// Returns the image's id. The registry is asked only if the host lacks it or its tag is
    /// `latest`, and then a copy that the host has will do should the pull fail.
    pub async fn obtain(
        &self,
        engine: &Engine,
        image: &str,
        project: &Name,
        login: Option<Login>,
    ) -> Result<String> {
        let pull = self.pull_of(image);
        let _turn = pull.turn.lock().await;
        let present = engine.image_id(image).await?;
        let usable = present.clone().filter(|id| self.ledger.lock().may_use(id, project));
        let credentials_of = login.as_ref().map(|_| project);
        let (id, origin) = match usable {
            Some(id) if !berth_engine::follows_latest(image) => (id, Origin::Found),
            usable => {
                let earlier = engine.image_ids().await?;
                pull.progress.send_replace(Some(Pulled::default()));
                let pulled = engine
                    .pull(image, login, |it| pull.progress.send_modify(|shown| *shown = Some(it)))
                    .await;
                match (pulled, usable) {
                    (Ok(id), _) => (
                        id.clone(),
                        Origin::Pulled { is_new: !earlier.contains(&id), credentials_of },
                    ),
                    (Err(error), None) => return Err(error),
                    (Err(error), Some(id)) => {
                        tracing::warn!(
                            "using this host's copy of {image}, since it cannot be pulled: {error:#}"
                        );
                        (id, Origin::Found)
                    }
                }
            }
        };
        self.ledger.lock().record(&id, image, origin, wall_now());
        self.save().await.map(|()| id)
    }

    /// Removes the images that berth pulled and has not used for `keep`.
    pub async fn expire(
        &self,
        engine: &Engine,
        in_use: &BTreeSet<String>,
        keep: Duration,
    ) -> Result<()> {
        let now = wall_now();
        in_use.iter().for_each(|id| self.ledger.lock().note_use(id, now));
        let unused = self.ledger.lock().unused(now, keep);
        for (id, names) in unused.into_iter().filter(|(id, _)| !in_use.contains(id)) {
            let removed = match names {
                Some(names) => engine.remove_image(&id, &names).await,
                None => Ok(()),
            };
            match removed {
                Ok(()) => self.ledger.lock().forget(&id),
                Err(error) if error.is::<Unreachable>() => return Err(error),
                // Somebody else has a use for it.
                Err(_) => self.ledger.lock().note_use(&id, now),
            }
        }
        self.save().await
    }

    async fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock().await;
        let (ledger, dir) = (self.ledger.lock().clone(), self.data_dir.clone());
        if ledger != *saved {
            let saving = tokio::task::spawn_blocking(move || ledger.save(&dir).map(|()| ledger));
            *saved = saving.await.context("saving was cut short")??;
        }
        Ok(())
    }
}
