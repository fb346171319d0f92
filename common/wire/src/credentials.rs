//! A running member's identity, whose certificates change under it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_model::ids::{Address, HostName, NodeId};
use berth_model::units::Timestamp;
use tokio::sync::watch;

use crate::clock::wall_now;
use crate::disk::Record;
use crate::identity::{Certificates, Identity};
use crate::protocol::{Answer, Hello, Purpose};
use crate::quic::{self, Dialer};
use crate::tls::LiveCertificate;

pub struct Credentials {
    pub id: NodeId,
    pub ca: Vec<u8>,
    pub certificate: LiveCertificate,
    dir: PathBuf,
    identity: watch::Sender<Identity>,
    /// The names that the certificate should have.
    names: Vec<HostName>,
    renew_after: Duration,
}

impl Credentials {
    pub fn new(
        dir: &Path,
        identity: Identity,
        names: Vec<HostName>,
        renew_after: Duration,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            id: identity.id(),
            ca: identity.ca().to_vec(),
            certificate: LiveCertificate::new(identity.credential())?,
            dir: dir.to_owned(),
            identity: watch::Sender::new(identity),
            names,
            renew_after,
        }))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn identity(&self) -> Identity {
        self.identity.borrow().clone()
    }

    pub fn renewals(&self) -> watch::Receiver<Identity> {
        self.identity.subscribe()
    }

    pub fn names(&self) -> &[HostName] {
        &self.names
    }

    /// Zero if the certificate is old, or has other names than it should.
    pub fn due_in(&self, now: Timestamp) -> Duration {
        let certificates = &self.identity.borrow().membership.certificates;
        let due = if certificates.public_names == self.names {
            certificates.issued + self.renew_after
        } else {
            now
        };
        due.since(now)
    }

    /// Takes effect even if it cannot be saved, since a full disk must not let it expire.
    pub fn install(&self, certificates: Certificates) -> Result<()> {
        let mut identity = self.identity();
        identity.membership.certificates = certificates;
        self.certificate.replace_with(&LiveCertificate::new(identity.credential())?);
        let saved = identity.save(&self.dir);
        self.identity.send_replace(identity);
        saved
    }

    /// Keeps a copy from taking the original's place the next time that one restarts.
    pub(crate) fn set_aside(&self) {
        let path = self.dir.join(Identity::FILE);
        let _ = std::fs::rename(&path, path.with_added_extension("refused"));
    }

    /// Renews whenever it is due, through whichever of `schedulers` answers.
    pub async fn keep_renewed(&self, schedulers: impl Fn() -> Vec<Address>) -> ! {
        // The wall clock may jump, so no sleep is long.
        const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
        let mut pause = Duration::from_secs(1);
        loop {
            while let Some(wait) = Some(self.due_in(wall_now())).filter(|wait| !wait.is_zero()) {
                pause = Duration::from_secs(1);
                tokio::time::sleep(wait.min(LONGEST_SLEEP)).await;
            }
            for scheduler in schedulers() {
                match self.renew(&scheduler).await {
                    Ok(()) => break,
                    Err(error) => {
                        tracing::warn!("cannot renew the certificate at {scheduler}: {error:#}")
                    }
                }
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(60));
        }
    }

    /// Shows no certificate, since it may have expired, and signs for the connection instead.
    async fn renew(&self, scheduler: &Address) -> Result<()> {
        let (identity, dialer) = (self.identity(), Dialer::new(&self.ca, None)?);
        let connection = dialer.connect(scheduler).await?;
        let purpose = Purpose::Renew {
            keys: identity.keys.public()?,
            public_names: self.names.clone(),
            signature: identity.keys.sign(&quic::fingerprint(&connection)?)?,
        };
        match quic::greet(connection, &Hello { epoch: 0, purpose }).await?.1 {
            Answer::Renewed(certificates) => {
                self.install(certificates).context("it is in use, but unsaved")?
            }
            other => bail!(other.trouble()),
        }
        tracing::info!("renewed the certificate");
        Ok(())
    }
}
