//! The cluster's certificate authority.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use berth_model::access::MemberRole;
use berth_model::ids::HostName;
use berth_model::units::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};

use crate::cipher::CipherKey;
use crate::clock::wall_now;
use crate::identity::{self, Certificates, Peer, PublicKeys};
use crate::token::{random_bytes, sha256};

const DAY: Duration = Duration::from_secs(24 * 3600);
const MEMBER_DAYS: u32 = 365;
const CA_DAYS: u32 = 30 * 365;
const MAX_PUBLIC_NAMES: usize = 64;

pub struct Authority(Issuer<'static, KeyPair>);

/// A new CA, in the forms that are kept.
pub struct NewAuthority {
    pub certificate: Vec<u8>,
    pub cluster_key: CipherKey,
    pub sealed_key: Vec<u8>,
}

impl Authority {
    pub fn create() -> Result<NewAuthority> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = ca_params(&key)?.self_signed(&key)?.der().to_vec();
        let cluster_key = CipherKey::random();
        let sealed_key = cluster_key.seal(key.serialize_der());
        Ok(NewAuthority { certificate, cluster_key, sealed_key })
    }

    pub fn unseal(sealed_key: &[u8], cluster_key: &CipherKey) -> Result<Self> {
        let key = KeyPair::try_from(
            cluster_key.open(sealed_key).context("the cluster key does not open the CA key")?,
        )?;
        Ok(Self(Issuer::new(ca_params(&key)?, key)))
    }

    pub fn issue(
        &self,
        role: MemberRole,
        keys: &PublicKeys,
        public_names: &[HostName],
        issued: Timestamp,
    ) -> Result<Certificates> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

        keys.check()?;
        ensure!(
            public_names.len() <= MAX_PUBLIC_NAMES,
            "more than {MAX_PUBLIC_NAMES} public names"
        );
        if let Some(name) = public_names.iter().find(|name| identity::is_reserved(name)) {
            bail!("the name {name} is reserved");
        }
        let peer = Peer { id: keys.node_id(), role };
        let mut names = vec![peer.certificate_name()];
        names.extend(public_names.iter().map(ToString::to_string));
        let (member, supervisor) = match role {
            // Clients trust this CA, so an agent's certificates must not pass for any address.
            MemberRole::Agent => {
                ensure!(public_names.is_empty(), "an agent cannot have public names");
                let serving = vec![identity::supervisor_name(peer.id)];
                let supervisor = self.sign(&keys.supervisor, serving, vec![ServerAuth], issued)?;
                (self.sign(&keys.member, names, vec![ClientAuth], issued)?, Some(supervisor))
            }
            MemberRole::Scheduler | MemberRole::Gateway => {
                if role == MemberRole::Scheduler {
                    names.push(identity::ANY_SCHEDULER.into());
                }
                (self.sign(&keys.member, names, vec![ClientAuth, ServerAuth], issued)?, None)
            }
        };
        Ok(Certificates { member, supervisor, public_names: public_names.to_vec(), issued })
    }

    fn sign(
        &self,
        public_key: &[u8],
        names: Vec<String>,
        usages: Vec<ExtendedKeyUsagePurpose>,
        issued: Timestamp,
    ) -> Result<Vec<u8>> {
        let mut params = params(&names[0].clone(), names, issued, MEMBER_DAYS)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = usages;
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(&P256Point(public_key), &self.0)?.der().to_vec())
    }
}

fn params(
    subject: &str,
    names: Vec<String>,
    issued: Timestamp,
    days: u32,
) -> Result<CertificateParams> {
    let now = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_millis(issued.0);
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.serial_number = Some(SerialNumber::from_slice(&random_bytes::<16>()));
    // Allows for a host whose clock is behind.
    params.not_before = now - DAY;
    params.not_after = now + DAY * days;
    Ok(params)
}

/// The subject follows from the key, so the issuer can be rebuilt from the key alone.
fn ca_params(key: &KeyPair) -> Result<CertificateParams> {
    let [a, b, c, d, ..] = sha256(key.der_bytes());
    let subject = format!("berth cluster {:08x}", u32::from_be_bytes([a, b, c, d]));
    let mut params = params(&subject, Vec::new(), wall_now(), CA_DAYS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

struct P256Point<'a>(&'a [u8]);

impl PublicKeyData for P256Point<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::Keys;

    fn authority() -> Authority {
        let new = Authority::create().unwrap();
        Authority::unseal(&new.sealed_key, &new.cluster_key).unwrap()
    }

    #[test]
    fn a_certificate_names_its_holder_and_a_supervisor_is_no_member() {
        let keys = Keys::generate().unwrap().public().unwrap();
        let issued = authority().issue(MemberRole::Agent, &keys, &[], wall_now()).unwrap();
        let holder = Peer { id: keys.node_id(), role: MemberRole::Agent };
        assert_eq!(Peer::of(&[issued.member.into()]), Some(holder));
        assert_eq!(Peer::of(&[issued.supervisor.unwrap().into()]), None);
    }

    #[test]
    fn a_member_cannot_ask_for_another_role_or_an_agent_for_an_address() {
        let keys = Keys::generate().unwrap().public().unwrap();
        let issue =
            |role, name: &str| authority().issue(role, &keys, &[name.parse().unwrap()], wall_now());
        assert!(issue(MemberRole::Gateway, "lb.example").is_ok());
        assert!(issue(MemberRole::Gateway, "Scheduler.Berth.Invalid.").is_err());
        assert!(issue(MemberRole::Agent, "10.0.0.1").is_err());
    }

    #[test]
    fn the_ca_key_opens_only_with_its_cluster_key() {
        let (ours, theirs) = (Authority::create().unwrap(), Authority::create().unwrap());
        assert!(Authority::unseal(&ours.sealed_key, &theirs.cluster_key).is_err());
    }
}
