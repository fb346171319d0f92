//! Joining the cluster, and recording hosts.

use std::sync::Arc;

use super::{Applying, Host, JoinToken, Member, State};
use crate::access::{MemberRole, TokenHash};
use crate::command::{Join, Rejection};
use crate::hardware::{Booking, Inventory};
use crate::ids::{Name, NodeId};
use crate::limits::{MAX_NAME_BYTES, MAX_SCHEDULERS};
use crate::units::Timestamp;

impl State {
    pub(super) fn create_join_token(
        &mut self,
        hash: TokenHash,
        token: JoinToken,
        entry: &Applying,
    ) {
        let tokens = std::mem::take(&mut self.join_tokens).into_iter();
        self.join_tokens = tokens.filter(|(_, token)| token.expires > entry.at).collect();
        self.join_tokens.insert(hash, token);
    }

    /// The name that this member has or would get. Schedulers ask first, so that a stranger
    /// cannot make them write to the log.
    pub fn check_join(&self, join: &Join, now: Timestamp) -> Result<Name, Rejection> {
        // A member whose answer was lost asks again, with the token that it spent.
        if let Some(member) = self.members.get(&join.id) {
            let repeated = member.joined_with == Some(join.token) && member.role == join.role;
            return if repeated { Ok(member.name.clone()) } else { Err(Rejection::BadJoinToken) };
        }
        let token = self.join_tokens.get(&join.token).filter(|token| token.expires > now);
        let token = token.ok_or(Rejection::BadJoinToken)?;
        if token.role != join.role {
            return Err(Rejection::WrongRole(token.role, join.role));
        }
        if join.role == MemberRole::Scheduler && self.schedulers.len() >= MAX_SCHEDULERS {
            return Err(Rejection::TooManySchedulers);
        }
        if !self.members.values().any(|other| other.role == join.role && other.name == join.name) {
            return Ok(join.name.clone());
        }
        if join.name_was_chosen {
            return Err(Rejection::NameTaken(join.role, join.name.clone()));
        }
        let stem = MAX_NAME_BYTES - 7;
        let suffixed = format!("{:.stem$}-{:06x}", join.name, join.id.0 >> 40);
        Ok(suffixed.parse().expect("a name with a plain suffix"))
    }

    pub(super) fn join(&mut self, join: Join, entry: &mut Applying) -> Result<Name, Rejection> {
        let name = self.check_join(&join, entry.at)?;
        if self.members.contains_key(&join.id) {
            return Ok(name);
        }
        let token = &mut self.join_tokens[&join.token];
        token.uses_left = token.uses_left.saturating_sub(1);
        if token.uses_left == 0 {
            self.join_tokens.remove(&join.token);
        }
        self.members.insert(
            join.id,
            Member { role: join.role, name: name.clone(), joined_with: Some(join.token) },
        );
        if let (MemberRole::Scheduler, Some(address)) = (join.role, join.address) {
            self.schedulers.insert(join.id, address);
            entry.touched.schedulers = true;
        }
        Ok(name)
    }

    pub(super) fn remove_host(&mut self, id: NodeId, entry: &mut Applying) {
        for replica in self.hosts.get(&id).map(|host| host.replicas.clone()).unwrap_or_default() {
            let deployment = self.replicas[&replica].deployment().clone();
            self.touch_routes(&deployment, entry);
            self.release(&deployment, &replica, entry);
            entry.touched.deployments.insert(deployment);
        }
        self.hosts.remove(&id);
        self.members.remove(&id);
    }

    pub(super) fn record_host(&mut self, id: NodeId, inventory: Inventory, entry: &mut Applying) {
        let Some(member) = self.members.get(&id) else { return };
        entry.touched.room = true;
        let Some(host) = self.hosts.get_mut(&id) else {
            let host = Host {
                name: member.name.clone(),
                inventory,
                replicas: Default::default(),
                booked: Booking::default(),
                revision: entry.index,
            };
            self.hosts.insert(id, Arc::new(host));
            entry.touched.hosts.insert(id);
            return;
        };
        Arc::make_mut(host).inventory = inventory;
        // Its address is part of every route to it.
        for replica in &self.hosts[&id].replicas {
            self.touch_routes(self.replicas[replica].deployment(), entry);
        }
    }
}
