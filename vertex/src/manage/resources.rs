//! Finding the model or endpoint that a resource name stands for.

use std::borrow::Cow;

use berth_model::edit::{About, Annex};
use berth_model::ids::{Key, Name};
use berth_model::state::{
    DEFAULT_ALIAS, Deployment, Endpoint, ModelVersion, State, StoredModel, UploadedModel,
};
use berth_model::units::Timestamp;

use super::container::Runnable;
use super::values::from_annex;
use crate::error::{Code, Error, Result};
use crate::names::Parent;

pub fn missing(name: impl std::fmt::Display) -> Error {
    Error::new(Code::NotFound, format!("{name} does not exist"))
}

/// `projects/P/locations/L/models/ID`, or the same with `@VERSION`.
#[derive(Clone)]
pub struct ModelName {
    pub parent: Parent,
    pub key: Key,
    /// A number or an alias.
    pub version: Option<String>,
}

#[derive(Clone)]
pub struct FoundModel<'a> {
    /// Without a version.
    pub name: ModelName,
    pub model: Cow<'a, UploadedModel>,
    /// The index of the version that was asked for, or of the default.
    pub index: usize,
    pub is_of_spec: bool,
}

impl ModelName {
    pub fn parse(field: &str, text: &str) -> Result<Self> {
        let (parent, id) = Parent::of(field, text, "models")?;
        let (id, version) = id.split_once('@').unwrap_or((id, "-"));
        let version = Some(version).filter(|version| *version != "-").map(String::from);
        Ok(Self { key: parent.key(field, id)?, parent, version })
    }

    pub fn of(parent: &Parent, id: &Name) -> Self {
        let key = Key { project: parent.project.clone(), name: id.clone() };
        Self { parent: parent.clone(), key, version: None }
    }

    /// For a model that is to run in `parent`. berth has no project numbers, so a script that
    /// writes one for the model beside the project's id is taken to mean that project.
    pub fn within(mut self, state: &State, parent: &Parent, field: &str) -> Result<Self> {
        let is_number = |name: &Name| name.as_str().bytes().all(|b| b.is_ascii_digit());
        if is_number(&self.key.project)
            && !is_number(&parent.project)
            && !state.models.contains_key(&self.key)
        {
            (self.parent.project, self.key.project) =
                (parent.project.clone(), parent.project.clone());
        }
        super::values::require(self.parent == *parent, field, format_args!("must be in {parent}"))?;
        Ok(self)
    }

    pub fn find<'a>(&self, state: &'a State) -> Result<FoundModel<'a>> {
        let name = Self { version: None, ..self.clone() };
        let (model, is_of_spec) = match state.models.get(&self.key).map(|stored| &stored.0) {
            Some(StoredModel::Uploaded(model)) if model.location == self.parent.location => {
                (Cow::Borrowed(model), false)
            }
            Some(StoredModel::OfSpec(_)) => (Cow::Owned(self.as_if_uploaded(state)), true),
            _ => return Err(missing(name)),
        };
        let wanted = model.version(self.version.as_deref().unwrap_or(DEFAULT_ALIAS));
        let number = wanted.map(|version| version.number);
        let index = model.versions.iter().position(|version| Some(version.number) == number);
        Ok(FoundModel { name, index: index.ok_or_else(|| missing(self))?, model, is_of_spec })
    }

    /// A spec's model is in every location.
    fn as_if_uploaded(&self, state: &State) -> UploadedModel {
        let (about, created, updated) = about_spec(state, &self.key);
        let version = ModelVersion {
            number: 1,
            about: About::default(),
            aliases: vec![DEFAULT_ALIAS.into()],
            annex: Annex::Null,
            created,
            updated,
        };
        UploadedModel {
            location: self.parent.location.clone(),
            about,
            created,
            updated,
            revision: 0,
            last_number: 1,
            versions: vec![version.into()],
        }
    }
}

impl std::fmt::Display for ModelName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/models/{}", self.parent, self.key.name)?;
        self.version.iter().try_for_each(|version| write!(f, "@{}", version.escape_debug()))
    }
}

impl FoundModel<'_> {
    pub fn version(&self) -> &ModelVersion {
        &self.model.versions[self.index]
    }

    pub fn runnable(&self, state: &State) -> Result<Runnable> {
        if !self.is_of_spec {
            return Ok(Runnable::Uploaded(Box::new(from_annex(&self.version().annex)?)));
        }
        let deployment =
            state.deployments.get(&self.name.key).ok_or_else(|| missing(&self.name))?;
        Ok(Runnable::OfSpec(state.template(deployment.version.template).clone().into()))
    }
}

/// Its deployment's time of making also stands for that of its last change, which is not kept.
fn about_spec(state: &State, key: &Key) -> (About, Timestamp, Timestamp) {
    let created = state.deployments.get(key).map(|it| it.created).unwrap_or_default();
    let description = "Made by berth apply".into();
    (
        About { display_name: key.name.to_string(), description, ..About::default() },
        created,
        created,
    )
}

/// `projects/P/locations/L/endpoints/ID`.
#[derive(Clone)]
pub struct EndpointName {
    pub parent: Parent,
    pub key: Key,
}

impl EndpointName {
    pub fn parse(field: &str, text: &str) -> Result<Self> {
        let (parent, id) = Parent::of(field, text, "endpoints")?;
        Ok(Self { key: parent.key(field, id)?, parent })
    }

    pub fn of(parent: &Parent, id: &Name) -> Self {
        let key = Key { project: parent.project.clone(), name: id.clone() };
        Self { parent: parent.clone(), key }
    }

    /// A spec's endpoint is in every location.
    pub fn find<'a>(&self, state: &'a State) -> Result<&'a Endpoint> {
        let found = state.endpoints.get(&self.key).filter(|endpoint| {
            endpoint.details.iter().all(|details| details.location == self.parent.location)
        });
        Ok(found.ok_or_else(|| missing(self))?)
    }

    /// With when it was made and last changed.
    pub fn about(&self, state: &State, endpoint: &Endpoint) -> (About, Timestamp, Timestamp) {
        match &*endpoint.details {
            Some(details) => (details.about.clone(), details.created, details.updated),
            None => about_spec(state, &self.key),
        }
    }

    /// It may have yet to deploy.
    pub fn deployed_model<'a>(
        &'a self,
        state: &'a State,
        field: &str,
        id: &str,
    ) -> Result<(&'a Key, &'a Deployment)> {
        self.find(state)?;
        super::values::require(!id.is_empty(), field, "name the deployed model by its id")?;
        let found = state.deployments_at(&self.key).find(|(_, it)| it.id().as_str() == id);
        found.ok_or_else(|| missing(format_args!("deployed model {id:?} of {self}")))
    }
}

impl std::fmt::Display for EndpointName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/endpoints/{}", self.parent, self.key.name)
    }
}
