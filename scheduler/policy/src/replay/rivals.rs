//! The settings that a spec's own are shown beside.

use berth_model::spec::{Concurrency, Scaling, Utilization};

use super::{Candidate, Case, last_to_succeed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rival {
    Utilization,
    Concurrency,
    Adaptive,
    Fixed,
}

impl Rival {
    pub const ALL: [Self; 4] = [Self::Utilization, Self::Concurrency, Self::Adaptive, Self::Fixed];

    /// A policy with its defaults, under the bounds, schedules and zero settings of `own`.
    pub fn beside(self, own: &Scaling, case: &Case) -> Scaling {
        let plain = Scaling {
            utilization: Utilization::default(),
            concurrency: None,
            adaptive: None,
            predict: None,
            ..own.clone()
        };
        let max = own.widest_bounds().1;
        match self {
            Self::Utilization => plain,
            Self::Concurrency => Scaling { concurrency: Some(Concurrency::default()), ..plain },
            Self::Adaptive => Scaling { adaptive: Some(case.budget), ..plain },
            Self::Fixed => smallest_fleet(case, 1, max).map_or(fixed(max), |(it, _)| it),
        }
    }
}

fn fixed(count: u32) -> Scaling {
    Scaling { min: count, max: count, ..Scaling::default() }
}

/// That keeps the budget.
pub(super) fn smallest_fleet(case: &Case, min: u32, max: u32) -> Option<Candidate> {
    last_to_succeed(max + 1 - min, |fewer| case.within_budget(fixed(max - fewer)))
}
