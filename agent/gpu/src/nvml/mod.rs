//! The real driver: when to open NVML, and how often to ask it what.

pub(crate) mod convert;
mod query;
mod raw;

use std::time::{Duration, Instant};

use nvml_wrapper::error::NvmlError;

use crate::roster::{Outage, Roster, Survey};
use crate::{GpuSource, Readings};

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// With no driver loaded, each attempt to open NVML may run `nvidia-modprobe`.
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Reads GPUs through `libnvidia-ml.so.1`, which the first read opens.
pub struct Nvml {
    session: Option<nvml_wrapper::Nvml>,
    roster: Roster,
    next_survey: Instant,
    retry_after: Duration,
    /// What went wrong in the last survey, kept so that each problem is logged once.
    problems: Vec<String>,
}

impl Nvml {
    pub fn new() -> Self {
        Self {
            session: None,
            roster: Roster::default(),
            next_survey: Instant::now(),
            retry_after: SURVEY_INTERVAL,
            problems: Vec::new(),
        }
    }

    fn survey(&mut self) {
        let mut problems = Vec::new();
        let survey = self.ask(&mut problems).map_err(|error| {
            tracing::debug!(%error, "NVML is unavailable");
            outage(error)
        });
        self.roster.update(survey);
        for problem in problems.iter().filter(|problem| !self.problems.contains(problem)) {
            tracing::warn!("{problem}");
        }
        self.problems = problems;

        if self.session.is_some() {
            self.retry_after = SURVEY_INTERVAL;
        }
        self.next_survey = Instant::now() + self.retry_after;
        self.retry_after = (self.retry_after * 2).min(LONGEST_RETRY);
    }

    fn ask(&mut self, problems: &mut Vec<String>) -> Result<Survey, NvmlError> {
        let session = self.session.take().map_or_else(nvml_wrapper::Nvml::init, Ok)?;
        let survey = query::survey(&session, problems)?;
        // Reopening finds a new driver or library, but can fail where an open session still
        // works. So a session is kept for as long as any card answers.
        self.session = (!survey.gpus.is_empty()).then_some(session);
        Ok(survey)
    }
}

impl Default for Nvml {
    fn default() -> Self {
        Self::new()
    }
}

impl GpuSource for Nvml {
    fn read(&mut self) -> Readings {
        if Instant::now() >= self.next_survey {
            self.survey();
        }
        let mut readings = self.roster.readings();
        if let Some(session) = &self.session {
            query::sample_duty(session, &mut readings);
        }
        readings
    }
}

fn outage(error: NvmlError) -> Outage {
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded => {
            Outage::NoDriver
        }
        NvmlError::LibRmVersionMismatch => Outage::VersionMismatch,
        other => Outage::Other(other.to_string()),
    }
}
