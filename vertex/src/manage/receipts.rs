//! What is kept with an operation, and the message that it makes together with the state.

use berth_model::ids::{Key, Name};
use berth_model::state::{Ending, Operation, State};
use serde::{Deserialize, Serialize};

use super::resources::{EndpointName, ModelName};
use super::values::show_time;
use super::view::{self, Statuses};
use crate::error::{Code, Error, Result};
use crate::names::Parent;
use crate::pb;
use crate::schema::Version;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// Clients can read a result only in the version that asked for it.
    pub version: Version,
    pub location: Name,
    /// The id of the model or the endpoint.
    pub subject: Name,
    pub work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Work {
    UploadModel,
    CopyModel,
    DeleteModel,
    CreateEndpoint,
    UpdateEndpoint,
    DeleteEndpoint,
    Deploy(Deployed),
    Mutate(Deployed),
    Undeploy,
    DeleteJob,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deployed {
    pub deployment: Name,
    pub id: Name,
}

/// Shows what needs more than the state.
pub struct Viewer<'a> {
    pub statuses: Statuses<'a>,
    pub endpoint: &'a (dyn Fn(&EndpointName) -> Result<pb::Endpoint> + Sync),
}

impl Receipt {
    /// `None` for an operation that is not about a model or an endpoint.
    pub fn of(operation: &Operation) -> Option<Self> {
        Self::deserialize(&operation.receipt).ok()
    }

    pub fn parent(&self, operation: &Operation) -> Parent {
        Parent { project: operation.project.clone(), location: self.location.clone() }
    }

    /// The resource name of the model or the endpoint.
    pub fn owner(&self, parent: &Parent) -> String {
        match self.work {
            Work::UploadModel | Work::CopyModel | Work::DeleteModel => {
                ModelName::of(parent, &self.subject).to_string()
            }
            Work::DeleteJob => parent.to_string(),
            _ => EndpointName::of(parent, &self.subject).to_string(),
        }
    }

    /// The one whose traffic it changes.
    pub fn endpoint(&self, operation: &Operation) -> Option<EndpointName> {
        let moves_traffic = matches!(self.work, Work::Deploy(_) | Work::Undeploy);
        moves_traffic.then(|| EndpointName::of(&self.parent(operation), &self.subject))
    }

    pub fn show(
        &self,
        state: &State,
        number: u64,
        operation: &Operation,
        viewer: &Viewer,
    ) -> Result<pb::Operation> {
        let parent = self.parent(operation);
        let (mut response, mut error) = (None, None);
        match operation.ended.as_ref().map(|(_, ending)| ending) {
            None => {}
            Some(Ending::Succeeded) => response = Some(self.response(state, operation, viewer)?),
            Some(Ending::Cancelled) => {
                let message = "it was cancelled, or its model was undeployed first";
                error = Some(Error::new(Code::Cancelled, message));
            }
            Some(Ending::Failed(failure)) => {
                let mut message = failure.message.clone();
                if !failure.log.is_empty() {
                    message += &format!("\nIts last output:\n{}", failure.log.join("\n"));
                }
                error = Some(Error::new(Code::FailedPrecondition, message));
            }
        }
        Ok(pb::Operation {
            name: format!("{}/operations/{number}", self.owner(&parent)),
            metadata: Some(self.metadata(operation)),
            done: operation.ended.is_some(),
            error: error.as_ref().map(Error::status),
            response,
        })
    }

    fn metadata(&self, operation: &Operation) -> pb::Any {
        let generic_metadata = Some(pb::GenericOperationMetadata {
            create_time: show_time(operation.started),
            update_time: show_time(operation.ended.as_ref().map_or(operation.started, |it| it.0)),
            ..Default::default()
        });
        let to = self.version;
        match self.work {
            Work::UploadModel => to.pack(&pb::UploadModelOperationMetadata { generic_metadata }),
            Work::CopyModel => to.pack(&pb::CopyModelOperationMetadata { generic_metadata }),
            Work::CreateEndpoint => {
                to.pack(&pb::CreateEndpointOperationMetadata { generic_metadata })
            }
            Work::UpdateEndpoint => {
                to.pack(&pb::UpdateEndpointOperationMetadata { generic_metadata })
            }
            Work::Deploy(_) => to.pack(&pb::DeployModelOperationMetadata { generic_metadata }),
            Work::Mutate(_) => {
                to.pack(&pb::MutateDeployedModelOperationMetadata { generic_metadata })
            }
            Work::Undeploy => to.pack(&pb::UndeployModelOperationMetadata { generic_metadata }),
            Work::DeleteModel | Work::DeleteEndpoint | Work::DeleteJob => {
                to.pack(&pb::DeleteOperationMetadata { generic_metadata })
            }
        }
    }

    /// It shows the thing as it is now, or only its name if it has gone.
    fn response(&self, state: &State, operation: &Operation, viewer: &Viewer) -> Result<pb::Any> {
        let (parent, to) = (self.parent(operation), self.version);
        let deployed = |Deployed { deployment, id }: &Deployed| {
            let key = Key { project: parent.project.clone(), name: deployment.clone() };
            match state
                .deployments
                .get(&key)
                .is_some_and(|it| it.id() == id && it.endpoint == self.subject)
            {
                true => view::deployed_model(state, &parent, &key, viewer.statuses).map(Some),
                false => Ok(Some(pb::DeployedModel { id: id.to_string(), ..Default::default() })),
            }
        };
        let (model, model_version_id) =
            (self.owner(&parent), operation.model_version.unwrap_or(1).to_string());
        Ok(match &self.work {
            Work::UploadModel => to.pack(&pb::UploadModelResponse { model, model_version_id }),
            Work::CopyModel => to.pack(&pb::CopyModelResponse { model, model_version_id }),
            Work::CreateEndpoint | Work::UpdateEndpoint => {
                let name = EndpointName::of(&parent, &self.subject);
                to.pack(&match name.find(state) {
                    Ok(_) => (viewer.endpoint)(&name)?,
                    Err(_) => pb::Endpoint { name: name.to_string(), ..Default::default() },
                })
            }
            Work::Deploy(it) => to.pack(&pb::DeployModelResponse { deployed_model: deployed(it)? }),
            Work::Mutate(it) => {
                to.pack(&pb::MutateDeployedModelResponse { deployed_model: deployed(it)? })
            }
            Work::Undeploy => to.pack(&pb::UndeployModelResponse {}),
            Work::DeleteModel | Work::DeleteEndpoint | Work::DeleteJob => to.pack(&()),
        })
    }
}
