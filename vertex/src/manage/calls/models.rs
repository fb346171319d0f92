//! `ModelService`.

use berth_model::access::Role;
use berth_model::state::{State, in_project};

use super::{commit, read, start};
use crate::call::Call;
use crate::error::Result;
use crate::manage::listing::{self, Query, Row};
use crate::manage::receipts::Work;
use crate::manage::resources::{FoundModel, ModelName};
use crate::manage::values::{random_id, stated};
use crate::manage::{models, view};
use crate::names::Parent;
use crate::pb;

pub async fn upload_model(call: &Call, request: pb::UploadModelRequest) -> Result<pb::Operation> {
    let parent = Parent::parse("parent", &request.parent)?;
    let plan = |state: &State| {
        let (id, edit) = models::upload(state, &parent, &request, random_id())?;
        Ok(((id, Work::UploadModel), edit))
    };
    start(call, &parent, plan).await
}

pub async fn copy_model(call: &Call, request: pb::CopyModelRequest) -> Result<pb::Operation> {
    let parent = Parent::parse("parent", &request.parent)?;
    let plan = |state: &State| {
        let (id, edit) = models::copy(state, &parent, &request, random_id())?;
        Ok(((id, Work::CopyModel), edit))
    };
    start(call, &parent, plan).await
}

pub async fn get_model(call: &Call, request: pb::GetModelRequest) -> Result<pb::Model> {
    let name = ModelName::parse("name", &request.name)?;
    read(call, Role::Read, &name.parent, |state| show(state, &name))
}

fn show(state: &State, name: &ModelName) -> Result<pb::Model> {
    view::model(state, &name.find(state)?, name.version.is_some())
}

pub async fn list_models(
    call: &Call,
    request: pb::ListModelsRequest,
) -> Result<pb::ListModelsResponse> {
    let pb::ListModelsRequest { parent, filter, page_size, page_token, read_mask, order_by } =
        &request;
    let parent = Parent::parse("parent", parent)?;
    read(call, Role::Read, &parent, |state| {
        let own = in_project(&state.models, &parent.project);
        let found = own.filter_map(|(key, _)| ModelName::of(&parent, &key.name).find(state).ok());
        let rows = found.map(|found| Row {
            id: found.name.key.name.to_string(),
            texts: vec![found.name.key.name.to_string(), found.model.about.display_name.clone()],
            labels: view::labels(&found),
            created: found.model.created,
            updated: found.model.updated,
            item: found,
        });
        let query = Query { filter, order_by, page_size: *page_size, page_token };
        let (models, next_page_token) =
            listing::page(query, &["model", "display_name"], rows, |found| {
                view::model(state, found, false)
            })?;
        let models = listing::masked(models, read_mask.as_ref())?;
        Ok(pb::ListModelsResponse { models, next_page_token })
    })
}

pub async fn list_model_versions(
    call: &Call,
    request: pb::ListModelVersionsRequest,
) -> Result<pb::ListModelVersionsResponse> {
    let pb::ListModelVersionsRequest { filter, page_size, page_token, read_mask, .. } = &request;
    let name = ModelName::parse("name", &request.name)?;
    read(call, Role::Read, &name.parent, |state| {
        let default = name.find(state)?;
        let rows = default.model.versions.iter().enumerate().map(|(index, version)| {
            let found = FoundModel { index, ..default.clone() };
            Row {
                id: format!("{:010}", version.number),
                texts: Vec::new(),
                labels: view::labels(&found),
                created: version.created,
                updated: version.updated,
                item: found,
            }
        });
        let order_by = stated(&request.order_by).unwrap_or("create_time");
        let query = Query { filter, order_by, page_size: *page_size, page_token };
        let (models, next_page_token) =
            listing::page(query, &[], rows, |found| view::model(state, found, true))?;
        let models = listing::masked(models, read_mask.as_ref())?;
        Ok(pb::ListModelVersionsResponse { models, next_page_token })
    })
}

pub async fn update_model(call: &Call, request: pb::UpdateModelRequest) -> Result<pb::Model> {
    let name = ModelName::parse("model.name", request.model.as_ref().map_or("", |it| &it.name))?;
    let plan = |state: &State| Ok(((), models::update(state, &name, &request)?));
    show(&commit(call, &name.parent, plan, |_| None).await?.2, &name)
}

pub async fn merge_version_aliases(
    call: &Call,
    request: pb::MergeVersionAliasesRequest,
) -> Result<pb::Model> {
    let name = ModelName::parse("name", &request.name)?;
    let plan = |state: &State| models::merge_aliases(state, &name, &request.version_aliases);
    let (number, _, state) = commit(call, &name.parent, plan, |_| None).await?;
    show(&state, &ModelName { version: Some(number.to_string()), ..name })
}

pub async fn delete_model(call: &Call, request: pb::DeleteModelRequest) -> Result<pb::Operation> {
    let name = ModelName::parse("name", &request.name)?;
    let work = || (name.key.name.clone(), Work::DeleteModel);
    start(call, &name.parent, |state| Ok((work(), models::delete(state, &name)?))).await
}

pub async fn delete_model_version(
    call: &Call,
    request: pb::DeleteModelVersionRequest,
) -> Result<pb::Operation> {
    let name = ModelName::parse("name", &request.name)?;
    let work = || (name.key.name.clone(), Work::DeleteModel);
    start(call, &name.parent, |state| Ok((work(), models::delete_version(state, &name)?))).await
}
