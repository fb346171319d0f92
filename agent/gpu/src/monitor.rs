//! The one thread that calls the driver.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::samples::Samples;
use crate::{GpuSource, Readings};

/// NVML's duty cycle covers as little as the last sixth of a second.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
const INTERVAL_WITHOUT_GPUS: Duration = Duration::from_secs(2);

/// Samples a source in the background. Dropping it ends the thread without waiting for it, since a
/// driver call cannot be interrupted.
pub struct Monitor {
    shared: Arc<Shared>,
    _stop_on_drop: mpsc::Sender<()>,
}

#[derive(Default)]
struct Shared {
    /// Never held across a driver call.
    samples: Mutex<Samples>,
    sampled: Condvar,
}

impl Monitor {
    pub fn start(mut source: impl GpuSource) -> std::io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let (stop, stopped) = mpsc::channel();
        let monitor = Self { shared: shared.clone(), _stop_on_drop: stop };
        std::thread::Builder::new().name("gpu-monitor".into()).spawn(move || {
            loop {
                shared.samples.lock().begin_read(Instant::now());
                let readings = source.read();
                let idle = readings.gpus.is_empty();
                shared.samples.lock().finish_read(readings);
                shared.sampled.notify_all();
                let pause = if idle { INTERVAL_WITHOUT_GPUS } else { SAMPLE_INTERVAL };
                if stopped.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        })?;
        Ok(monitor)
    }

    /// Blocks until the source has answered once, or `limit` has passed. Until then
    /// [`take`](Self::take) shows no GPUs.
    pub fn wait_for_first(&self, limit: Duration) {
        let mut samples = self.shared.samples.lock();
        self.shared.sampled.wait_while_for(&mut samples, |samples| samples.is_empty(), limit);
    }

    /// The latest readings, with each duty cycle averaged since the last call. Never waits for the
    /// driver.
    pub fn take(&self) -> Readings {
        self.shared.samples.lock().take(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::{Driver, Machine, SimulatedGpus};

    const PATIENCE: Duration = Duration::from_secs(30);

    #[test]
    fn callers_never_wait_for_a_hung_source() {
        let gpus = SimulatedGpus::from(Machine::of("t4", 2).with_driver(Driver::Hung));
        let monitor = Monitor::start(gpus.clone()).unwrap();
        monitor.wait_for_first(Duration::from_millis(10));
        assert_eq!(monitor.take().gpus, []);
        gpus.set(Machine::of("t4", 2));
        monitor.wait_for_first(PATIENCE);
        assert_eq!(monitor.take().gpus.len(), 2);
    }

    #[test]
    fn dropping_the_monitor_ends_its_thread() {
        struct Witness {
            _alive: mpsc::Sender<()>,
        }
        impl GpuSource for Witness {
            fn read(&mut self) -> Readings {
                Readings::default()
            }
        }
        let (alive, watcher) = mpsc::channel();
        drop(Monitor::start(Witness { _alive: alive }).unwrap());
        assert_eq!(watcher.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
    }
}
