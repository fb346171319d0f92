//! The operator's own certificate for a public port.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use berth_wire::tls::LiveCertificate;
use clap::Args;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Args, Clone, Default)]
pub struct CertificateFlags {
    /// A PEM certificate chain to show clients, in place of the cluster's. Reread when it changes.
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key.
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl CertificateFlags {
    pub fn load(self) -> Result<Option<LiveCertificate>> {
        let (Some(chain), Some(key)) = (self.tls_cert, self.tls_key) else { return Ok(None) };
        let live = read(&chain, &key)?;
        tokio::spawn(reload(live.clone(), chain, key));
        Ok(Some(live))
    }
}

fn read(chain: &PathBuf, key: &PathBuf) -> Result<LiveCertificate> {
    let bytes = |path: &PathBuf| {
        std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
    };
    LiveCertificate::from_pem(&bytes(chain)?, &bytes(key)?)
        .with_context(|| format!("cannot use {} with {}", chain.display(), key.display()))
}

/// The two files are not replaced at the same instant, so a bad pair only keeps the last good one.
async fn reload(live: LiveCertificate, chain: PathBuf, key: PathBuf) {
    let mut was_good = true;
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let latest = tokio::task::block_in_place(|| read(&chain, &key));
        match &latest {
            Ok(latest) => live.replace_with(latest),
            Err(error) if was_good => {
                tracing::warn!("{error:#}; keeping the certificate before it")
            }
            Err(_) => {}
        }
        was_good = latest.is_ok();
    }
}
