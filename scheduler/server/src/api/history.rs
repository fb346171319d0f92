//! A deployment's load by the minute.

use axum::Json;
use axum::extract::{Path, State};
use berth_model::access::Role;
use berth_model::history::{History, MinuteLoad};
use berth_model::ids::Name;
use berth_model::state::Level;
use berth_model::units::Timestamp;
use berth_wire::clock::wall_now;

use super::deployments::missing;
use super::{ApiResult, Caller, Shared};

pub async fn get(State(api): Shared, caller: Caller, Path(name): Path<Name>) -> ApiResult<History> {
    caller.require(Role::Read)?;
    let (key, state) = (caller.key(name), api.node.state());
    let deployment = state.deployments.get(&key).ok_or_else(|| missing(key.clone()))?;
    let (past, template) = (&deployment.past, state.template(deployment.version.template));
    let mean = |level: Level| level.get().map(|mean| mean as f32);
    // Minutes that lie ahead were timed by a wrong clock.
    let now = wall_now().minute();
    let minutes =
        past.minutes().filter(|(number, _)| *number <= now).map(|(number, it)| MinuteLoad {
            at: Timestamp(number * 60_000),
            requests_per_second: mean(it.requests),
            running: mean(it.running),
            cpu: mean(it.cpu),
            gpu: mean(it.gpu),
        });
    Ok(Json(History {
        scaling: deployment.version.settings.scaling.clone(),
        concurrency_limit: template.concurrency_limit,
        has_gpu: template.resources.gpu.is_some(),
        startup_seconds: past.usual_startup().map(|took| took.as_secs_f64()),
        sized_since: past.sized_since,
        minutes: minutes.collect(),
    }))
}
