//! Who may do what.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ids::{Name, ParseError};

/// The SHA-256 of a bearer or join token. Only this is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TokenHash(pub [u8; 32]);

/// What a certificate's holder is to the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum MemberRole {
    Scheduler,
    Agent,
    Gateway,
}

impl fmt::Display for MemberRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scheduler => "scheduler",
            Self::Agent => "agent",
            Self::Gateway => "gateway",
        })
    }
}

impl FromStr for MemberRole {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        [Self::Scheduler, Self::Agent, Self::Gateway]
            .into_iter()
            .find(|role| role.to_string() == text)
            .ok_or_else(|| ParseError("use scheduler, agent or gateway".into()))
    }
}

/// What a bearer token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Admin,
    Deploy,
    Read,
    Infer,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Deploy => "deploy",
            Self::Read => "read",
            Self::Infer => "infer",
        }
    }
}

impl FromStr for Role {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        [Self::Admin, Self::Deploy, Self::Read, Self::Infer]
            .into_iter()
            .find(|role| role.as_str() == text)
            .ok_or_else(|| ParseError("use admin, deploy, read or infer".into()))
    }
}

/// Bytes that no log line may show. In the replicated state they are encrypted as well.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub Vec<u8>);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub role: Role,
    /// Every project if none is named.
    pub project: Option<Name>,
}

impl Grant {
    pub const ADMIN: Self = Self { role: Role::Admin, project: None };

    /// `admin` includes every role, and `deploy` includes `read` and `infer`.
    pub fn allows(&self, needed: Role, project: &Name) -> bool {
        let has_role = match self.role {
            Role::Admin => true,
            Role::Deploy => needed != Role::Admin,
            Role::Read | Role::Infer => needed == self.role,
        };
        has_role && self.project.as_ref().is_none_or(|own| own == project)
    }

    /// The project of a call that names none.
    pub fn home_project(&self) -> Name {
        self.project.clone().unwrap_or_else(Name::default_project)
    }
}
