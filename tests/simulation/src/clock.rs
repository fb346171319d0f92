//! One machine's idea of the time.

use berth_model::units::Timestamp;

/// Of true time, which starts at zero.
pub type Millis = u64;

pub const START: Timestamp = Timestamp(1_800_000_000_000);

/// As `steady_now`: the wall clock when the service started, advanced by a monotonic clock.
pub struct Clock {
    thousandths_of_true_rate: u64,
    wall_origin: u64,
    steady_origin: u64,
}

impl Clock {
    pub fn random(random: &mut fastrand::Rng) -> Self {
        let origin = START.0 + random.u64(..2000);
        let thousandths_of_true_rate = random.u64(950..=1050);
        Self { thousandths_of_true_rate, wall_origin: origin, steady_origin: origin }
    }

    pub fn read(&self, now: Millis) -> Timestamp {
        Timestamp(self.steady_origin + now * self.thousandths_of_true_rate / 1000)
    }

    /// The true time in which this clock advances by `span`.
    pub fn true_span(&self, span: std::time::Duration) -> Millis {
        (span.as_millis() as u64 * 1000).div_ceil(self.thousandths_of_true_rate)
    }

    /// A running service sees a jump forwards, as after a suspend, but never one backwards.
    pub fn jump(&mut self, millis: i64) {
        self.wall_origin = self.wall_origin.saturating_add_signed(millis);
        self.steady_origin = self.steady_origin.saturating_add_signed(millis.max(0));
    }

    pub fn restart(&mut self) {
        self.steady_origin = self.wall_origin;
    }
}
