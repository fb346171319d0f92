//! The result of one check, and how it is shown.

use std::fmt;

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed(String),
    /// Neither good nor bad, or not checked.
    Noted(String),
    Failed {
        problem: String,
        fix: String,
    },
}

impl Verdict {
    pub fn failed(problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Failed { problem: problem.into(), fix: fix.into() }
    }

    pub fn on(self, subject: &'static str) -> Finding {
        Finding { subject, verdict: self }
    }

    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }
}

pub struct Finding {
    subject: &'static str,
    pub verdict: Verdict,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mark, text) = match &self.verdict {
            Verdict::Passed(text) => ("ok", text.clone()),
            Verdict::Noted(text) => ("note", text.clone()),
            Verdict::Failed { problem, fix } => ("FAIL", format!("{problem}\nfix: {fix}")),
        };
        write!(f, "{mark:6}{:13}{}", self.subject, text.replace('\n', &format!("\n{:19}", "")))
    }
}
