//! The real driver, through `libnvidia-ml.so.1`.

pub mod check;
pub(crate) mod convert;
mod directory;
mod mig;
mod query;
mod raw;
mod trace;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_model::hardware::DeviceId;
use berth_model::units::Load;
use nvml_wrapper::error::NvmlError;

use self::directory::Directory;
use self::query::Session;
use self::trace::traced;
use crate::GpuSource;
use crate::survey::{Alarms, Change, Outage, Refusal, Survey};

const FIRST_RETRY: Duration = Duration::from_millis(500);
/// With no driver loaded, each attempt to open NVML may run `nvidia-modprobe`.
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// The first survey opens the library.
#[derive(Default)]
pub struct Nvml {
    session: Option<Session>,
    directory: Directory,
    /// While there is no session: what the last attempt found, and when to try again.
    lull: Option<(Result<Survey, Outage>, Instant)>,
    retry_after: Duration,
}

impl Nvml {
    pub fn new() -> Self {
        Self::default()
    }

    fn ask(&mut self) -> Result<Survey, NvmlError> {
        let open =
            || traced("nvmlInit_v2", nvml_wrapper::Nvml::init).map(Arc::new).map(Session::new);
        let mut session = self.session.take().map_or_else(open, Ok)?;
        let survey = session.survey(&mut self.directory)?;
        // Reopening finds a new driver or library, but can fail where an open session still
        // works. So a session is kept for as long as any card answers, or may.
        self.session = (!survey.cards.is_empty() || !survey.skipped.is_empty()).then_some(session);
        Ok(survey)
    }
}

impl GpuSource for Nvml {
    fn alarms(&mut self) -> Alarms {
        let xids = self.session.as_mut().map(Session::take_xids).unwrap_or_default();
        Alarms { xids, slow: std::mem::take(&mut self.directory.slow) }
    }

    fn avoid(&mut self, cards: BTreeSet<DeviceId>) {
        self.directory.avoided = cards;
    }

    fn survey(&mut self) -> Result<Survey, Outage> {
        if let Some((found, until)) = &self.lull
            && Instant::now() < *until
        {
            return found.clone();
        }
        let found = self.ask().map_err(convert::outage);
        if self.session.is_some() {
            (self.lull, self.retry_after) = (None, Duration::ZERO);
        } else {
            self.retry_after = (self.retry_after * 2).clamp(FIRST_RETRY, LONGEST_RETRY);
            let repeatable = found.clone().map(|survey| Survey { xids: Vec::new(), ..survey });
            self.lull = Some((repeatable, Instant::now() + self.retry_after));
        }
        found
    }

    fn duties(&mut self) -> BTreeMap<DeviceId, Load> {
        self.session.as_ref().map(|it| it.duties(&mut self.directory)).unwrap_or_default()
    }

    fn change(&mut self, card: &DeviceId, change: Change) -> Result<(), Refusal> {
        let session = self.session.as_mut().ok_or(Refusal::Lost)?;
        session.change(&mut self.directory, card, change).map_err(convert::refusal)
    }
}
