//! TLS configurations. All of them trust the cluster's CA and no other.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::identity::Credential;

pub enum ClientCertificate {
    /// The public port, where callers show a bearer token.
    Unasked,
    /// The cluster port, where a newcomer has only a join token.
    Optional,
    Required,
}

pub fn server(
    ca: &[u8],
    own: Credential,
    clients: ClientCertificate,
    protocols: &[&[u8]],
) -> Result<Arc<ServerConfig>> {
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(ca)?, provider());
    let verifier = match clients {
        ClientCertificate::Unasked => WebPkiClientVerifier::no_client_auth(),
        ClientCertificate::Optional => verifier.allow_unauthenticated().build()?,
        ClientCertificate::Required => verifier.build()?,
    };
    let (chain, key) = parts(own);
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
    Ok(Arc::new(config))
}

pub fn client(ca: &[u8], own: Option<Credential>, protocols: &[&[u8]]) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots(ca)?);
    let mut config = match own.map(parts) {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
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
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn roots(ca: &[u8]) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add(ca.into()).context("the CA certificate is unreadable")?;
    Ok(Arc::new(roots))
}

fn parts(own: Credential) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    (vec![own.certificate.into()], PrivatePkcs8KeyDer::from(own.key).into())
}
