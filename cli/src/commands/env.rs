//! `berth env`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use berth_model::ids::Name;
use berth_wire::{disk, tls, token};
use clap::Args;

use super::shell_word;
use crate::client::{Client, ClientConfig, user_folder};
use crate::terminal::{note, print};

/// Without these, Google's clients call the GCE metadata server and Google's own servers.
const STAY_HERE: [(&str, &str); 7] = [
    // Commands for other services would send the token to Google. This domain cannot exist.
    ("CLOUDSDK_CORE_UNIVERSE_DOMAIN", "berth.invalid"),
    ("NO_GCE_CHECK", "true"),
    ("CLOUDSDK_CORE_CHECK_GCE_METADATA", "false"),
    ("CLOUDSDK_METRICS_ENVIRONMENT", "berth"),
    ("CLOUDSDK_CORE_DISABLE_USAGE_REPORTING", "true"),
    ("CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK", "true"),
    ("CLOUDSDK_CORE_SHOULD_PROMPT_TO_ENABLE_API", "false"),
];

const ADVICE: &str = r#"# Here gcloud's API calls reach only berth. Use another shell for Google's registries and bq:
# gcloud would log in to them with berth's token.
# The Python SDK reads no address or token from variables, so start it with:
#   aiplatform.init(project=os.environ["CLOUDSDK_CORE_PROJECT"], location="us-central1",
#       api_endpoint=os.environ["BERTH_VERTEX_ENDPOINT"],
#       credentials=google.oauth2.credentials.Credentials(os.environ["BERTH_TOKEN"]))"#;

#[derive(Args)]
pub struct Env {
    /// Also print the settings of Vertex AI's Python SDK and of gcloud.
    #[arg(long)]
    vertex: bool,
    /// The project that --vertex sets.
    #[arg(long, env = "BERTH_PROJECT", default_value = "default")]
    project: Name,
}

impl Env {
    /// Prefers the file to the variables, since its job is to set them.
    pub async fn run(self) -> Result<()> {
        let config = ClientConfig::from_file().or_else(|_| ClientConfig::find())?;
        let api = Client::new(&config)?.reachable_url().await;
        let api = api.unwrap_or_else(|| config.api[0].clone());
        let bundle = self.vertex.then(|| write_bundle(&config.ca_file)).transpose()?;
        export("BERTH_API", &api);
        export("BERTH_CA_FILE", &config.ca_file.to_string_lossy());
        export("BERTH_TOKEN", &config.token);
        if let Some(bundle) = bundle {
            export_for_vertex(&api, &bundle.to_string_lossy(), &config.token, &self.project);
        }
        Ok(())
    }
}

fn export(name: &str, value: &str) {
    print(&format!("export {name}={}", shell_word(value)));
}

fn export_for_vertex(api: &str, bundle: &str, token: &str, project: &Name) {
    let api = api.trim_end_matches('/');
    let endpoint = api.strip_prefix("https://").unwrap_or(api);
    export("BERTH_VERTEX_ENDPOINT", endpoint);
    export("REQUESTS_CA_BUNDLE", bundle);
    export("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", bundle);
    export("CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", bundle);
    export("CLOUDSDK_AUTH_ACCESS_TOKEN", token);
    export("CLOUDSDK_CORE_PROJECT", project.as_str());
    // gcloud may ask the last two about the project, with the token.
    for service in ["AIPLATFORM", "CLOUDRESOURCEMANAGER", "SERVICEUSAGE"] {
        export(&format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_{service}"), &format!("{api}/"));
    }
    STAY_HERE.iter().for_each(|(name, value)| export(name, value));
    ADVICE.lines().for_each(print);
    if endpoint.starts_with("aiplatform") {
        note(&format!(
            "gcloud will put the region in front of {endpoint}; give the cluster another name"
        ));
    }
}

/// The clients' settings replace their roots, and the same program may call other servers too.
fn write_bundle(ca_file: &Path) -> Result<PathBuf> {
    let ca =
        std::fs::read(ca_file).with_context(|| format!("cannot read {}", ca_file.display()))?;
    let system = rustls_native_certs::load_native_certs().certs;
    if system.is_empty() {
        note("this system has no root certificates, so the clients will trust only the cluster");
    }
    let roots: String = system.iter().map(|root| tls::certificate_to_pem(root)).collect();
    let cache = user_folder("XDG_CACHE_HOME", ".cache");
    let folder = cache.context("there is no home folder for the CA bundle; set XDG_CACHE_HOME")?;
    // One for each cluster.
    let name: String = token::hash(&ca).0[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    let path = folder.join(format!("ca-bundle-{name}.pem"));
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot make {}; set XDG_CACHE_HOME", folder.display()))?;
    let bundle = tls::certificate_to_pem(&tls::certificate_from_pem(&ca)?) + &roots;
    if std::fs::read(&path).ok().as_deref() != Some(bundle.as_bytes()) {
        disk::replace_file(&path, bundle.as_bytes())?;
    }
    Ok(path)
}
