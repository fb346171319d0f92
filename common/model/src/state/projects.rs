//! Changing what admins have set for a project.

use std::sync::{Arc, LazyLock};

use super::{Applying, State};
use crate::command::Rejection;
use crate::ids::Name;
use crate::json_inside::Json;
use crate::project::{ProjectChange, ProjectSettings};

impl State {
    pub fn project(&self, name: &Name) -> &ProjectSettings {
        static UNSET: LazyLock<ProjectSettings> = LazyLock::new(ProjectSettings::default);
        self.projects.get(name).map_or(&UNSET, |settings| &settings.0)
    }

    pub(super) fn set_project(
        &mut self,
        name: Name,
        change: ProjectChange,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        let settings = self.project(&name).changed(&change)?;
        match change {
            ProjectChange::Registry(..) | ProjectChange::Bucket(..) => {
                let users: Vec<_> = self.deployments_in(&name).map(|it| it.0.clone()).collect();
                for user in &users {
                    self.touch_hosts_of(user, entry);
                    self.forget_setbacks(user, entry);
                }
            }
            ProjectChange::SharedEndpoints(_) => {
                let own = self.endpoints.keys().filter(|key| key.project == name);
                entry.touched.endpoints.extend(own.cloned());
            }
            ProjectChange::Monitoring(_) | ProjectChange::StorageRoot(..) => {}
        }
        match settings == ProjectSettings::default() {
            true => self.projects.remove(&name),
            false => self.projects.insert(name, Arc::new(Json(settings))),
        };
        Ok(())
    }
}
