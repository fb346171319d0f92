//! What a model server is told, however it is run.

use berth_model::hardware::Part;
use berth_model::spec::expand_references;

use crate::protocol::Launch;

pub struct Environment<'a> {
    launch: &'a Launch,
    /// The variables that `$(NAME)` can stand for.
    expandable: Vec<(String, String)>,
}

impl<'a> Environment<'a> {
    pub fn of(launch: &'a Launch, port: u16) -> Self {
        let artifacts =
            launch.artifacts.iter().map(|(name, it)| (name.clone(), it.seen_at.clone()));
        Self { launch, expandable: artifacts.chain([("PORT".into(), port.to_string())]).collect() }
    }

    fn expand(&self, text: &str) -> String {
        expand_references(text, |name, is_escaped| {
            let (_, value) = self.expandable.iter().find(|(known, _)| known == name)?;
            Some(if is_escaped { format!("$({name})") } else { value.clone() })
        })
    }

    pub fn words(&self, words: &[String]) -> Vec<String> {
        words.iter().map(|word| self.expand(word)).collect()
    }

    /// A later one overrides an earlier one of the same name.
    pub fn variables(&self, concurrency_limit: Option<u32>) -> Vec<(String, Vec<u8>)> {
        let Launch { template, booking, secrets, .. } = self.launch;
        let share = booking.claims.iter().find_map(|claim| match claim.part {
            Part::Share(share) => Some(("BERTH_GPU_SHARE", share.to_string())),
            _ => None,
        });
        let limit = concurrency_limit.map(|it| ("MAX_CONCURRENT_TASKS", it.to_string()));
        // Without the first, Python holds its output back, and loses it when killed.
        let own = [
            ("PYTHONUNBUFFERED", "1".into()),
            ("AIP_HTTP_PORT", self.expand("$(PORT)")),
            ("AIP_PREDICT_ROUTE", template.model.predict_route().into()),
        ];
        let own = own.into_iter().chain(share).chain(limit).chain(self.launch.marks());
        let stated = template.model.env.iter().map(|(name, it)| (name.clone(), self.expand(it)));
        let text = own
            .map(|(name, value)| (name.into(), value))
            .chain(stated)
            .chain(self.expandable.clone());
        let secrets = secrets.iter().map(|(name, secret)| (name.clone(), secret.0.clone()));
        text.map(|(name, value)| (name, value.into_bytes())).chain(secrets).collect()
    }
}
