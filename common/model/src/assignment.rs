//! What schedulers tell a host to run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::hardware::Booking;
use crate::ids::{ReplicaId, Stamp};
use crate::spec::Template;

/// The whole set. Whatever else runs on the host is to be drained.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignments {
    pub stamp: Stamp,
    pub replicas: BTreeMap<ReplicaId, Assignment>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub booking: Booking,
    /// Stays JSON text until the replica starts, so that one unknown field refuses one replica
    /// and not the whole set.
    pub template_json: String,
}

impl Assignment {
    pub fn new(booking: Booking, template: &Template) -> Self {
        let template_json = serde_json::to_string(template).expect("a template is plain data");
        Self { booking, template_json }
    }

    pub fn template(&self) -> Result<Template, String> {
        serde_json::from_str(&self.template_json).map_err(|error| {
            format!("this host's agent cannot read the replica's settings ({error}): upgrade it")
        })
    }
}
