//! Batch prediction jobs.

use crate::call::Call;
use crate::error::{Code, Error, Result};
use crate::pb;

pub async fn create(
    _: &Call,
    _: pb::CreateBatchPredictionJobRequest,
) -> Result<pb::BatchPredictionJob> {
    Err(Error::new(Code::Unimplemented, "create"))
}

pub async fn get(_: &Call, _: pb::GetBatchPredictionJobRequest) -> Result<pb::BatchPredictionJob> {
    Err(Error::new(Code::Unimplemented, "get"))
}

pub async fn list(
    _: &Call,
    _: pb::ListBatchPredictionJobsRequest,
) -> Result<pb::ListBatchPredictionJobsResponse> {
    Err(Error::new(Code::Unimplemented, "list"))
}

pub async fn cancel(_: &Call, _: pb::CancelBatchPredictionJobRequest) -> Result<()> {
    Err(Error::new(Code::Unimplemented, "cancel"))
}

pub async fn delete(_: &Call, _: pb::DeleteBatchPredictionJobRequest) -> Result<pb::Operation> {
    Err(Error::new(Code::Unimplemented, "delete"))
}
