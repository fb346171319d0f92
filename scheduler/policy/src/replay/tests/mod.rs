mod recommending;
mod replaying;

use berth_model::spec::Scaling;
use berth_model::units::Timestamp;

/// 2024-01-01, at midnight UTC.
const MONDAY: Timestamp = Timestamp(1_704_067_200_000);

fn scaling(text: &str) -> Scaling {
    let spec = format!("name: m\ncommand: [x]\nscaling: {text}");
    berth_spec::parse(spec.as_bytes()).unwrap().remove(0).settings.scaling
}
