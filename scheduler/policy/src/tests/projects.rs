use berth_model::access::Secret;
use berth_model::assignment::Assignment;
use berth_model::command::Command;
use berth_model::ids::{Name, NodeId};
use berth_model::project::{BucketAccess, BucketLogin, ProjectChange};
use berth_model::state::Touched;

use super::fleet::{Fleet, key, spec};

impl Fleet {
    fn set(&mut self, change: ProjectChange) -> Touched {
        self.try_commit(Command::SetProject(Name::default_project(), change)).unwrap()
    }

    /// The same spec, as `m` in the default project and in another.
    fn with_two_projects(rest: &str) -> Self {
        let mut fleet = Self::of(&[("a", 0)]);
        let specs = vec![spec("m", rest)];
        fleet.commit(Command::Apply { project: "other".parse().unwrap(), specs });
        fleet.apply("m", rest);
        fleet
    }

    fn sent_for(&self, project: &str) -> Assignment {
        let all = self.state.assignments(NodeId(0)).unwrap().replicas;
        all.into_values().find(|it| it.project.as_str() == project).unwrap()
    }
}

#[test]
fn a_new_credential_reaches_the_projects_hosts_and_restarts_nothing() {
    let mut fleet = Fleet::with_two_projects("image: ghcr.io/m:1");
    let before = fleet.deployment("m").clone();
    for login in [Some("old"), Some("new"), None].map(|it| it.map(|it| Secret(it.into()))) {
        let touched = fleet.set(ProjectChange::Registry("ghcr.io".parse().unwrap(), login.clone()));
        fleet.settle();
        assert!(touched.hosts.contains(&NodeId(0)) && *fleet.deployment("m") == before);
        let sent = fleet.sent_for("default");
        let name = sent.template().unwrap().model.container.unwrap().credentials;
        assert_eq!(name.map(|name| sent.credentials[&name].clone()), login);
        assert!(fleet.sent_for("other").credentials.is_empty() && fleet.state.secrets.is_empty());
    }
}

#[test]
fn the_vms_identity_is_for_one_project_and_prefix() {
    let mut fleet = Fleet::with_two_projects("artifacts: {IN: 'gs://b/team/m', OUT: 'gs://b/m'}");
    let access = BucketAccess { login: BucketLogin::HostIdentity, ..BucketAccess::default() };
    fleet.set(ProjectChange::Bucket("gs://b/team".parse().unwrap(), Some(access)));
    assert_eq!(fleet.sent_for("default").host_identity, ["IN".to_owned()].into());
    assert!(fleet.sent_for("other").host_identity.is_empty());
}

#[test]
fn opting_out_of_dedicated_endpoints_reaches_gateways_at_once() {
    let mut fleet = Fleet::with_two_projects("");
    for shared in [true, false] {
        assert_eq!(fleet.set(ProjectChange::SharedEndpoints(shared)).endpoints, [key("m")].into());
        let routes = fleet.state.all_routes().endpoints.into_values();
        assert!(routes.map(|route| route.unwrap().shared_endpoints).eq([shared, false]));
    }
    assert!(fleet.state.projects.is_empty());
}
