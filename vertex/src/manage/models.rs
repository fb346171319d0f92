//! Uploading, changing and deleting models and their versions.

use berth_model::edit::{About, Edit, NewVersion};
use berth_model::ids::Name;
use berth_model::state::State;

use super::container::Runnable;
use super::resources::{FoundModel, ModelName};
use super::values::{self, require, stated};
use super::view::{self, etags};
use crate::error::{Code, Error, Result};
use crate::names::{self, Parent};
use crate::pb;

const MAX_ALIASES: usize = 64;
const MAX_ALIAS_BYTES: usize = 128;

/// With the model's id, which is `random_id` unless the request has one.
pub fn upload(
    state: &State,
    parent: &Parent,
    request: &pb::UploadModelRequest,
    random_id: Name,
) -> Result<(Name, Edit)> {
    let given = request.model.clone().ok_or(Error::invalid("model", "describe the model"))?;
    let (about, mut version) = read(given).map_err(|error| error.under("model"))?;
    version.annex = values::annex("model", &kept(request.model.clone().unwrap_or_default()))?;
    if let Some(name) = stated(&request.parent_model) {
        let name = ModelName::parse("parentModel", name)?.within(state, parent, "parentModel")?;
        let model = name.find(state)?.name.key.name;
        let agrees = stated(&request.model_id).is_none_or(|id| id == model.as_str());
        require(agrees, "modelId", "a new version has its parent's id; remove it")?;
        if version.about.description.is_empty() {
            version.about.description = about.description;
        }
        return Ok((model.clone(), Edit::AddVersion { model, version }));
    }
    values::check_display_name(&about.display_name).map_err(|error| error.under("model"))?;
    let model = stated(&request.model_id).map_or(Ok(random_id), |id| {
        let message = "use a-z, 0-9, _ and -, and start with a letter";
        require(values::is_word(id, "_-"), "modelId", message)?;
        names::name("modelId", id)
    })?;
    let location = parent.location.clone();
    Ok((model.clone(), Edit::CreateModel { model, location, about, version }))
}

/// Uploads one version again, from any location of the project. Its aliases stay behind.
pub fn copy(
    state: &State,
    parent: &Parent,
    request: &pb::CopyModelRequest,
    random_id: Name,
) -> Result<(Name, Edit)> {
    const FIELD: &str = "sourceModel";
    let source = ModelName::parse(FIELD, &request.source_model)?;
    let home = Parent { location: source.parent.location.clone(), ..parent.clone() };
    let source = source.within(state, &home, FIELD)?.find(state)?;
    require(!source.is_of_spec, FIELD, "berth apply made it, so it is in every location already")?;
    let model = pb::Model { version_aliases: Vec::new(), ..view::model(state, &source, false)? };
    let pb::CopyModelRequest { model_id, parent_model, .. } = request.clone();
    let request =
        pb::UploadModelRequest { model: Some(model), model_id, parent_model, ..Default::default() };
    upload(state, parent, &request, random_id)
}

/// What all versions share, and the version without its annex.
fn read(given: pb::Model) -> Result<(About, NewVersion)> {
    values::check_description("description", &given.description)?;
    values::check_description("versionDescription", &given.version_description)?;
    values::check_labels("labels", &given.labels)?;
    let aliases = merged_aliases(Vec::new(), &given.version_aliases, &[])?;
    Runnable::Uploaded(given.clone().into()).check()?;
    let pb::Model { display_name, description, version_description, labels, .. } = given;
    let about = About { description: version_description, labels, ..About::default() };
    let version = NewVersion { about, aliases, annex: Default::default() };
    Ok((About { display_name, description, ..About::default() }, version))
}

/// The fields that never change, which read back as they were given.
fn kept(given: pb::Model) -> pb::Model {
    pb::Model {
        container_spec: given.container_spec,
        artifact_uri: given.artifact_uri,
        predict_schemata: given.predict_schemata,
        metadata_schema_uri: given.metadata_schema_uri,
        metadata: given.metadata,
        base_model_source: given.base_model_source,
        ..Default::default()
    }
}

