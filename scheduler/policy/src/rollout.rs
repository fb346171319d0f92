//! The next step from the replicas that a deployment has towards those that it should have.

use berth_model::command::Change;
use berth_model::ids::Key;
use berth_model::report::Condition;
use berth_model::state::{Deployment, HostMode, Replica, Stage};

use crate::placement::{self, Placement};
use crate::{Pending, View, victim};

pub enum Step {
    Change(Change),
    Pending(Pending),
    Nothing,
}

/// Replicas that have an earlier spec, or are on a draining host, go one at a time, each after its replacement is ready.
pub fn next_step<'a>(view: View<'a>, key: &Key, deployment: &'a Deployment) -> Step {
    let live: Vec<_> = view.live(deployment).collect();
    let (current, outdated): (Vec<&Replica>, Vec<&Replica>) = live.iter().partition(|replica| {
        replica.template == deployment.version.template
            && view.state.hosts[&replica.host].mode != HostMode::Draining
    });
    let spread = deployment.version.settings.spread;
    let stop = |replica: &Replica, reason: &str| {
        Step::Change(Change::Stop { replica: replica.id.clone(), reason: reason.into() })
    };
    if let Some(replica) = outdated.iter().find(|replica| replica.stage == Stage::Starting) {
        return stop(replica, "superseded before it was ready");
    }

    let desired = deployment.desired as usize;
    let warming: Vec<_> = current.iter().copied().filter(|each| !view.is_ready(each)).collect();
    let replacement_starting = !outdated.is_empty() && !warming.is_empty();
    if live.len() > desired + usize::from(replacement_starting) {
        let (candidates, reason) = if outdated.is_empty() || warming.len() > 1 {
            (&current, "more replicas than are needed")
        } else {
            (&outdated, "its replacement is ready")
        };
        let victim = victim::choose(view, spread, candidates, &live, live.len() - desired);
        return victim.map_or(Step::Nothing, |victim| stop(victim, reason));
    }

    let none_draining = live.len() == view.present(deployment).count();
    let replacing =
        live.len() == desired && !outdated.is_empty() && warming.is_empty() && none_draining;
    if live.len() >= desired && !replacing {
        return Step::Nothing;
    }
    // Spread among current replicas only, since they are the ones that will remain.
    match placement::place(view, deployment, &current) {
        Ok(Placement { host, booking, reason }) => {
            let replica = view.state.next_replica_id(key);
            Step::Change(Change::Place { replica, host, booking, reason })
        }
        Err(_)
            if none_draining
                && let Some(idle) = outdated.iter().find(|it| serves_nothing(view, it)) =>
        {
            stop(idle, "it serves nothing, and its replacement needs the room")
        }
        Err(reason) if replacing => Step::Pending(Pending {
            count: 1,
            reason: format!(
                "a replacement starts before the old replica stops, and {reason}; \
                 add room, or delete the deployment and apply it again"
            ),
        }),
        Err(reason) => Step::Pending(Pending { count: (desired - live.len()) as u32, reason }),
    }
}

fn serves_nothing(view: View, replica: &Replica) -> bool {
    use Condition::{BackingOff, Broken, Unhealthy};
    view.report(replica)
        .is_some_and(|it| matches!(it.life.condition, Unhealthy | BackingOff | Broken))
}
