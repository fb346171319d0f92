//! An object, or all under a prefix, in S3 or Cloud Storage.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use berth_model::limits::MAX_PATH_BYTES;
use berth_model::spec::Artifact;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path as Key;
use object_store::{
    ClientOptions, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
};
use parking_lot::Mutex;
use reqwest::Url;

use super::Body;
use super::aws_keys::AwsKeys;
use super::store_client::Connector;
use crate::blocking;
use crate::failure::{Failure, Result};
use crate::http::Http;
use crate::listing::{Item, Listing, check_count};

const CLOUD_STORAGE: &str = "https://storage.googleapis.com";
const LOOKUPS_AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
pub enum Access<'a> {
    Anonymous,
    Secret(&'a str),
    Host,
}

impl<'a> Access<'a> {
    pub fn choose(artifact: &Artifact, secret: Option<&'a str>, host_identity: bool) -> Self {
        match secret {
            Some(secret) => Self::Secret(secret),
            // A server that a spec chose must never see the host's tokens.
            None if host_identity && artifact.endpoint.is_none() => Self::Host,
            None => Self::Anonymous,
        }
    }
}

pub struct Bucket {
    pub endpoint: Option<String>,
    store: Mutex<Arc<dyn ObjectStore>>,
    /// Kept where no region was stated, to try the one that S3 names.
    regionless: Option<AmazonS3Builder>,
    key: Key,
    name: String,
    may_be_object: bool,
}

impl Bucket {
    pub fn s3(
        bucket: &str,
        key: &str,
        artifact: &Artifact,
        access: Access,
        http: Http,
    ) -> Result<Self> {
        let (mut endpoint, mut region) = (artifact.endpoint.clone(), artifact.region.clone());
        let mut builder = match access {
            Access::Anonymous => AmazonS3Builder::new().with_skip_signature(true),
            Access::Host => AmazonS3Builder::from_env(),
            Access::Secret(text) => {
                let keys: AwsKeys = text.parse()?;
                (endpoint, region) = (endpoint.or(keys.endpoint), region.or(keys.region));
                let builder = AmazonS3Builder::new()
                    .with_access_key_id(keys.id)
                    .with_secret_access_key(keys.secret);
                keys.token.into_iter().fold(builder, AmazonS3Builder::with_token)
            }
        };
        let endpoint = endpoint.as_deref().map(sound_url).transpose()?;
        for (setting, value) in
            [(AmazonS3ConfigKey::Endpoint, &endpoint), (AmazonS3ConfigKey::Region, &region)]
        {
            builder =
                value.iter().fold(builder, |builder, value| builder.with_config(setting, value));
        }
        let builder = builder
            .with_bucket_name(bucket)
            .with_client_options(ClientOptions::new())
            .with_retry(retries(&http))
            .with_http_connector(Connector { http, as_host: matches!(access, Access::Host) });
        let regionless = artifact.region.is_none().then(|| builder.clone());
        Ok(Self { regionless, ..Self::new(Arc::new(builder.build()?), endpoint, bucket, key)? })
    }

    pub fn gs(
        bucket: &str,
        key: &str,
        artifact: &Artifact,
        access: Access,
        http: Http,
    ) -> Result<Self> {
        let endpoint = artifact.endpoint.as_deref().map(sound_url).transpose()?;
        let builder = match access {
            // Without a token, it would look for the agent's own credentials.
            Access::Anonymous => {
                GoogleCloudStorageBuilder::new().with_skip_signature(true).with_bearer_token("")
            }
            Access::Host => GoogleCloudStorageBuilder::from_env(),
            Access::Secret(json) => GoogleCloudStorageBuilder::new().with_service_account_key(json),
        };
        let built = builder
            // A delete within a batch request is never tried again.
            .with_disable_bulk_delete(true)
            .with_base_url(endpoint.as_deref().unwrap_or(CLOUD_STORAGE))
            .with_bucket_name(bucket)
            .with_client_options(ClientOptions::new())
            .with_retry(retries(&http))
            .with_http_connector(Connector { http, as_host: matches!(access, Access::Host) })
            .build();
        // The library's message can quote the secret.
        let store = built.map_err(|error| match access {
            Access::Secret(_) => {
                Failure::Fatal("its secret must hold a service account's JSON key".into())
            }
            _ => error.into(),
        })?;
        Self::new(Arc::new(store), endpoint, bucket, key)
    }

    fn new(
        store: Arc<dyn ObjectStore>,
        endpoint: Option<String>,
        bucket: &str,
        key: &str,
    ) -> Result<Self> {
        let may_be_object = !key.is_empty() && !key.ends_with('/');
        let key = parse_key(key)?;
        let name = key.filename().unwrap_or(bucket).into();
        Ok(Self { endpoint, store: store.into(), regionless: None, key, name, may_be_object })
    }

    pub async fn list(&self) -> Result<Listing> {
        match (self.look_up().await, &self.regionless) {
            (Err(Failure::InRegion(region)), Some(builder)) => {
                *self.store.lock() = Arc::new(builder.clone().with_region(region).build()?);
                self.look_up().await
            }
            (listed, _) => listed,
        }
    }

