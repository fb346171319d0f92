//! Gives a replica's host the project's credentials for what it must fetch. They are added as the
//! assignment is sent, so a change reaches hosts at once and restarts nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::{BucketAccess, BucketLogin, ProjectSettings, Registry};
use crate::access::Secret;
use crate::ids::Name;
use crate::spec::{Artifact, Model};

#[derive(Default)]
pub struct Loan {
    pub credentials: BTreeMap<Name, Secret>,
    /// The artifacts, by variable, that may be fetched with the VM's identity.
    pub host_identity: BTreeSet<String>,
}

impl ProjectSettings {
    /// Fills in what `model` leaves open.
    pub(crate) fn lend(&self, model: &mut Model) -> Loan {
        let mut loan = Loan::default();
        // A name that the spec uses would take a credential to a server that the spec chose.
        let taken: BTreeSet<_> = model.credentials().cloned().collect();
        let names = (1..).filter_map(|number| format!("of-project-{number}").parse().ok());
        let mut names = names.filter(|name| !taken.contains(name));
        let mut enter = |secret: &Secret| {
            let name: Name = names.next()?;
            loan.credentials.insert(name.clone(), secret.clone());
            Some(name)
        };
        if let Some(container) = model.container.as_mut().filter(|it| it.credentials.is_none()) {
            let registry = Registry::of_image(&container.image);
            container.credentials = registry.and_then(|it| enter(self.registries.get(&it)?));
        }
        for (variable, artifact) in &mut model.artifacts {
            let Some(access) = self.access_for(artifact) else { continue };
            artifact.endpoint.clone_from(&access.endpoint);
            artifact.region = artifact.region.take().or(access.region.clone());
            match &access.login {
                BucketLogin::Anonymous => {}
                BucketLogin::Key(secret) => artifact.credentials = enter(secret),
                BucketLogin::HostIdentity => drop(loan.host_identity.insert(variable.clone())),
            }
        }
        loan
    }

    fn access_for(&self, artifact: &Artifact) -> Option<&BucketAccess> {
        let access = self.access_to(&artifact.from.parse().ok()?)?;
        let is_for_its_server = artifact.endpoint.is_none() || artifact.endpoint == access.endpoint;
        (artifact.credentials.is_none() && is_for_its_server).then_some(access)
    }
}
