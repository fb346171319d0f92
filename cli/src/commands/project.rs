//! `berth project`.

use anyhow::{Context, Result};
use berth_model::api::{AccessStatus, LoginKind, ProjectRequest, ProjectStatus};
use berth_model::ids::Name;
use berth_model::project::{Registry, StoragePath};
use clap::{Subcommand, ValueEnum};
use http::Method;

use super::access::read_secret;
use crate::client::Client;
use crate::terminal::{print, print_json, table};

#[derive(Subcommand)]
pub enum Project {
    /// Show a project's settings, without their credentials.
    Show {
        name: Name,
        /// Print everything, as JSON.
        #[arg(long)]
        json: bool,
    },
    /// Let a project run host processes, which can call any model on their host without a token.
    Trust { name: Name },
    /// Refuse a project's further host processes. What it has deployed keeps running.
    Untrust { name: Name },
    /// Pull a registry's images with the USER:PASSWORD or JSON key on standard input.
    Registry {
        name: Name,
        /// Such as us-docker.pkg.dev.
        host: Registry,
        /// Forget the credential.
        #[arg(long)]
        remove: bool,
    },
    /// Reach what is under a prefix with the key on standard input. The longest prefix wins.
    Bucket {
        name: Name,
        /// Such as gs://models/team or s3://models.
        prefix: StoragePath,
        /// Use the identity of each host's VM, and no key.
        #[arg(long, conflicts_with_all = ["anonymous", "endpoint"])]
        vm_identity: bool,
        /// Use no key.
        #[arg(long)]
        anonymous: bool,
        /// For a store that is not the provider's own.
        #[arg(long, value_name = "URL")]
        endpoint: Option<String>,
        /// For s3://.
        #[arg(long)]
        region: Option<String>,
        /// Forget the prefix.
        #[arg(long, conflicts_with_all = ["vm_identity", "anonymous", "endpoint", "region"])]
        remove: bool,
    },
    /// Read Pub/Sub backlogs from Cloud Monitoring with the JSON key on standard input.
    Monitoring {
        name: Name,
        /// A server to call in place of Google's.
        #[arg(long, value_name = "URL")]
        endpoint: Option<String>,
        /// Use no key.
        #[arg(long, requires = "endpoint")]
        anonymous: bool,
        /// Forget the key.
        #[arg(long, conflicts_with_all = ["anonymous", "endpoint"])]
        remove: bool,
    },
    /// Let batch jobs read and write under a prefix.
    Root {
        name: Name,
        /// Such as gs://data/team, s3://data or file:///mnt/shared.
        prefix: StoragePath,
        /// Stop allowing it.
        #[arg(long)]
        remove: bool,
    },
    /// Choose what the Vertex API calls a project's endpoints.
    Endpoints { name: Name, kind: EndpointKind },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum EndpointKind {
    /// The default, with which Google's SDK sends every call to berth.
    Dedicated,
    /// The SDK's raw_predict then sends its payload and token to Google.
    Shared,
}

impl Project {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        use ProjectRequest as Request;
        let (name, request) = match self {
            Self::Show { name, json } => return show(client, &name, json).await,
            Self::Trust { name } => return trust(client, &name, Method::PUT, "trusted").await,
            Self::Untrust { name } => {
                return trust(client, &name, Method::DELETE, "not trusted").await;
            }
            Self::Registry { name, host, remove: true } => (name, Request::RemoveRegistry(host)),
            Self::Registry { name, host, .. } => {
                (name, Request::SetRegistry { host, login: credential()? })
            }
            Self::Bucket { name, prefix, remove: true, .. } => {
                (name, Request::RemoveBucket(prefix))
            }
            Self::Bucket { name, prefix, vm_identity, anonymous, endpoint, region, .. } => {
                let key = (!vm_identity && !anonymous).then(credential).transpose()?;
                (name, Request::SetBucket { prefix, key, vm_identity, endpoint, region })
            }
            Self::Monitoring { name, remove: true, .. } => (name, Request::RemoveMonitoring {}),
            Self::Monitoring { name, endpoint, anonymous, .. } => {
                let key = (!anonymous).then(credential).transpose()?;
                (name, Request::SetMonitoring { key, endpoint })
            }
            Self::Root { name, prefix, remove: true } => (name, Request::RemoveStorageRoot(prefix)),
            Self::Root { name, prefix, .. } => (name, Request::AddStorageRoot(prefix)),
            Self::Endpoints { name, kind } => {
                (name, Request::SetSharedEndpoints(kind == EndpointKind::Shared))
            }
        };
        client.send::<()>(Method::POST, &format!("projects/{name}"), &request).await?;
        print(&format!("{name}: changed"));
        Ok(())
    }
}

fn credential() -> Result<String> {
    let text = String::from_utf8(read_secret()?).ok();
    let text = text.context("the credential is not UTF-8 text; save it as UTF-8")?;
    Some(text).filter(|it| !it.is_empty()).context("give the credential on standard input")
}

async fn trust(client: &mut Client, name: &Name, method: Method, done: &str) -> Result<()> {
    client.change(method, &format!("trusted-projects/{name}")).await?;
    print(&format!("{name}: {done}"));
    Ok(())
}

async fn show(client: &mut Client, name: &Name, json: bool) -> Result<()> {
    let it: ProjectStatus = client.get(&format!("projects/{name}")).await?;
    if json {
        print_json(&it);
        return Ok(());
    }
    let mut rows = vec![
        ("host processes", if it.trusted { "allowed" } else { "refused" }.to_owned()),
        ("endpoints", if it.shared_endpoints { "shared" } else { "dedicated" }.to_owned()),
    ];
    rows.extend(it.registries.iter().map(|host| ("registry", host.to_string())));
    rows.extend(it.buckets.iter().map(|(at, how)| ("bucket", format!("{at}, {}", describe(how)))));
    rows.extend(it.monitoring.iter().map(|how| ("monitoring", describe(how))));
    rows.extend(it.storage_roots.iter().map(|root| ("root", root.to_string())));
    print(&table(["SETTING", "VALUE"], rows.into_iter().map(|(key, value)| [key.into(), value])));
    Ok(())
}

fn describe(AccessStatus { login, endpoint, region }: &AccessStatus) -> String {
    let login = match login {
        LoginKind::Anonymous => "anonymously",
        LoginKind::Key => "with a key",
        LoginKind::VmIdentity => "with the VM's identity",
    };
    let place = |word, it: &Option<String>| it.iter().map(|it| format!(" {word} {it}")).collect();
    [login.to_owned(), place("at", endpoint), place("in", region)].concat()
}
