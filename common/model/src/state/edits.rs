//! Applying an edit, and the checks that all kinds share.

use super::operations::Aftermath;
use super::{Applying, State, UploadedModel};
use crate::command::{Outcome, Rejection};
use crate::edit::{Annex, Edit, Kind};
use crate::ids::{Key, Name};

impl State {
    pub(super) fn apply_edit(
        &mut self,
        project: Name,
        edit: Edit,
        receipt: Option<Annex>,
        entry: &mut Applying,
    ) -> Result<Outcome, Rejection> {
        let key = |name| Key { project: project.clone(), name };
        let mut aftermath = Aftermath::Nothing;
        match edit {
            Edit::CreateModel { model, location, about, version } => {
                aftermath = self.create_model(key(model), location, about, version, entry)?;
            }
            Edit::AddVersion { model, version } => {
                aftermath = self.add_version(&key(model), version, entry)?;
            }
            Edit::DescribeVersion { model, revision, number, shared, about, aliases } => {
                let key = key(model);
                let model = UploadedModel { about: shared, ..self.uploaded_model(&key)?.clone() };
                require_current(model.revision, revision)?;
                self.describe_version(&key, model, number, about, aliases, entry)?;
                // Routes carry its display name.
                let users =
                    self.deployments_in(&key.project).filter(|(_, it)| it.model == key.name);
                entry.touched.endpoints.extend(users.map(|(_, it)| key.sibling(&it.endpoint)));
            }
            Edit::DeleteVersion { model, number } => {
                self.delete_version(&key(model), number, entry)?;
            }
            Edit::DeleteModel { model } => self.delete_model(&key(model))?,
            Edit::CreateEndpoint { endpoint, location, about, serving, annex } => {
                let details = super::EndpointDetails::new(location, about, serving, annex, entry);
                self.create_endpoint(key(endpoint), details, entry)?;
            }
            Edit::UpdateEndpoint { endpoint, revision, about, serving, annex, traffic } => {
                let endpoint = key(endpoint);
                let details = self.endpoint_details(&endpoint)?;
                require_current(details.revision, revision)?;
                details.check_split(&traffic, None, None)?;
                self.change_endpoint(&endpoint, entry, |details, split| {
                    (details.about, details.serving, details.annex) = (about, serving, annex);
                    *split = traffic;
                });
            }
            Edit::DeleteEndpoint { endpoint } => self.delete_endpoint(&key(endpoint), entry)?,
            Edit::Deploy(deploy) => aftermath = self.deploy(&project, *deploy, entry)?,
            Edit::Mutate { deployment, generation, settings } => {
                aftermath = self.mutate(key(deployment), generation, *settings, entry)?;
            }
            Edit::Undeploy { deployment, traffic } => {
                self.undeploy(&key(deployment), traffic, entry)?;
            }
            Edit::Cancel { deployment, operation } => {
                self.cancel(&key(deployment), operation, entry)
            }
            Edit::CreateJob(job) => self.create_job(&project, *job, entry)?,
            Edit::CancelJob { job } => self.cancel_job(&key(job), entry)?,
            Edit::DeleteJob { job } => self.delete_job(&key(job))?,
        }
        let Some(receipt) = receipt else { return Ok(Outcome::Done) };
        self.start_operation(project, receipt, aftermath, entry);
        Ok(Outcome::Operation(entry.index))
    }
}

pub(super) fn require_current(current: u64, known: u64) -> Result<(), Rejection> {
    if current == known { Ok(()) } else { Err(Rejection::Outdated) }
}

pub(super) fn require_room(kind: Kind, count: usize, most: usize) -> Result<(), Rejection> {
    if count < most { Ok(()) } else { Err(Rejection::TooMany(kind, most)) }
}
