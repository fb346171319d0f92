//! Feeds readings to the parts that learn, and puts their answers together.

use serde::{Deserialize, Serialize};

use crate::advice::{Advice, Cause};
use crate::backlog::Backlog;
use crate::budget::Budget;
use crate::capacity::Capacity;
use crate::demand::{Demand, Patience};
use crate::horizon::Horizon;
use crate::inputs::{Fleet, Goal, Second};
use crate::market::Market;
use crate::outlook::Outlook;
use crate::plans::Plans;
use crate::replica::Replica;
use crate::traffic::Traffic;
use crate::{MINUTE, checkpoint};

/// However long a tick, a queue is looked at this often, in seconds.
const LOOK_EVERY: u64 = 5;

/// What has been learned about one deployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learner {
    capacity: Capacity,
    outlook: Outlook,
    budget: Budget,
    #[serde(skip)]
    recent: Recent,
}

/// The last minutes. They are not saved, and a long break in the readings drops them.
#[derive(Clone, Debug, Default, PartialEq)]
struct Recent {
    last_read: u64,
    horizon: Horizon,
    traffic: Traffic,
    demand: Demand,
    replica: Option<Replica>,
    backlog: Backlog,
    plans: Plans,
    /// Whether present lateness is none of the advice's doing.
    excused: bool,
}

impl Learner {
    /// Takes in the second that began at Unix time `now`. Returns whether to ask for advice again.
    /// A second with a negative or absurd count is left out, like one that was never read.
    pub fn observe(&mut self, now: u64, second: &Second, goal: &Goal) -> bool {
        if !second.is_plausible() {
            return false;
        }
        if now.abs_diff(self.recent.last_read) as f64 > self.recent.horizon.lead.max(MINUTE) {
            self.recent = Recent::default();
        }
        self.recent.last_read = now;
        let service = self.recent.replica.map_or(0.0, Replica::service);
        self.recent.traffic.observe(second, service);
        self.capacity.observe(second, self.recent.replica, goal);
        self.adjust_horizon(goal, service);

        let recent = &mut self.recent;
        let tick =
            recent.demand.add(second.arrived, Patience { wait: goal.wait.as_secs_f64(), service });
        let long_ticks = recent.horizon.step as u64 > LOOK_EVERY;
        let due =
            tick.is_some() || (long_ticks && recent.traffic.seconds.is_multiple_of(LOOK_EVERY));
        if due || recent.replica.is_none() {
            recent.replica = self.capacity.replica(goal);
        }
        self.account(second, goal);
        if let Some(tick) = tick {
            let Recent { horizon, traffic, demand, .. } = &self.recent;
            self.outlook.advance(
                now,
                tick,
                demand,
                *horizon,
                traffic.is_silent() || traffic.is_idle(*horizon, self.budget.urgency()),
            );
            self.plan(now, goal);
        }
        due
    }

    fn adjust_horizon(&mut self, goal: &Goal, service: f64) {
        let recent = &mut self.recent;
        let rate = self.budget.rate().max(recent.traffic.slow_rate.value);
        let horizon = recent.horizon.adjusted(goal.startup.as_secs_f64(), service, rate);
        if horizon.step != recent.horizon.step {
            recent.demand.set_step(horizon.step);
            recent.plans.keep_only_newest();
            self.outlook.interrupt();
        }
        recent.horizon = horizon;
    }

