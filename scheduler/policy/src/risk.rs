//! What an operator should know about a deployment that is otherwise well.

use berth_model::state::Deployment;

use crate::View;
use crate::placement::Census;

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
            "its MIG partitions give no duty cycle, so GPU load is the share of time with a \
             request in flight"
                .into(),
        );
    }
    warnings
}
