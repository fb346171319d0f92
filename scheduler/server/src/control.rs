//! The leader's control loop: notices what needs a new plan, and asks policy for one.

use std::collections::BTreeSet;

use berth_model::command::{Command, Remembered};
use berth_model::ids::{Key, NodeId};
use berth_model::report::HostReport;
use berth_model::state::Touched;
use berth_policy::{LossWatch, View};

/// Lives for one term of leadership.
pub struct ControlLoop {
    pub term: u64,
    /// One command at a time, so each plan starts from a state that includes the last.
    pub awaited_index: u64,
    due: BTreeSet<Key>,
    pending: BTreeSet<Key>,
    jobs_due: BTreeSet<Key>,
    unrecorded: BTreeSet<NodeId>,
    losses: LossWatch,
    unmarked: Vec<(NodeId, bool)>,
    unremembered: Vec<Remembered>,
}

impl ControlLoop {
    pub fn new(term: u64, view: View) -> Self {
        Self {
            term,
            awaited_index: 0,
            due: view.state.deployments.keys().cloned().collect(),
            pending: BTreeSet::new(),
            jobs_due: view.state.jobs.keys().cloned().collect(),
            losses: LossWatch::new(view.now),
            unmarked: Vec::new(),
            unremembered: Vec::new(),
            unrecorded: view.state.members.keys().copied().collect(),
        }
    }

    /// Call before the report enters `view`.
    pub fn hear(&mut self, view: View, id: NodeId, report: &HostReport) {
        let host = view.state.hosts.get(&id);
        if host.is_none_or(|host| host.inventory != report.inventory) {
            self.unrecorded.insert(id);
        }
        let before = view.host(id);
        if before.is_none() {
            self.due.append(&mut self.pending);
        }
        if before.is_none_or(|before| before.jobs != report.jobs) {
            self.jobs_due.extend(report.jobs.iter().flat_map(|jobs| jobs.keys().cloned()));
        }
        for replica in host.iter().flat_map(|host| &host.replicas) {
            let life_in =
                |report: &HostReport| report.replicas.get(replica).map(|it| it.life.clone());
            let replica = &view.state.replicas[replica];
            if replica.is_stopping()
                || before.is_none_or(|before| {
                    life_in(before) != life_in(report)
                        || before.usage.driver_fault != report.usage.driver_fault
                })
            {
                self.due.insert(replica.deployment().clone());
            }
        }
    }

    pub fn notice(&mut self, touched: &Touched) {
        self.plan_again(touched.deployments.iter().cloned());
        if touched.room {
            self.due.append(&mut self.pending);
        }
    }

    pub fn plan_again(&mut self, deployments: impl IntoIterator<Item = Key>) {
        self.due.extend(deployments);
    }

    pub fn review_losses(&mut self, view: View) {
        self.unmarked = self.losses.review(view);
    }

    /// A host that goes silent brings no event.
    pub fn review_jobs(&mut self, view: View) {
        self.jobs_due.extend(view.state.unfinished_jobs().map(|(key, ..)| key.clone()));
    }

    pub fn review_memories(&mut self, view: View) {
        self.unremembered = berth_policy::unremembered(view);
    }

    pub fn next_command(&mut self, view: View) -> Option<Command> {
        if view.state.stamp.revision < self.awaited_index {
            return None;
        }
        if !self.unmarked.is_empty() {
            return Some(Command::MarkLost(std::mem::take(&mut self.unmarked)));
        }
        let changed = std::mem::take(&mut self.unrecorded).into_iter().filter_map(|id| {
            let inventory = &view.host(id)?.inventory;
            let recorded = view.state.hosts.get(&id).map(|host| &host.inventory);
            (recorded != Some(inventory) && view.state.members.contains_key(&id))
                .then(|| (id, inventory.clone()))
        });
        let hosts: Vec<_> = changed.collect();
        if !hosts.is_empty() {
            return Some(Command::RecordHosts(hosts));
        }
        let jobs = self.due.iter().filter(|key| view.state.jobs.contains_key(*key));
        self.jobs_due.extend(jobs.cloned());
        while !self.due.is_empty() {
            let mut plan = berth_policy::plan(view, &mut self.due);
            self.pending.append(&mut plan.pending);
            if !plan.decisions.is_empty() {
                return Some(Command::Decide(plan.decisions));
            }
        }
        let advances = berth_policy::plan_jobs(view, &mut self.jobs_due);
        if !advances.is_empty() {
            return Some(Command::Advance(advances));
        }
        let remembered = std::mem::take(&mut self.unremembered);
        (!remembered.is_empty()).then_some(Command::Remember(remembered))
    }
}
