//! A cheap copy of the state on which changes are tried, with the code that will apply them.

use berth_model::batch::JobChange;
use berth_model::command::{Change, Rejection};
use berth_model::ids::Key;
use berth_model::state::{Applying, State, Touched};

use crate::View;

pub struct Trial<'a> {
    start: View<'a>,
    state: State,
    entry: Applying,
}

impl<'a> Trial<'a> {
    pub fn from(start: View<'a>) -> Self {
        let index = start.state.stamp.revision + 1;
        let entry = Applying { index, at: start.now, touched: Touched::default() };
        Self { start, state: start.state.clone(), entry }
    }

    pub fn apply(&mut self, key: &Key, change: Change) -> Result<(), Rejection> {
        self.state.apply_change(key, change, &mut self.entry)
    }

    pub fn apply_to_job(&mut self, key: &Key, change: JobChange) -> Result<(), Rejection> {
        self.state.apply_job_change(key, change, &mut self.entry)
    }

    /// With the changes so far.
    pub fn view(&self) -> View<'_> {
        View { state: &self.state, ..self.start }
    }
}