fn merged_aliases(mut own: Vec<String>, added: &[String], removed: &[&str]) -> Result<Vec<String>> {
    const FIELD: &str = "versionAliases";
    for alias in added.iter().filter(|alias| !removed.contains(&alias.as_str())) {
        let is_alias = (2..=MAX_ALIAS_BYTES).contains(&alias.len())
            && alias.starts_with(|c: char| c.is_ascii_lowercase())
            && !alias.ends_with('-')
            && values::is_word(&alias.to_ascii_lowercase(), "-");
        let message =
            "an alias has 2 to 128 letters, digits and inner hyphens, and starts with a-z";
        require(is_alias, FIELD, message)?;
        own.extend((!own.contains(alias)).then(|| alias.clone()));
        require(own.len() <= 2 * MAX_ALIASES, FIELD, too_many_aliases())?;
    }
    own.retain(|alias| !removed.contains(&alias.as_str()) || added.contains(alias));
    require(own.len() <= MAX_ALIASES, FIELD, too_many_aliases()).map(|()| own)
}

fn too_many_aliases() -> String {
    format!("a version can have {MAX_ALIASES}")
}

/// With the version's number, since the alias that named it may be among those that go.
pub fn merge_aliases(state: &State, name: &ModelName, changes: &[String]) -> Result<(u32, Edit)> {
    require(name.version.is_some(), "name", "add the version, like models/ID@2")?;
    require(changes.len() <= 2 * MAX_ALIASES, "versionAliases", too_many_aliases())?;
    let found = name.find(state)?;
    let removed: Vec<_> = changes.iter().filter_map(|it| it.strip_prefix('-')).collect();
    let added: Vec<_> = changes.iter().filter(|it| !it.starts_with('-')).cloned().collect();
    let version = found.version();
    let aliases = merged_aliases(version.aliases.clone(), &added, &removed)?;
    Ok((
        version.number,
        describe(&found, found.model.about.clone(), version.about.clone(), aliases),
    ))
}

/// A name with a version changes that version's labels, and one without changes the model's.
pub fn update(state: &State, name: &ModelName, request: &pb::UpdateModelRequest) -> Result<Edit> {
    let (found, given) = (name.find(state)?, request.model.clone().unwrap_or_default());
    let [of_model, of_version] = etags(&found);
    let is_current = match name.version {
        Some(_) => given.etag == format!("{of_model}{of_version}"),
        None => given.etag.starts_with(&of_model),
    };
    if !is_current && !given.etag.is_empty() {
        return Err(outdated_etag("model"));
    }
    let (mut shared, mut own) = (found.model.about.clone(), found.version().about.clone());
    for path in values::mask(request.update_mask.as_ref())? {
        match path {
            "display_name" => shared.display_name.clone_from(&given.display_name),
            "description" => shared.description.clone_from(&given.description),
            "version_description" => own.description.clone_from(&given.version_description),
            "labels" if name.version.is_some() => own.labels.clone_from(&given.labels),
            // The caller read the default version's labels among the model's, and replaces both.
            "labels" => (shared.labels, own.labels) = (given.labels.clone(), Default::default()),
            _ => {
                let others = "display_name, description, version_description and labels";
                return Err(values::cannot_change(path, others));
            }
        }
    }
    values::check_about(&shared)
        .and_then(|()| values::check_description("versionDescription", &own.description))
        .and_then(|()| values::check_labels("labels", &own.labels))
        .map_err(|error| error.under("model"))?;
    Ok(describe(&found, shared, own, found.version().aliases.clone()))
}

pub fn outdated_etag(of: &str) -> Error {
    let message = format!("the {of} has changed since it was read; read it again");
    Error { code: Code::Aborted, ..Error::invalid(format!("{of}.etag"), message) }
}

fn describe(found: &FoundModel, shared: About, about: About, aliases: Vec<String>) -> Edit {
    let (model, revision) = (found.name.key.name.clone(), found.model.revision);
    Edit::DescribeVersion {
        model,
        revision,
        number: found.version().number,
        shared,
        about,
        aliases,
    }
}

pub fn delete(state: &State, name: &ModelName) -> Result<Edit> {
    let message = "this deletes every version; remove the @, or call deleteVersion";
    require(name.version.is_none(), "name", message)?;
    Ok(Edit::DeleteModel { model: name.find(state)?.name.key.name })
}

pub fn delete_version(state: &State, name: &ModelName) -> Result<Edit> {
    require(name.version.is_some(), "name", "add the version, like models/ID@2")?;
    let number = name.find(state)?.version().number;
    Ok(Edit::DeleteVersion { model: name.key.name.clone(), number })
}
