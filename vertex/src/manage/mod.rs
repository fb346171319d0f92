//! Models, endpoints, deployments and their operations.

use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::pb;

pub async fn upload_model(_: &Call, _: pb::UploadModelRequest) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "upload_model"))
}

pub async fn get_model(_: &Call, _: pb::GetModelRequest) -> Result<pb::Model> {
    Err(Error::new(Code::Unimplemented, "get_model"))
}

pub async fn list_models(_: &Call, _: pb::ListModelsRequest) -> Result<pb::ListModelsResponse> {
    Err(Error::new(Code::Unimplemented, "list_models"))
}

pub async fn list_model_versions(
    _: &Call,
    _: pb::ListModelVersionsRequest,
) -> Result<pb::ListModelVersionsResponse> {
    Err(Error::new(Code::Unimplemented, "list_model_versions"))
}

pub async fn update_model(_: &Call, _: pb::UpdateModelRequest) -> Result<pb::Model> {
    Err(Error::new(Code::Unimplemented, "update_model"))
}

pub async fn merge_version_aliases(
    _: &Call,
    _: pb::MergeVersionAliasesRequest,
) -> Result<pb::Model> {
    Err(Error::new(Code::Unimplemented, "merge_version_aliases"))
}

pub async fn delete_model(_: &Call, _: pb::DeleteModelRequest) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "delete_model"))
}

pub async fn delete_model_version(
    _: &Call,
    _: pb::DeleteModelVersionRequest,
) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "delete_model_version"))
}

pub async fn create_endpoint(_: &Call, _: pb::CreateEndpointRequest) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "create_endpoint"))
}

pub async fn get_endpoint(_: &Call, _: pb::GetEndpointRequest) -> Result<pb::Endpoint> {
    Err(Error::new(Code::Unimplemented, "get_endpoint"))
}

pub async fn list_endpoints(
    _: &Call,
    _: pb::ListEndpointsRequest,
) -> Result<pb::ListEndpointsResponse> {
    Err(Error::new(Code::Unimplemented, "list_endpoints"))
}

pub async fn update_endpoint(_: &Call, _: pb::UpdateEndpointRequest) -> Result<pb::Endpoint> {
    Err(Error::new(Code::Unimplemented, "update_endpoint"))
}

pub async fn update_endpoint_long_running(
    _: &Call,
    _: pb::UpdateEndpointLongRunningRequest,
) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "update_endpoint_long_running"))
}

pub async fn delete_endpoint(_: &Call, _: pb::DeleteEndpointRequest) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "delete_endpoint"))
}

pub async fn deploy_model(_: &Call, _: pb::DeployModelRequest) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "deploy_model"))
}

pub async fn mutate_deployed_model(
    _: &Call,
    _: pb::MutateDeployedModelRequest,
) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "mutate_deployed_model"))
}

pub async fn undeploy_model(_: &Call, _: pb::UndeployModelRequest) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "undeploy_model"))
}

pub async fn get_operation(_: &Call, _: pb::GetOperationRequest) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "get_operation"))
}

pub async fn list_operations(
    _: &Call,
    _: pb::ListOperationsRequest,
) -> Result<pb::ListOperationsResponse> {
    Err(Error::new(Code::Unimplemented, "list_operations"))
}

pub async fn wait_operation(_: &Call, _: pb::WaitOperationRequest) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "wait_operation"))
}

pub async fn cancel_operation(_: &Call, _: pb::CancelOperationRequest) -> Result<()> {
    Err(Error::new(Code::Unimplemented, "cancel_operation"))
}
