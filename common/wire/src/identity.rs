//! Who a member is, and how a certificate says so.

use anyhow::{Result, ensure};
use berth_model::access::MemberRole;
use berth_model::ids::{HostName, Name, NodeId};
use berth_model::units::Timestamp;
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::cipher::CipherKey;
use crate::disk::Record;
use crate::token::sha256;

/// Names under this reserved top-level domain state a role. No member may ask for one.
const DOMAIN: &str = ".berth.invalid";
/// Every scheduler's certificate has this name, and no other member's does.
pub const ANY_SCHEDULER: &str = "scheduler.berth.invalid";

/// The name on the serve-only certificate that a host's supervisors share.
pub fn supervisor_name(host: NodeId) -> String {
    format!("n{host}.supervisor{DOMAIN}")
}

pub(crate) fn is_reserved(name: &HostName) -> bool {
    name.as_str().ends_with(DOMAIN)
}

/// The holder of a member certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub id: NodeId,
    pub role: MemberRole,
}

impl Peer {
    pub(crate) fn certificate_name(self) -> String {
        format!("n{}.{}{DOMAIN}", self.id, self.role)
    }

    /// Reads a chain that TLS has already verified.
    pub fn of(chain: &[CertificateDer]) -> Option<Self> {
        let leaf = webpki::EndEntityCert::try_from(chain.first()?).ok()?;
        leaf.valid_dns_names().find_map(|name| {
            let (id, role) = name.strip_suffix(DOMAIN)?.strip_prefix('n')?.split_once('.')?;
            Some(Self { id: NodeId(u64::from_str_radix(id, 16).ok()?), role: role.parse().ok()? })
        })
    }
}

/// A certificate and its PKCS #8 key, both DER.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

/// A member's private keys. They are made where they are used, and never sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keys {
    member: Vec<u8>,
    supervisor: Vec<u8>,
}

impl Record for Keys {
    const FILE: &str = "keys";
    const VERSION: u8 = 1;
}

impl Keys {
    pub fn generate() -> Result<Self> {
        let new = || {
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map(|pair| pair.serialize_der())
        };
        Ok(Self { member: new()?, supervisor: new()? })
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        Ok(KeyPair::try_from(&self.member[..])?.sign(message)?)
    }

    pub fn public(&self) -> Result<PublicKeys> {
        let public = |der: &[u8]| KeyPair::try_from(der).map(|pair| pair.der_bytes().to_vec());
        Ok(PublicKeys { member: public(&self.member)?, supervisor: public(&self.supervisor)? })
    }
}

/// Uncompressed P-256 points.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PublicKeys {
    pub(crate) member: Vec<u8>,
    pub(crate) supervisor: Vec<u8>,
}

impl PublicKeys {
    pub fn node_id(&self) -> NodeId {
        let digest = sha256(&crate::codec::encode(self));
        // Raft reserves 0.
        NodeId(u64::from_be_bytes(*digest.first_chunk().expect("32 bytes")).max(1))
    }

    pub fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, &self.member)
            .verify(message, signature)
            .is_ok()
    }

    pub(crate) fn check(&self) -> Result<()> {
        ensure!(self.member.len() == 65 && self.supervisor.len() == 65, "the keys are not P-256");
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Certificates {
    pub member: Vec<u8>,
    /// Agents only.
    pub supervisor: Option<Vec<u8>>,
    /// The names by which clients may reach this member.
    pub public_names: Vec<HostName>,
    pub issued: Timestamp,
}

/// What a member is given when it joins.
#[derive(Clone, Serialize, Deserialize)]
pub struct Membership {
    pub id: NodeId,
    pub role: MemberRole,
    pub name: Name,
    /// The cluster's epoch when it joined.
    pub epoch: u64,
    pub ca: Vec<u8>,
    pub certificates: Certificates,
    /// Schedulers only. It seals the CA key and the secrets inside the replicated state.
    pub cluster_key: Option<CipherKey>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub membership: Membership,
    pub keys: Keys,
}

impl Record for Identity {
    const FILE: &str = "identity";
    const VERSION: u8 = 1;
}

impl Identity {
    pub fn id(&self) -> NodeId {
        self.membership.id
    }

    pub fn ca(&self) -> &[u8] {
        &self.membership.ca
    }

    pub fn credential(&self) -> Credential {
        let certificate = self.membership.certificates.member.clone();
        Credential { certificate, key: self.keys.member.clone() }
    }

    pub fn supervisor_credential(&self) -> Option<Credential> {
        let certificate = self.membership.certificates.supervisor.clone()?;
        Some(Credential { certificate, key: self.keys.supervisor.clone() })
    }

    /// Loads the identity in `dir`, refusing one that another kind of service made.
    pub fn load_as(role: MemberRole, dir: &std::path::Path) -> Result<Option<Self>> {
        let identity = Self::load(dir)?;
        if let Some(found) = identity.as_ref().map(|identity| identity.membership.role) {
            ensure!(
                found == role,
                "the data directory {} belongs to `berth {found}`; give `berth {role}` its own",
                dir.display()
            );
        }
        Ok(identity)
    }
}
