//! What an operator should know about a deployment that is otherwise well.

use berth_model::hardware::{Claim, Part, Share};
use berth_model::ids::Key;
use berth_model::spec::{Policy, Scaling};
use berth_model::state::{Deployment, Replica};

use crate::ranking::Census;
use crate::{View, deploy};

pub fn warnings<'a>(view: View<'a>, key: &Key, deployment: &'a Deployment) -> Vec<String> {
    let live: Vec<_> = view.live(deployment).collect();
    let census = Census::of(view, &live);
    let mut warnings = Vec::new();
    if let [first, ..] = live[..] {
        if census.by_host.len() == 1 {
            let host = &view.state.hosts[&first.host].name;
            warnings.push(format!("losing host {host} would take it down"));
        } else if census.by_zone.len() == 1 {
            warnings.push(format!("losing zone {} would take it down", view.state.zone_of(first)));
        }
    }
    let subject = view.subject(key, deployment);
    warnings.extend(deploy::shortfall(view, key, deployment));
    warnings.extend(unused_policy(subject.scaling));
    warnings.extend(view.seen.scaler(key).map(|it| it.hints(&subject)).unwrap_or_default());
    warnings.extend(view.metric_troubles(key, deployment));
    if live.iter().filter_map(|replica| view.usage(replica)).any(|usage| usage.gpu_from_requests) {
        warnings.push(
            "its devices give no duty cycle for it, so GPU load is the share of time with a \
             request in flight"
                .into(),
        );
    }
    warnings.extend(overused_share(view, &live));
    warnings
}

fn unused_policy(scaling: &Scaling) -> Option<String> {
    let (min, max) = scaling.widest_bounds();
    let key = match scaling.policy() {
        _ if min < max => return None,
        Policy::Utilization(rule) if *rule != Default::default() => "utilization",
        Policy::Utilization(_) => scaling.predicts().then_some("predict")?,
        Policy::Concurrency(_) => "concurrency",
        Policy::Adaptive(_) => "adaptive",
    };
    Some(format!("scaling.{key} resizes nothing until scaling.max is above min"))
}

/// Nothing holds a replica to its share, so its neighbours are the ones that run out of memory.
fn overused_share(view: View, live: &[&Replica]) -> Option<String> {
    let overusers = live.iter().filter_map(|replica| {
        let [Claim { gpu, part: Part::Share(share) }] = &replica.booking.claims[..] else {
            return None;
        };
        let card = view.state.hosts[&replica.host].inventory.gpu(gpu)?.memory?;
        let used = view.report(replica)?.usage.gpu_memory?;
        let hundredths = used.0.saturating_mul(100).div_ceil(card.0.max(1)).min(100);
        (used > share.of(card)).then_some((hundredths, used, share, card, &replica.id))
    });
    let (hundredths, used, share, card, id) = overusers.max()?;
    let (booked, needed) = (share.of(card), Share(hundredths as u32 * 10));
    Some(format!(
        "replica {id} uses {used} of GPU memory, and its share of {share} is {booked}: raise \
         resources.gpu.share to {needed}, or limit the server to BERTH_GPU_SHARE of the card"
    ))
}