    /// Notes the queue, and charges lateness to the budget if other advice could have prevented it.
    fn account(&mut self, second: &Second, goal: &Goal) {
        let recent = &mut self.recent;
        let Some(replica) = recent.replica else { return self.budget.excuse(second.arrived) };
        let (ready, wait) = (f64::from(second.ready), goal.wait.as_secs_f64());
        let (mut waiting, mut late) = (second.waiting, second.late);
        if goal.slots.is_none() && second.ready > 0 {
            let crowd = second.running / ready;
            waiting += ready * (crowd - replica.full).max(0.0);
            late = late.max(second.arrived * replica.late_share_inside(crowd, wait));
        }
        recent.backlog.observe(recent.traffic.rate.value, waiting, ready * replica.capacity * wait);

        let had_a_say = (1..goal.max).contains(&second.ready)
            && recent.plans.were_followed(second.ready, recent.horizon);
        recent.excused = !had_a_say || (recent.excused && recent.backlog.is_long);
        if recent.excused || self.capacity.is_imbalanced() {
            self.budget.excuse(second.arrived);
        } else {
            self.budget.spend(second.arrived, late, goal.late_share(), second.ready > goal.min);
        }
    }

    fn plan(&mut self, now: u64, goal: &Goal) {
        let Recent { horizon, traffic, demand, replica: Some(replica), plans, .. } =
            &mut self.recent
        else {
            return;
        };
        self.budget.note_spread(self.outlook.expected().1 / replica.capacity, horizon.step as f64);
        // A first request says little about the rate, and a slow one would seem to call for dozens of replicas.
        let believable = if self.capacity.is_guess() {
            2.0 * traffic.most_at_once / replica.slots
        } else {
            f64::MAX
        };
        let market = Market {
            outlook: &self.outlook,
            replica: *replica,
            price: self.budget.price(goal.late_share()),
            rate: demand.rate().min(demand.level()),
            wait: goal.wait.as_secs_f64(),
            most: goal.max.min(believable.ceil() as u32).max(1),
        };
        let ready_by =
            now.saturating_add(goal.startup.as_secs()).saturating_add(horizon.step as u64);
        plans.push(market.plan(&self.outlook.threats(ready_by)));
    }

    /// `None` until it has seen a request run or a long silence, and for a few seconds after a break in the readings.
    pub fn advise(&self, fleet: &Fleet, goal: &Goal) -> Option<Advice> {
        let Recent { horizon, traffic, demand, replica, backlog, plans, .. } = &self.recent;
        let startup = goal.startup.as_secs_f64();
        let idle = traffic.is_idle(*horizon, self.budget.urgency());
        let late = self.budget.late_share();
        let nothing =
            Advice { replicas: goal.bound(0), cause: Cause::Idle, late, ..Advice::default() };
        let plan = plans.current(*horizon, startup, !fleet.starting.is_empty());
        let Some((replica, plan)) = replica.zip(plan) else {
            return idle.then_some(nothing);
        };

        let present = fleet.ready.saturating_add(fleet.starting.len() as u32);
        let occupied = if goal.slots.is_some() {
            (traffic.running.value / replica.slots).ceil() as u32
        } else {
            0
        };
        let keep = if backlog.is_long || !demand.is_settled() {
            present
        } else {
            plan.keep.max(occupied).min(present)
        };
        // Of equal counts, the last gives the reason.
        let (wanted, cause) = [
            (if idle { 0 } else { keep }, Cause::Keeping),
            (backlog.replicas(fleet, replica.capacity, startup, horizon.lead), Cause::Backlog),
            (plan.surge, Cause::RecurringSurge),
            if idle { (0, Cause::Idle) } else { (plan.order, Cause::Forecast) },
        ]
        .into_iter()
        .max_by_key(|(count, _)| *count)?;
        let forecast = self.outlook.expected().0;
        let headroom = f64::from(wanted) - forecast / replica.capacity;
        let (replicas, capacity) = (goal.bound(wanted), replica.capacity);
        Some(Advice {
            replicas,
            wanted,
            cause,
            capacity,
            forecast,
            headroom,
            waiting: backlog.waiting,
            late,
        })
    }

    /// A checkpoint of what took days to learn, as JSON of under 16 KB. It leaves out the last minutes.
    pub fn save(&self) -> String {
        checkpoint::write(self)
    }

    /// `None` if `saved` is not a checkpoint.
    pub fn restore(saved: &str) -> Option<Self> {
        checkpoint::read(saved)
    }
}