    async fn look_up(&self) -> Result<Listing> {
        if !self.may_be_object {
            return self.list_folder().await;
        }
        match self.store().head(&self.key).await.map_err(Failure::from) {
            Ok(object) if object.size > 0 => {
                Listing::of_one(&self.name, item(object, PathBuf::new()))
            }
            // Some stores show a folder as an empty object.
            Ok(object) => match self.list_folder().await {
                Err(Failure::Missing(_) | Failure::Refused(_)) => {
                    Listing::of_one(&self.name, item(object, PathBuf::new()))
                }
                listed => listed,
            },
            // A policy may allow only what is under the prefix.
            Err(as_object @ (Failure::Missing(_) | Failure::Refused(_))) => {
                self.list_folder().await.map_err(|as_folder| match (&as_object, &as_folder) {
                    (Failure::Missing(_), Failure::Refused(_))
                    | (Failure::Refused(_), Failure::Missing(_)) => as_object,
                    _ => as_folder,
                })
            }
            Err(failure) => Err(failure),
        }
    }

    async fn list_folder(&self) -> Result<Listing> {
        let store = self.store();
        let mut objects = store.list(Some(&self.key));
        let (mut files, mut empty, mut seen) = (Vec::new(), Vec::new(), 0);
        while let Some(object) = objects.try_next().await? {
            seen += 1;
            check_count(seen)?;
            let tag = object.e_tag.as_deref().unwrap_or_default();
            if object.location.as_ref().len().max(tag.len()) > MAX_PATH_BYTES {
                return Err(Failure::Fatal(format!(
                    "it lists a key or ETag of over {MAX_PATH_BYTES} bytes"
                )));
            }
            let parts = object.location.prefix_match(&self.key).into_iter().flatten();
            let inside: PathBuf = parts.map(|part| part.as_ref().to_owned()).collect();
            if !inside.as_os_str().is_empty() {
                let kind = if object.size == 0 { &mut empty } else { &mut files };
                kind.push(item(object, PathBuf::from(&self.name).join(inside)));
            }
        }
        // The library drops the slash that marks a folder. Without it, there is no such object.
        let sorted = stream::iter(empty).map(|file| {
            let store = store.clone();
            async move {
                match store.head(&key_of(&file)?).await.map_err(Failure::from) {
                    Err(Failure::Missing(_)) => Ok((file, true)),
                    found => found.map(|_| (file, false)),
                }
            }
        });
        let mut folders = Vec::new();
        let place = |(file, is_folder): (Item, bool)| {
            if is_folder {
                folders.push(file.path)
            } else {
                files.push(file)
            }
            future::ready(Ok(()))
        };
        sorted.buffer_unordered(LOOKUPS_AT_ONCE).try_for_each(place).await?;
        let name = self.name.clone();
        blocking(move || Listing::new(&name, files, folders)).await
    }

    pub async fn read(&self, file: &Item, part: Option<Range<u64>>) -> Result<Body> {
        let options = GetOptions { range: part.map(Into::into), ..GetOptions::default() };
        let found = self.store().get_opts(&key_of(file)?, options).await?;
        if Some(found.meta.size) != file.size
            || (file.version.is_some() && version(&found.meta) != file.version)
        {
            return Err(Failure::Changed);
        }
        Ok(found.into_stream().err_into().boxed())
    }

    pub(super) fn store(&self) -> Arc<dyn ObjectStore> {
        self.store.lock().clone()
    }
}

fn item(object: ObjectMeta, path: PathBuf) -> Item {
    let (version, origin) = (version(&object), object.location.as_ref().into());
    Item {
        path,
        origin,
        size: Some(object.size),
        ranged: version.is_some(),
        version,
        executable: false,
    }
}

/// Some stores quote it in headers but not in listings.
pub(super) fn version(object: &ObjectMeta) -> Option<String> {
    object.e_tag.as_ref().map(|tag| tag.trim_matches('"').to_owned()).filter(|tag| !tag.is_empty())
}

fn key_of(file: &Item) -> Result<Key> {
    parse_key(&file.origin.to_string_lossy())
}

pub(super) fn parse_key(text: &str) -> Result<Key> {
    Key::parse(text)
        .map_err(|_| Failure::Fatal(format!("{text:?} is not a key that can be fetched")))
}

/// The library panics on a URL that it cannot sign.
fn sound_url(text: &str) -> Result<String> {
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && !url.authority().contains('@')
            && (url.query(), url.fragment()) == (None, None)
            && url.as_str().parse::<http::Uri>().is_ok()
    };
    let url = Url::parse(text).ok().filter(is_plain);
    url.map(|url| url.as_str().trim_end_matches('/').into())
        .ok_or(Failure::Fatal("its endpoint must be a URL, like https://store.example:9000".into()))
}

fn retries(http: &Http) -> RetryConfig {
    RetryConfig { max_retries: http.retries, ..RetryConfig::default() }
}
