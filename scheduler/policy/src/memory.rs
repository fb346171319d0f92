//! What the leader has seen of each deployment's past, and the state does not hold yet.

use berth_model::command::{Command, Remembered};
use berth_model::state::Minute;

use crate::View;

/// Keeps an entry small. The rest follow a second later.
const BYTES_PER_ENTRY: usize = 256 << 10;
const BYTES_PER_MINUTE: usize = 150;

pub fn unremembered(view: View) -> Vec<Remembered> {
    if view.state.check_version(&Command::Remember(Vec::new())).is_err() {
        return Vec::new();
    }
    let news = view.state.deployments.iter().filter_map(|(key, deployment)| {
        let (scaler, past) = (view.seen.scaler(key)?, &deployment.past);
        let is_missing = |(number, _): &(u64, Minute)| past.minute(*number) == Minute::default();
        let minutes: Vec<_> = scaler.minutes().filter(is_missing).collect();
        // A checkpoint waits for the next minute, so that they share an entry.
        let learned = scaler.checkpoint().filter(|it| Some(*it) != past.learned.as_ref());
        (!minutes.is_empty()).then(|| Remembered {
            deployment: key.clone(),
            minutes,
            learned: learned.cloned(),
        })
    });
    let mut bytes = 0;
    let fitting = news.take_while(|it| {
        let size = it.minutes.len() * BYTES_PER_MINUTE + it.learned.as_deref().map_or(0, str::len);
        let before = bytes;
        bytes += size;
        before < BYTES_PER_ENTRY
    });
    fitting.collect()
}
