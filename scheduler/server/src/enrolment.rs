//! Admitting new members, and issuing certificates.

use std::time::Duration;

use anyhow::{Context, Result};
use berth_model::access::MemberRole;
use berth_model::command::{Command, Join, Outcome};
use berth_model::ids::HostName;
use berth_model::state::{JoinToken, State};
use berth_wire::authority::Authority;
use berth_wire::clock::steady_now;
use berth_wire::identity::{Identity, Membership, PublicKeys};
use berth_wire::protocol::{Answer, JoinRequest};
use berth_wire::token::{self, JoinTicket};

use crate::consensus::WriteError;
use crate::node::Node;

const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);

pub fn authority(identity: &Identity, state: &State) -> Result<Authority> {
    let key =
        identity.membership.cluster_key.as_ref().context("the identity has no cluster key")?;
    Authority::unseal(&state.sealed_ca_key, key)
}

pub async fn create_join_token(
    node: &Node,
    role: MemberRole,
    lifetime: Duration,
    uses: u32,
) -> Result<String, WriteError> {
    let secret = token::random_bytes();
    let record = JoinToken { role, expires: steady_now() + lifetime, uses_left: uses };
    node.write(Command::CreateJoinToken(token::hash(&secret), record)).await?;
    // This one is known to be up, so it is tried first.
    let schedulers = [vec![node.address.clone()], node.other_schedulers(&node.state())].concat();
    Ok(JoinTicket { secret, ca: node.identity.ca().to_vec(), schedulers }.to_string())
}

pub async fn join(node: &Node, JoinRequest { secret, keys, applicant }: JoinRequest) -> Answer {
    let (id, role) = (keys.node_id(), applicant.role);
    if (role == MemberRole::Scheduler) != applicant.address.is_some() {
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
        address: applicant.address,
    };
    // Whatever can be refused is refused before the token is spent.
    let state = node.state();
    let issued = state.check_join(&join, steady_now()).map_err(Into::into).and_then(|_| {
        authority(&node.identity, &state)?.issue(role, &keys, &applicant.public_names)
    });
    let certificates = match issued {
        Ok(certificates) => certificates,
        Err(error) => return Answer::Refused(format!("{error:#}")),
    };
    let name = match node.write(Command::Join(join)).await {
        Ok(Outcome::Joined(name)) => name,
        Ok(other) => unreachable!("a join cannot end in {other:?}"),
        Err(WriteError::Rejected(why)) => return Answer::Refused(why.to_string()),
        Err(error) => return Answer::Unavailable(error.to_string()),
    };
    tracing::info!("{role} {name} joined");
    let own = &node.identity.membership;
    let cluster_key = own.cluster_key.clone().filter(|_| role == MemberRole::Scheduler);
    let (epoch, ca) = (node.epoch(), own.ca.clone());
    let membership = Membership { id, role, name, epoch, ca, certificates, cluster_key };
    Answer::Joined(Box::new(membership), node.state().directory())
}

pub fn renew(node: &Node, role: MemberRole, keys: &PublicKeys, names: &[HostName]) -> Answer {
    let state = node.state();
    match authority(&node.identity, &state) {
        Ok(authority) if state.members.contains_key(&keys.node_id()) => authority
            .issue(role, keys, names)
            .map_or_else(|error| Answer::Refused(format!("{error:#}")), Answer::Renewed),
        _ => Answer::Unavailable("this scheduler does not know the caller as a member".into()),
    }
}
