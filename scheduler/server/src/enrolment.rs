//! Admitting new members, and issuing certificates.

use std::time::Duration;

use anyhow::Result;
use berth_model::access::MemberRole;
use berth_model::command::{Command, Join, Outcome};
use berth_model::ids::HostName;
use berth_model::state::JoinToken;
use berth_wire::authority::Authority;
use berth_wire::clock::{steady_now, wall_now};
use berth_wire::identity::{Membership, PublicKeys};
use berth_wire::protocol::{Answer, JoinRequest};
use berth_wire::token::{self, JoinTicket};

use crate::consensus::WriteError;
use crate::node::Node;

const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);

pub fn authority(node: &Node) -> Result<Authority> {
    Authority::unseal(&node.state().sealed_ca_key, &node.cluster_key)
}

/// A token, and the command that makes it valid.
pub fn join_token(
    node: &Node,
    role: MemberRole,
    lifetime: Duration,
    uses: u32,
) -> (Command, String) {
    let secret = token::random_bytes();
    let record = JoinToken { role, expires: steady_now() + lifetime, uses_left: uses };
    // This one is known to be up, so it is tried first.
    let schedulers =
        [vec![node.record.address.clone()], node.other_schedulers(&node.state())].concat();
    let ticket = JoinTicket { secret, ca: node.credentials.ca.clone(), schedulers };
    (Command::CreateJoinToken(token::hash(&secret), record), ticket.to_string())
}

pub async fn join(node: &Node, JoinRequest { secret, keys, applicant }: JoinRequest) -> Answer {
    let (id, role) = (keys.node_id(), applicant.role);
    if (role == MemberRole::Scheduler) != applicant.scheduler.is_some() {
        return Answer::Refused("a scheduler, and only a scheduler, joins with an address".into());
    }
    if !node.confirm(CATCH_UP_LIMIT).await {
        return Answer::Unavailable(WriteError::NoQuorum.to_string());
    }
    let join = Join {
        token: token::hash(&secret),
        id,
        role,
        name: applicant.name,
        name_was_chosen: applicant.name_was_chosen,
        scheduler: applicant.scheduler,
    };
    // Whatever can be refused is refused before the token is spent.
    let state = node.state();
    let issued = state
        .check_join(&join, steady_now())
        .map_err(Into::into)
        .and_then(|_| authority(node)?.issue(role, &keys, &applicant.public_names, wall_now()));
    let certificates = match issued {
        Ok(certificates) => certificates,
        Err(error) => return Answer::Refused(format!("{error:#}")),
    };
    let name = match node.propose(Command::Join(join)).await {
        Ok(Outcome::Joined(name)) => name,
        Ok(other) => unreachable!("a join cannot end in {other:?}"),
        Err(WriteError::Rejected(why)) => return Answer::Refused(why.to_string()),
        Err(error) => return Answer::Unavailable(error.to_string()),
    };
    tracing::info!("{role} {name} joined");
    let cluster_key = (role == MemberRole::Scheduler).then(|| node.cluster_key.clone());
    let (epoch, ca) = (node.epoch(), node.credentials.ca.clone());
    let membership = Membership { id, role, name, epoch, ca, certificates, cluster_key };
    Answer::Joined(Box::new(membership), node.state().directory())
}

/// The caller has shown that it holds `keys`.
pub fn renew(node: &Node, keys: &PublicKeys, names: &[HostName]) -> Answer {
    let (state, id) = (node.state(), keys.node_id());
    match (authority(node), state.members.get(&id)) {
        (Ok(authority), Some(member)) => authority
            .issue(member.role, keys, names, wall_now())
            .map_or_else(|error| Answer::Refused(format!("{error:#}")), Answer::Renewed),
        _ if state.removed.contains_key(&id) => Answer::Removed,
        _ => Answer::Unavailable("this scheduler does not know the caller as a member".into()),
    }
}
