//! What schedulers tell a host to run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::Secret;
use crate::batch::JobAssignment;
use crate::hardware::{Booking, DeviceId};
use crate::ids::{Key, Name, NodeId, ReplicaId, Stamp};
use crate::json_inside::Json;
use crate::spec::{MetricSource, Scaling, Scrape, Template};

/// The whole set. Whatever else runs on the host is to be drained.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignments {
    pub stamp: Stamp,
    pub replicas: BTreeMap<ReplicaId, Assignment>,
    /// Removed gateways and schedulers, which supervisors must no longer admit.
    pub barred: BTreeSet<NodeId>,
    /// When an operator last cleared each card's quarantine. A new number is a new order.
    pub cleared: BTreeMap<DeviceId, u64>,
    #[serde(with = "crate::format::since_3")]
    pub jobs: BTreeMap<Key, Json<JobAssignment>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub project: Name,
    pub booking: Booking,
    /// Stays JSON text until the replica starts, so that one unknown field refuses one replica
    /// and not the whole set.
    pub template_json: String,
    /// By variable. A scheduler decrypts them as it sends them.
    pub secrets: BTreeMap<String, Secret>,
    /// For its registry and its artifacts, by the secret's name. Decrypted likewise.
    pub credentials: BTreeMap<Name, Secret>,
    pub logging: bool,
    #[serde(with = "crate::format::since_2")]
    pub scaling: ScalingAids,
    /// The artifacts, by variable, that an admin lets the host fetch with its VM's identity.
    #[serde(with = "crate::format::since_3")]
    pub host_identity: BTreeSet<String>,
}

/// What scaling asks of a replica's supervisor. It changes without a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScalingAids {
    /// The concurrency limit, unless the template states one.
    pub implied_limit: Option<u32>,
    /// By the custom metric's name, each with the age at which its value is stale.
    pub scrapes: BTreeMap<Name, (Scrape, Duration)>,
}

impl From<&Scaling> for ScalingAids {
    fn from(scaling: &Scaling) -> Self {
        let scrapes =
            scaling.utilization.metrics.iter().filter_map(|(name, it)| match &it.source {
                MetricSource::Replica(scrape) => {
                    Some((name.clone(), (scrape.clone(), it.stale_after)))
                }
                _ => None,
            });
        Self { implied_limit: scaling.implied_limit(), scrapes: scrapes.collect() }
    }
}

impl Assignment {
    /// With no secrets.
    pub fn new(project: Name, booking: Booking, template: &Template) -> Self {
        let mut template = template.clone();
        if template.resources.machine_type.take().is_some() {
            // A replica may borrow the system's vCPU, but not memory that the host lacks.
            template.resources.memory = Some(booking.memory);
        }
        Self {
            project,
            booking,
            template_json: serde_json::to_string(&template).expect("a template is plain data"),
            secrets: BTreeMap::new(),
            credentials: BTreeMap::new(),
            logging: true,
            scaling: ScalingAids::default(),
            host_identity: BTreeSet::new(),
        }
    }

    pub fn template(&self) -> Result<Template, String> {
        serde_json::from_str(&self.template_json).map_err(|error| {
            format!("this host's agent cannot read the replica's settings ({error}): upgrade it")
        })
    }
}
