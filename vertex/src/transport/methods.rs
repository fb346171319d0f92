//! Every method that berth serves, under its REST and its gRPC name.

use futures_util::future::BoxFuture;
use prost::Name;
use prost_reflect::{DynamicMessage, MessageDescriptor};

use super::fields;
use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::{jobs, manage, pb, schema};

pub struct Method {
    /// The request's type. The method's name is that, less `Request`.
    pub input: fn() -> MessageDescriptor,
    pub name: &'static str,
    pub service: &'static str,
    pub verbs: &'static [&'static str],
    /// What follows `projects/P/locations/L`. The path up to a `|` is the value of `subject`.
    pub paths: &'static [&'static str],
    pub subject: &'static str,
    /// The field that a REST body fills, if it is not the whole request.
    pub body: Option<&'static str>,
    pub action: Action,
}

pub enum Action {
    Manage(Handler),
    Predict,
    RawPredict,
    StreamRawPredict,
}

pub type Handler = for<'a> fn(&'a Call, DynamicMessage) -> BoxFuture<'a, Result<DynamicMessage>>;

pub const OPERATIONS: &str = "Operations";

macro_rules! methods {
    ($($service:literal {
        $($input:ident: $($verb:ident)|+ $($path:literal)|+, $subject:literal $(in $body:literal)?
            => $action:expr;)+
    })+) => {
        &[$($(Method {
            input: schema::descriptor::<pb::$input>,
            name: pb::$input::NAME.split_at(pb::$input::NAME.len() - "Request".len()).0,
            service: $service,
            verbs: &[$(stringify!($verb)),+],
            paths: &[$($path),+],
            subject: $subject,
            body: [$(Some($body),)? None][0],
            action: $action,
        }),+),+]
    };
}

macro_rules! run {
    ($handler:path) => {
        Action::Manage(|call, request| {
            Box::pin(async move {
                let reply = $handler(call, fields::typed(&request)?).await?;
                Ok(call.version.show(&reply))
            })
        })
    };
}

pub static METHODS: &[Method] = methods! {
    "PredictionService" {
        PredictRequest: POST "/endpoints/*|:predict", "endpoint" => Action::Predict;
        RawPredictRequest: POST "/endpoints/*|:rawPredict", "endpoint" => Action::RawPredict;
        StreamRawPredictRequest: POST "/endpoints/*|:streamRawPredict", "endpoint"
            => Action::StreamRawPredict;
    }
    "EndpointService" {
        GetEndpointRequest: GET "/endpoints/*", "name" => run!(manage::get_endpoint);
        ListEndpointsRequest: GET "|/endpoints", "parent" => run!(manage::list_endpoints);
        CreateEndpointRequest: POST "|/endpoints", "parent" in "endpoint"
            => run!(manage::create_endpoint);
        UpdateEndpointRequest: PATCH "/endpoints/*", "endpoint.name" in "endpoint"
            => run!(manage::update_endpoint);
        UpdateEndpointLongRunningRequest: POST "/endpoints/*|:update", "endpoint.name"
            => run!(manage::update_endpoint_long_running);
        DeleteEndpointRequest: DELETE "/endpoints/*", "name" => run!(manage::delete_endpoint);
        DeployModelRequest: POST "/endpoints/*|:deployModel", "endpoint"
            => run!(manage::deploy_model);
        // Clients POST, and the manuals show PATCH.
        MutateDeployedModelRequest: POST | PATCH "/endpoints/*|:mutateDeployedModel", "endpoint"
            => run!(manage::mutate_deployed_model);
        UndeployModelRequest: POST "/endpoints/*|:undeployModel", "endpoint"
            => run!(manage::undeploy_model);
    }
    "ModelService" {
        UploadModelRequest: POST "|/models:upload", "parent" => run!(manage::upload_model);
        CopyModelRequest: POST "|/models:copy", "parent" => run!(manage::copy_model);
        GetModelRequest: GET "/models/*", "name" => run!(manage::get_model);
        ListModelsRequest: GET "|/models", "parent" => run!(manage::list_models);
        ListModelVersionsRequest: GET "/models/*|:listVersions", "name"
            => run!(manage::list_model_versions);
        UpdateModelRequest: PATCH "/models/*", "model.name" in "model"
            => run!(manage::update_model);
        MergeVersionAliasesRequest: POST "/models/*|:mergeVersionAliases", "name"
            => run!(manage::merge_version_aliases);
        DeleteModelRequest: DELETE "/models/*", "name" => run!(manage::delete_model);
        DeleteModelVersionRequest: DELETE "/models/*|:deleteVersion", "name"
            => run!(manage::delete_model_version);
    }
    "JobService" {
        CreateBatchPredictionJobRequest:
            POST "|/batchPredictionJobs", "parent" in "batch_prediction_job" => run!(jobs::create);
        GetBatchPredictionJobRequest: GET "/batchPredictionJobs/*", "name" => run!(jobs::get);
        ListBatchPredictionJobsRequest: GET "|/batchPredictionJobs", "parent" => run!(jobs::list);
        CancelBatchPredictionJobRequest: POST "/batchPredictionJobs/*|:cancel", "name"
            => run!(jobs::cancel);
        DeleteBatchPredictionJobRequest: DELETE "/batchPredictionJobs/*", "name"
            => run!(jobs::delete);
    }
    "Operations" {
        GetOperationRequest: GET "/operations/*" | "/*/*/operations/*", "name"
            => run!(manage::get_operation);
        ListOperationsRequest: GET "|/operations" | "/*/*|/operations", "name"
            => run!(manage::list_operations);
        WaitOperationRequest: POST "/operations/*|:wait" | "/*/*/operations/*|:wait", "name"
            => run!(manage::wait_operation);
        CancelOperationRequest: POST "/operations/*|:cancel" | "/*/*/operations/*|:cancel", "name"
            => run!(manage::cancel_operation);
    }
};

/// For a method that Vertex AI may well have.
pub fn unserved(what: &str) -> Error {
    let message = format!(
        "berth does not serve {what}. It serves predict, rawPredict, streamRawPredict and invoke, \
         and manages models, endpoints, batch prediction jobs and their operations"
    );
    Error::new(Code::Unimplemented, message)
}
