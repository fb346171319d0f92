//! Uploaded models, with their versions and aliases.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::edits::require_room;
use super::operations::Aftermath;
use super::{Applying, Origin, State};
use crate::command::Rejection;
use crate::edit::{About, Annex, Kind, NewVersion};
use crate::ids::{Key, Name};
use crate::json_inside::Json;
use crate::limits::{MAX_MODELS, MAX_VERSIONS_PER_MODEL};
use crate::spec::Model;
use crate::units::Timestamp;

/// Exactly one version of a model has it.
pub const DEFAULT_ALIAS: &str = "default";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum StoredModel {
    Uploaded(UploadedModel),
    OfSpec(Box<Model>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UploadedModel {
    pub location: Name,
    pub about: About,
    pub created: Timestamp,
    pub updated: Timestamp,
    /// The index of the entry that last changed it.
    pub revision: u64,
    /// A deleted version's number is not given again.
    pub last_number: u32,
    /// Oldest first.
    pub versions: Vec<Arc<ModelVersion>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModelVersion {
    pub number: u32,
    pub about: About,
    pub aliases: Vec<String>,
    pub annex: Annex,
    pub created: Timestamp,
    pub updated: Timestamp,
}

impl UploadedModel {
    /// By its number or an alias.
    pub fn version(&self, called: &str) -> Option<&ModelVersion> {
        let is_it = |it: &&ModelVersion| called.parse() == Ok(it.number) || it.has_alias(called);
        self.versions.iter().map(|it| &**it).find(is_it)
    }

    fn position(&self, key: &Key, number: u32) -> Result<usize, Rejection> {
        let found = self.versions.iter().position(|it| it.number == number);
        found.ok_or_else(|| Rejection::Missing(Kind::ModelVersion, format!("{key}@{number}")))
    }

    fn add(&mut self, NewVersion { about, aliases, annex }: NewVersion, at: Timestamp) -> u32 {
        self.free(&aliases);
        self.last_number += 1;
        let number = self.last_number;
        let version = ModelVersion { number, about, aliases, annex, created: at, updated: at };
        self.versions.push(version.into());
        number
    }

    fn free(&mut self, aliases: &[String]) {
        for version in &mut self.versions {
            if aliases.iter().any(|alias| version.has_alias(alias)) {
                Arc::make_mut(version).aliases.retain(|alias| !aliases.contains(alias));
            }
        }
    }
}

impl ModelVersion {
    pub fn has_alias(&self, alias: &str) -> bool {
        self.aliases.iter().any(|own| own == alias)
    }
}

impl State {
    pub fn uploaded_model(&self, key: &Key) -> Result<&UploadedModel, Rejection> {
        match self.models.get(key).map(|stored| &stored.0) {
            Some(StoredModel::Uploaded(model)) => Ok(model),
            Some(StoredModel::OfSpec(_)) => Err(Rejection::OfSpec(Kind::Model, key.clone())),
            None => Err(Rejection::Missing(Kind::Model, key.to_string())),
        }
    }

    /// A spec's model has the one version 1.
    pub(super) fn require_version(&self, key: &Key, number: u32) -> Result<(), Rejection> {
        match self.uploaded_model(key) {
            Err(Rejection::OfSpec(..)) if number == 1 => Ok(()),
            model => model?.position(key, number).map(drop),
        }
    }

    pub(super) fn create_model(
        &mut self,
        key: Key,
        location: Name,
        about: About,
        mut version: NewVersion,
        entry: &Applying,
    ) -> Result<Aftermath, Rejection> {
        if self.models.contains_key(&key) {
            return Err(Rejection::Exists(Kind::Model, key.to_string()));
        }
        require_room(Kind::Model, self.models.len(), MAX_MODELS)?;
        if !version.aliases.iter().any(|alias| alias == DEFAULT_ALIAS) {
            version.aliases.push(DEFAULT_ALIAS.into());
        }
        let (created, updated, revision) = (entry.at, entry.at, entry.index);
        let versions = Vec::new();
        let mut model =
            UploadedModel { location, about, created, updated, revision, last_number: 0, versions };
        let number = model.add(version, entry.at);
        self.store_model(&key, model, entry);
        Ok(Aftermath::Numbered(number))
    }

    pub(super) fn add_version(
        &mut self,
        key: &Key,
        version: NewVersion,
        entry: &Applying,
    ) -> Result<Aftermath, Rejection> {
        let mut model = self.uploaded_model(key)?.clone();
        require_room(Kind::ModelVersion, model.versions.len(), MAX_VERSIONS_PER_MODEL)?;
        let number = model.add(version, entry.at);
        self.store_model(key, model, entry);
        Ok(Aftermath::Numbered(number))
    }

    pub(super) fn describe_version(
        &mut self,
        key: &Key,
        mut model: UploadedModel,
        number: u32,
        about: About,
        aliases: Vec<String>,
        entry: &Applying,
    ) -> Result<(), Rejection> {
        let position = model.position(key, number)?;
        model.free(&aliases);
        let version = Arc::make_mut(&mut model.versions[position]);
        (version.about, version.aliases, version.updated) = (about, aliases, entry.at);
        self.store_if_it_has_a_default(key, model, entry)
    }

    pub(super) fn delete_version(
        &mut self,
        key: &Key,
        number: u32,
        entry: &Applying,
    ) -> Result<(), Rejection> {
        let mut model = self.uploaded_model(key)?.clone();
        model.versions.remove(model.position(key, number)?);
        self.require_unused(key, Some(number))?;
        self.store_if_it_has_a_default(key, model, entry)
    }

    pub(super) fn delete_model(&mut self, key: &Key) -> Result<(), Rejection> {
        self.uploaded_model(key)?;
        self.require_unused(key, None)?;
        self.models.remove(key);
        Ok(())
    }

    pub(super) fn require_unused(&self, key: &Key, number: Option<u32>) -> Result<(), Rejection> {
        let user = self.deployments_in(&key.project).find(|(_, it)| {
            let Origin::Deployed(listing) = &*it.origin else { return false };
            it.model == key.name && number.is_none_or(|number| number == listing.model_version)
        });
        user.map_or(Ok(()), |(_, user)| {
            let endpoint = &user.endpoint;
            let message =
                format!("model {key} is deployed to endpoint {endpoint}; undeploy it first");
            Err(Rejection::Conflict(message))
        })
    }

    fn store_if_it_has_a_default(
        &mut self,
        key: &Key,
        model: UploadedModel,
        entry: &Applying,
    ) -> Result<(), Rejection> {
        if model.version(DEFAULT_ALIAS).is_none() {
            return Err(Rejection::Conflict(format!(
                "model {key} needs a default version; give that alias to another first, or delete the model"
            )));
        }
        self.store_model(key, model, entry);
        Ok(())
    }

    fn store_model(&mut self, key: &Key, model: UploadedModel, entry: &Applying) {
        let model = UploadedModel { updated: entry.at, revision: entry.index, ..model };
        self.models.insert(key.clone(), Arc::new(Json(StoredModel::Uploaded(model))));
    }
}
