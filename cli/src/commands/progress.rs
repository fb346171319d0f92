//! Which reports of a long download are worth a line.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use berth_model::api::DeploymentStatus;

const ON_A_TERMINAL: Duration = Duration::from_secs(3);
const IN_A_LOG: Duration = Duration::from_secs(30);

pub struct Progress {
    pause: Duration,
    last: Option<(Instant, String)>,
    /// The first words of the reports so far, such as `pulling`.
    activities: Vec<String>,
}

impl Progress {
    pub fn for_stderr() -> Self {
        Self::every(if std::io::stderr().is_terminal() { ON_A_TERMINAL } else { IN_A_LOG })
    }

    fn every(pause: Duration) -> Self {
        Self { pause, last: None, activities: Vec::new() }
    }

    /// One line stands for all of the replicas.
    pub fn line(&mut self, deployment: &DeploymentStatus) -> Option<String> {
        let mut preparing =
            deployment.replicas.iter().filter_map(|it| Some((&it.id, it.progress.as_ref()?)));
        let (id, text) = preparing.next()?;
        let others = match preparing.count() {
            0 => String::new(),
            count => format!(" ({count} more preparing)"),
        };
        self.is_news(text, Instant::now()).then(|| format!("{id}: {text}{others}"))
    }

    pub fn is_news(&mut self, text: &str, now: Instant) -> bool {
        let activity: String = text.chars().take_while(|c| c.is_alphabetic()).collect();
        if !self.activities.contains(&activity) {
            self.activities.push(activity);
        } else if self
            .last
            .as_ref()
            .is_some_and(|(at, last)| now < *at + self.pause || last == text)
        {
            return false;
        }
        self.last = Some((now, text.into()));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_gets_each_new_activity_at_once_and_its_figures_seldom() {
        let (mut progress, start) = (Progress::every(IN_A_LOG), Instant::now());
        let shown = (0..100).filter(|second| {
            let activity = if *second < 70 { "pulling" } else { "fetching" };
            let text = format!("{activity} m: {second}Gi of 100Gi");
            progress.is_news(&text, start + Duration::from_secs(*second))
        });
        assert_eq!(shown.collect::<Vec<_>>(), [0, 30, 60, 70]);
    }
}
