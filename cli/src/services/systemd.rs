//! Telling systemd how a service is doing. Without systemd, this does nothing.

use sd_notify::NotifyState;

/// Also starts feeding the watchdog, from the runtime whose hanging it is there to notice.
pub fn announce_ready() {
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    if let Some(limit) = sd_notify::watchdog_enabled() {
        tokio::spawn(async move {
            loop {
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
                tokio::time::sleep(limit / 4).await;
            }
        });
    }
}
