//! Joining the cluster, and recording hosts.

use std::sync::Arc;

use super::{Applying, Host, HostMode, JoinToken, Member, State};
use crate::access::{MemberRole, TokenHash};
use crate::command::{Join, Rejection, SchedulerRecord};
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
        if self.removed.contains_key(&join.id) {
            return Err(Rejection::Removed);
        }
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
        if join.scheduler.as_ref().is_some_and(|record| record.version < self.version) {
            return Err(Rejection::SchedulerTooOld(self.version));
        }
        if self.member_named(join.role, &join.name).is_none() {
            return Ok(join.name.clone());
        }
        if join.name_was_chosen {
            return Err(Rejection::NameTaken(join.role, join.name.clone()));
        }
        Ok(suffixed(&join.name, join.id))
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
        if let (MemberRole::Scheduler, Some(record)) = (join.role, join.scheduler) {
            self.schedulers.insert(join.id, record);
            entry.touched.schedulers = true;
        }
        Ok(name)
    }

    pub(super) fn readmit(&mut self, id: NodeId, mut member: Member) -> Result<(), Rejection> {
        if self.removed.contains_key(&id) || member.role == MemberRole::Scheduler {
            return Err(Rejection::Removed);
        }
        if !self.members.contains_key(&id) {
            if self.member_named(member.role, &member.name).is_some() {
                member.name = suffixed(&member.name, id);
            }
            self.members.insert(id, member);
        }
        Ok(())
    }

    pub fn member_named(&self, role: MemberRole, name: &Name) -> Option<NodeId> {
        self.members.iter().find(|(_, it)| it.role == role && it.name == *name).map(|(id, _)| *id)
    }

    pub(super) fn record_scheduler(
        &mut self,
        id: NodeId,
        record: SchedulerRecord,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        *self.schedulers.get_mut(&id).ok_or(Rejection::Outdated)? = record;
        self.schedulers_changed(entry);
        Ok(())
    }

    fn schedulers_changed(&mut self, entry: &mut Applying) {
        let lowest = self.schedulers.values().map(|record| record.version).min();
        let before = self.version;
        self.version = before.max(lowest.unwrap_or(0));
        // A gateway may hold routes that an older scheduler sent.
        entry.touched.everyone |= self.version > before;
        entry.touched.schedulers = true;
    }

    pub(super) fn remove_member(
        &mut self,
        id: NodeId,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        let role = self.members.get(&id).ok_or(Rejection::Outdated)?.role;
        if role == MemberRole::Scheduler {
            if self.schedulers.len() == 1 {
                return Err(Rejection::LastScheduler);
            }
            self.schedulers.remove(&id);
            self.schedulers_changed(entry);
        }
        for replica in self.hosts.get(&id).map(|host| host.replicas.clone()).unwrap_or_default() {
            let deployment = self.replicas[&replica].deployment().clone();
            self.touch_routes(&deployment, entry);
            self.release(&deployment, &replica, entry);
            entry.touched.deployments.insert(deployment);
        }
        self.hosts.remove(&id);
        self.members.remove(&id);
        self.removed.insert(id, role);
        entry.touched.schedulers |= role != MemberRole::Agent;
        // Supervisors admit no other host's agent, so they need to hear only of the rest.
        if role != MemberRole::Agent {
            for host in self.hosts.keys().copied().collect::<Vec<_>>() {
                self.touch_assignments(host, entry);
            }
        }
        Ok(())
    }

    pub(super) fn record_host(&mut self, id: NodeId, inventory: Inventory, entry: &mut Applying) {
        let Some(member) = self.members.get(&id) else { return };
        entry.touched.room = true;
        let Some(host) = self.hosts.get_mut(&id) else {
            let host = Host {
                name: member.name.clone(),
                inventory,
                mode: HostMode::Open,
                lost: false,
                replicas: Default::default(),
                booked: Booking::default(),
                cleared: Default::default(),
                revision: entry.index,
            };
            self.hosts.insert(id, Arc::new(host));
            entry.touched.hosts.insert(id);
            return;
        };
        Arc::make_mut(host).inventory = inventory;
        // Its address is part of every route to it, and a replica may have lost its device.
        for replica in &self.hosts[&id].replicas {
            let owner = self.replicas[replica].deployment();
            self.touch_routes(owner, entry);
            entry.touched.deployments.insert(owner.clone());
        }
    }
}

fn suffixed(name: &Name, id: NodeId) -> Name {
    let stem = MAX_NAME_BYTES - 7;
    format!("{name:.stem$}-{:06x}", id.0 >> 40).parse().expect("a name with a plain suffix")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::Command;
    use crate::ids::Address;

    fn record(version: u32) -> SchedulerRecord {
        SchedulerRecord { address: Address::parse("h", 1).unwrap(), version }
    }

    fn apply(state: &mut State, command: Command) -> Result<(), Rejection> {
        let mut entry = Applying { index: 2, at: Timestamp(0), touched: Default::default() };
        state.apply(command, &mut entry).map(drop)
    }

    fn join(state: &mut State, id: u64, version: u32) -> Result<(), Rejection> {
        let (token, role) = (TokenHash([id as u8; 32]), MemberRole::Scheduler);
        apply(
            state,
            Command::CreateJoinToken(
                token,
                JoinToken { role, expires: Timestamp(1), uses_left: 1 },
            ),
        )?;
        let (name, scheduler) = (format!("s{id}").parse().unwrap(), Some(record(version)));
        apply(
            state,
            Command::Join(Join {
                token,
                id: NodeId(id),
                role,
                name,
                name_was_chosen: true,
                scheduler,
            }),
        )
    }

    #[test]
    fn new_commands_wait_until_every_scheduler_is_upgraded() {
        let mut state = State::founded(NodeId(1), "s1".parse().unwrap(), record(0), b"");
        join(&mut state, 2, 0).unwrap();
        let newer = Command::SetPaused(true);
        for id in [1, 2] {
            assert_eq!(
                state.check_version(&newer),
                Err(Rejection::ClusterTooOld { cluster: 0, needed: 1 })
            );
            apply(&mut state, Command::RecordScheduler(NodeId(id), record(1))).unwrap();
        }
        assert_eq!(state.check_version(&newer), Ok(()));
        assert_eq!(join(&mut state, 3, 0), Err(Rejection::SchedulerTooOld(1)));
    }
}
