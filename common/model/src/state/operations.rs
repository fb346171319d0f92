//! The record of an edit, which its caller can ask for until it is pruned.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Applying, State};
use crate::edit::Annex;
use crate::ids::{Key, Name};
use crate::json_inside::Json;
use crate::limits::{OPERATIONS_KEPT, OPERATIONS_KEPT_FOR};
use crate::report::Failure;
use crate::units::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    pub project: Name,
    pub receipt: Annex,
    /// The number that an uploaded version was given.
    pub model_version: Option<u32>,
    pub started: Timestamp,
    pub ended: Option<(Timestamp, Ending)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Succeeded,
    Failed(Failure),
    /// On request, or since its deployment was removed or applied anew first.
    Cancelled,
}

/// What an edit leaves for its operation.
pub(super) enum Aftermath {
    Nothing,
    Numbered(u32),
    /// It ends when this deployment's deploy does.
    Awaits(Key),
}

impl State {
    /// Its number is the entry's index.
    pub(super) fn start_operation(
        &mut self,
        project: Name,
        receipt: Annex,
        aftermath: Aftermath,
        entry: &Applying,
    ) {
        let (mut ended, mut model_version) = (Some((entry.at, Ending::Succeeded)), None);
        match aftermath {
            Aftermath::Nothing => {}
            Aftermath::Numbered(number) => model_version = Some(number),
            Aftermath::Awaits(key) => {
                self.deployment_mut(&key).operation = Some(entry.index);
                ended = None;
            }
        }
        self.prune_operations(entry.at);
        let operation = Operation { project, receipt, model_version, started: entry.at, ended };
        self.operations.insert(entry.index, Arc::new(Json(operation)));
    }

    pub(super) fn end_operation(&mut self, deployment: &Key, ending: Ending, entry: &Applying) {
        if let Some(number) = self.deployment_mut(deployment).operation.take() {
            Arc::make_mut(&mut self.operations[&number]).0.ended = Some((entry.at, ending));
        }
    }

    /// Oldest first, and never one that still runs.
    fn prune_operations(&mut self, now: Timestamp) {
        loop {
            let mut all = self.operations.iter();
            match all.find_map(|(number, it)| Some((*number, it.ended.as_ref()?.0))) {
                Some((number, ended))
                    if self.operations.len() >= OPERATIONS_KEPT
                        || now.since(ended) >= OPERATIONS_KEPT_FOR =>
                {
                    self.operations.remove(&number);
                }
                _ => return,
            }
        }
    }
}
