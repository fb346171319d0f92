//! What admins set for a project.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::project::{Registry, StoragePath};

/// It holds no credential.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProjectStatus {
    /// It may run host processes.
    pub trusted: bool,
    pub shared_endpoints: bool,
    pub registries: Vec<Registry>,
    pub buckets: BTreeMap<StoragePath, AccessStatus>,
    pub monitoring: Option<AccessStatus>,
    pub storage_roots: Vec<StoragePath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccessStatus {
    pub login: LoginKind,
    pub endpoint: Option<String>,
    pub region: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LoginKind {
    Anonymous,
    Key,
    VmIdentity,
}

/// One change. It is not `Debug`, since it holds credentials in the clear.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum ProjectRequest {
    SetRegistry {
        host: Registry,
        login: String,
    },
    RemoveRegistry(Registry),
    /// With neither a key nor the VM's identity, the store is called anonymously.
    SetBucket {
        prefix: StoragePath,
        key: Option<String>,
        #[serde(default)]
        vm_identity: bool,
        endpoint: Option<String>,
        region: Option<String>,
    },
    RemoveBucket(StoragePath),
    SetMonitoring {
        key: Option<String>,
        endpoint: Option<String>,
    },
    RemoveMonitoring {},
    AddStorageRoot(StoragePath),
    RemoveStorageRoot(StoragePath),
    SetSharedEndpoints(bool),
}
