//! What an operator should know about a deployment that is otherwise well.

use berth_model::hardware::{Claim, Part, Share};
use berth_model::state::{Deployment, Replica};

use crate::View;
use crate::ranking::Census;

pub fn warnings<'a>(view: View<'a>, deployment: &'a Deployment) -> Vec<String> {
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
    let scaling = &deployment.version.settings.scaling;
    if scaling.min == scaling.max && scaling.utilization != Default::default() {
        warnings.push("scaling.utilization has no effect until scaling.max is above min".into());
    }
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
