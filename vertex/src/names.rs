//! Resource names: `projects/P/locations/L/COLLECTION/ID`.

use std::fmt;

use berth_model::ids::{Key, Name};

use crate::error::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parent {
    pub project: Name,
    pub location: Name,
}

impl Parent {
    pub fn parse(field: &str, text: &str) -> Result<Self> {
        match Self::split(field, text)? {
            Some((parent, "")) => Ok(parent),
            _ => Err(Error::invalid(field, "write it as projects/PROJECT/locations/LOCATION")),
        }
    }

    /// With the id as it was written, which for a model may end in `@VERSION`.
    pub fn of<'a>(field: &str, text: &'a str, collection: &str) -> Result<(Self, &'a str)> {
        let named = Self::split(field, text)?.and_then(|(parent, rest)| {
            let id = rest.strip_prefix(collection)?.strip_prefix('/')?;
            (!id.is_empty() && !id.contains('/')).then_some((parent, id))
        });
        named.ok_or_else(|| {
            let form = format!("write it as projects/PROJECT/locations/LOCATION/{collection}/ID");
            Error::invalid(field, form)
        })
    }

    /// With what follows it. `None` if the text does not start with a parent.
    pub fn split<'a>(field: &str, text: &'a str) -> Result<Option<(Self, &'a str)>> {
        let mut parts = text.splitn(5, '/');
        let [Some("projects"), Some(project), Some("locations"), Some(location), rest] =
            std::array::from_fn(|_| parts.next())
        else {
            return Ok(None);
        };
        let parent = Self { project: name(field, project)?, location: name(field, location)? };
        Ok(Some((parent, rest.unwrap_or_default())))
    }

    pub fn key(&self, field: &str, id: &str) -> Result<Key> {
        Ok(Key { project: self.project.clone(), name: name(field, id)? })
    }
}

impl fmt::Display for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "projects/{}/locations/{}", self.project, self.location)
    }
}

pub fn name(field: &str, text: &str) -> Result<Name> {
    text.parse().map_err(|error| Error::invalid(field, error))
}
