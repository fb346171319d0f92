//! Changing what admins have set for a project.

use std::sync::{Arc, LazyLock};

use imbl::OrdMap;

use super::{Applying, State};
use crate::command::Rejection;
use crate::ids::{Key, Name};
use crate::json_inside::Json;
use crate::project::{ProjectChange, ProjectSettings};

/// One project's entries, without a walk through the others'.
pub fn in_project<'a, V>(
    map: &'a OrdMap<Key, V>,
    project: &'a Name,
) -> impl Iterator<Item = (&'a Key, &'a V)> {
    let name = "0".parse().expect("it is the first of all names");
    let from_first = map.range(Key { project: project.clone(), name }..);
    from_first.take_while(move |(key, _)| key.project == *project)
}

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
                let own = in_project(&self.endpoints, &name).map(|(key, _)| key.clone());
                entry.touched.endpoints.extend(own);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_projects_entries_are_all_of_its_own_and_none_of_its_neighbours() {
        let name = |text: &str| text.parse::<Name>().unwrap();
        let names = ["0", "0-", "9", "A", "z"].map(name);
        let projects = ["a", "b", "b-", "b0", "c"].map(name);
        let key =
            |project: &Name, name: &Name| Key { project: project.clone(), name: name.clone() };
        let keys = projects.iter().flat_map(|project| names.iter().map(|it| key(project, it)));
        let map: OrdMap<Key, ()> = keys.map(|key| (key, ())).collect();
        for project in &projects {
            let own: Vec<_> = in_project(&map, project).map(|(key, _)| key.clone()).collect();
            assert_eq!(own, names.each_ref().map(|it| key(project, it)));
        }
        assert_eq!(["ab", "d"].map(|it| in_project(&map, &name(it)).count()), [0, 0]);
    }
}
