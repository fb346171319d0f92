//! What a handler is told beside its request.

use std::sync::Arc;

use berth_model::access::Role;
use berth_model::control::{Control, Session, require_role};
use berth_model::ids::Name;
use berth_model::state::EndpointDetails;

use crate::dedicated;
use crate::error::Result;
use crate::schema::Version;

/// The token is known, and the request has no unknown or refused field. Its masks hold snake_case
/// paths, and its names are as gRPC would send them.
pub struct Call {
    pub control: Arc<dyn Control>,
    pub session: Session,
    pub version: Version,
    /// `HOST[:PORT]` at which this client reaches the HTTPS port.
    pub authority: String,
}

impl Call {
    pub fn allows(&self, role: Role, project: &Name) -> bool {
        self.session.token.grant.allows(role, project)
    }

    pub fn require(&self, role: Role, project: &Name) -> Result<()> {
        let token = &self.session.token;
        Ok(require_role(&token.name, &token.grant, role, project)?)
    }

    /// An endpoint's `dedicatedEndpointDns`, or `None` if it is not to be reported as dedicated.
    pub fn dedicated_dns(&self, project: &Name, details: Option<&EndpointDetails>) -> Option<&str> {
        let is_project_shared = self.session.state.project(project).shared_endpoints;
        dedicated::is_reported(details, is_project_shared).then_some(&self.authority)
    }
}
