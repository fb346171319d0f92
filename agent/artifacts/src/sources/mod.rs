//! Where artifacts come from. Each kind of source lists an address, and reads what it listed.

pub mod aws_keys;
pub mod bucket;
mod local;
pub mod storage;
mod store_client;
mod web;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use berth_model::spec::{Artifact, Origin};
use berth_web::PlainHttp;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use tokio::sync::OnceCell;

use self::bucket::{Access, Bucket};
use self::local::{Local, Roots};
use self::web::Web;
use crate::failure::{Failure, Result};
use crate::http::Http;
use crate::listing::{Item, Listing};
use crate::tuning::Tuning;
use crate::{Credentials, Rules, blocking};

pub type Body = BoxStream<'static, Result<Bytes>>;

pub struct Sources {
    roots: Arc<Roots>,
    plain: PlainHttp,
    host_identity: bool,
    tuning: Tuning,
    http: OnceCell<Http>,
}

pub struct Source {
    kind: Kind,
    answered: Arc<AtomicBool>,
}

enum Kind {
    Local(Local),
    Bucket(Box<Bucket>),
    Web(Web),
}

impl Sources {
    pub fn new(rules: Rules, cache: PathBuf, tuning: Tuning) -> anyhow::Result<Self> {
        let Rules { roots, plain_http, unrestricted, host_identity, .. } = rules;
        let (allowed, plain) = match unrestricted {
            true => (vec!["/".into()], PlainHttp::Anywhere),
            false => (roots, PlainHttp::only(&plain_http).context("--allow-http")?),
        };
        let roots = Arc::new(Roots { allowed, cache });
        Ok(Self { roots, plain, host_identity, tuning, http: OnceCell::new() })
    }

    /// Contacts nothing.
    pub async fn open(
        &self,
        origin: Origin<'_>,
        artifact: &Artifact,
        credentials: Credentials<'_>,
    ) -> Result<Source> {
        let answered = Arc::<AtomicBool>::default();
        let http = async || self.http().await.map(|http| http.reporting_to(answered.clone()));
        let secret = match credentials {
            Credentials::Secret(it) => Some(berth_web::secret_text(&it.0).map_err(Failure::Fatal)?),
            Credentials::None | Credentials::HostIdentity => None,
        };
        let as_host = self.host_identity || matches!(credentials, Credentials::HostIdentity);
        let access = Access::choose(artifact, secret, as_host);
        let kind = match origin {
            Origin::File { path } => {
                let (roots, answered) = (self.roots.clone(), answered.clone());
                Kind::Local(Local { path: path.into(), roots, stall: self.tuning.stall, answered })
            }
            Origin::S3 { bucket, key } => {
                Kind::Bucket(Bucket::s3(bucket, key, artifact, access, http().await?)?.into())
            }
            Origin::Gs { bucket, key } => {
                Kind::Bucket(Bucket::gs(bucket, key, artifact, access, http().await?)?.into())
            }
            Origin::Web { url } => Kind::Web(Web::new(url, secret, http().await?)?),
        };
        Ok(Source { kind, answered })
    }

    async fn http(&self) -> Result<&Http> {
        let (plain, tuning) = (self.plain.clone(), self.tuning);
        self.http.get_or_try_init(|| blocking(move || Http::new(plain, tuning))).await
    }
}

impl Source {
    /// The server that the address is looked up on, where it does not say so itself.
    pub fn endpoint(&self) -> &str {
        match &self.kind {
            Kind::Bucket(bucket) => bucket.endpoint.as_deref().unwrap_or_default(),
            Kind::Local(_) | Kind::Web(_) => "",
        }
    }

    pub fn has_answered(&self) -> bool {
        self.answered.load(Ordering::Relaxed)
    }

    pub async fn list(&self) -> Result<Listing> {
        match &self.kind {
            Kind::Local(local) => local.list().await,
            Kind::Bucket(bucket) => bucket.list().await,
            Kind::Web(web) => web.list().await,
        }
    }

    /// Reads `part` of a file, or all of it. Fails rather than give bytes of another version.
    pub async fn read(&self, file: &Item, part: Option<Range<u64>>) -> Result<Body> {
        let opened = match &self.kind {
            Kind::Local(local) => local.read(file, part).await,
            Kind::Bucket(bucket) => bucket.read(file, part).await,
            Kind::Web(web) => web.read(file, part).await,
        };
        opened.map_err(|failure| match failure {
            Failure::Missing(_) => Failure::Changed,
            other => other,
        })
    }
}
