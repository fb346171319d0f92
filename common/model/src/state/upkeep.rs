//! Taking hosts out of use, pausing the cluster, and starting it again in a new epoch.

use std::sync::Arc;

use super::{Applying, Automation, Host, Member, Phase, State};
use crate::access::MemberRole;
use crate::command::{Command, Rejection, SchedulerRecord};
use crate::hardware::DeviceId;
use crate::ids::{NodeId, Stamp};
use crate::units::Timestamp;

impl State {
    pub fn is_paused(&self) -> bool {
        self.automation != Automation::Running
    }

    /// Asked before proposing: once in the log, a command that a member cannot read stops it.
    pub fn check_version(&self, command: &Command) -> Result<(), Rejection> {
        match command.since_version() {
            needed if needed > self.version => {
                Err(Rejection::ClusterTooOld { cluster: self.version, needed })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn change_host(
        &mut self,
        id: NodeId,
        change: impl FnOnce(&mut Host),
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        change(Arc::make_mut(self.hosts.get_mut(&id).ok_or(Rejection::Outdated)?));
        let owners =
            self.hosts[&id].replicas.iter().map(|replica| self.replicas[replica].deployment());
        entry.touched.deployments.extend(owners.cloned());
        entry.touched.room = true;
        Ok(())
    }

    pub(super) fn clear_quarantine(
        &mut self,
        id: NodeId,
        gpu: DeviceId,
        entry: &mut Applying,
    ) -> Result<(), Rejection> {
        if self.automation == Automation::Restored {
            return Err(Rejection::NotResumed);
        }
        let Host { inventory, cleared, .. } =
            Arc::make_mut(self.hosts.get_mut(&id).ok_or(Rejection::Outdated)?);
        cleared.retain(|card, _| inventory.gpu(card).is_some());
        cleared.insert(gpu, entry.index);
        self.touch_assignments(id, entry);
        Ok(())
    }

    pub(super) fn set_paused(&mut self, paused: bool, entry: &mut Applying) {
        if paused == self.is_paused() {
            return;
        }
        entry.touched.everyone |= self.automation == Automation::Restored;
        self.automation = if paused { Automation::Paused } else { Automation::Running };
        for key in self.deployments.keys().cloned().collect::<Vec<_>>() {
            // A deploy could make no progress while it was paused.
            if let Phase::Deploying { since, .. } = &mut self.deployment_mut(&key).phase {
                *since = entry.at;
            }
            entry.touched.deployments.insert(key);
        }
    }

    /// Makes `id` the only scheduler of a later epoch, and bars the others.
    pub fn refound(&mut self, id: NodeId, member: Member, record: SchedulerRecord, now: Timestamp) {
        for (old, _) in
            std::mem::take(&mut self.schedulers).into_iter().filter(|(old, _)| *old != id)
        {
            self.members.remove(&old);
            self.removed.insert(old, MemberRole::Scheduler);
        }
        self.members.insert(id, member);
        self.version = self.version.max(record.version);
        self.schedulers.insert(id, record);
        self.join_tokens.clear();
        self.automation = Automation::Restored;
        // One backup may be restored twice, so counting up would not be enough.
        let epoch = (self.stamp.epoch + 1).max(now.0);
        self.stamp = Stamp { epoch, revision: self.stamp.revision + 1 };
        // Replicas that this state never knew of may still be running under the next ids.
        self.serial += 1 + now.0 % (1 << 19) + (1 << 18);
    }
}
