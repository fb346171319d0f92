//! TLS configurations. All of them trust the cluster's CA and no other.

use std::sync::Arc;

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig, SignatureScheme};

use crate::identity::{ANY_SCHEDULER, Credential};

/// A certificate that can be swapped. Open connections keep the one that they began with.
#[derive(Clone, Debug)]
pub struct LiveCertificate(Arc<ArcSwap<CertifiedKey>>);

impl LiveCertificate {
    pub fn new(Credential { certificate, key }: Credential) -> Result<Self> {
        Self::of(vec![certificate.into()], PrivatePkcs8KeyDer::from(key).into())
    }

    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().ok();
        let chain =
            chain.filter(|chain| !chain.is_empty()).context("there is no PEM certificate")?;
        let key =
            PrivateKeyDer::from_pem_slice(key).ok().context("there is no unencrypted PEM key")?;
        Self::of(chain, key).context("the key is not the certificate's")
    }

    fn of(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Self> {
        Ok(Self(Arc::new(ArcSwap::from_pointee(CertifiedKey::from_der(chain, key, &provider())?))))
    }

    pub fn replace_with(&self, newer: &Self) {
        self.0.store(newer.0.load_full());
    }
}

impl ResolvesServerCert for LiveCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }
}

impl ResolvesClientCert for LiveCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.load_full())
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// What a public port shows: the operator's certificate, except to berth's own CLI.
#[derive(Debug)]
pub struct PublicCertificate {
    pub cluster: LiveCertificate,
    pub operator: Option<LiveCertificate>,
}

impl ResolvesServerCert for PublicCertificate {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let operator =
            self.operator.as_ref().filter(|_| hello.server_name() != Some(ANY_SCHEDULER));
        Some(operator.unwrap_or(&self.cluster).0.load_full())
    }
}

pub enum ClientCertificate {
    /// The public port, where callers show a bearer token.
    Unasked,
    /// The cluster port, where a newcomer has only a join token.
    Optional,
    Required,
}

pub fn server(
    ca: &[u8],
    own: impl ResolvesServerCert + 'static,
    clients: ClientCertificate,
    protocols: &[&[u8]],
) -> Result<Arc<ServerConfig>> {
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(ca)?, provider());
    let verifier = match clients {
        ClientCertificate::Unasked => WebPkiClientVerifier::no_client_auth(),
        ClientCertificate::Optional => verifier.allow_unauthenticated().build()?,
        ClientCertificate::Required => verifier.build()?,
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(own));
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Ok(Arc::new(config))
}

pub fn client(
    ca: &[u8],
    own: Option<LiveCertificate>,
    protocols: &[&[u8]],
) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(ca)?);
    let mut config = match own {
        Some(own) => builder.with_client_cert_resolver(Arc::new(own)),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Ok(config)
}

pub fn certificate_to_pem(der: &[u8]) -> String {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", der), unix)
}

pub fn certificate_from_pem(text: &[u8]) -> Result<Vec<u8>> {
    Ok(CertificateDer::from_pem_slice(text).context("it holds no PEM certificate")?.to_vec())
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn roots(ca: &[u8]) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add(ca.into()).context("the CA certificate is unreadable")?;
    Ok(Arc::new(roots))
}
