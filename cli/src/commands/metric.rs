//! `berth metric`.

use anyhow::Result;
use berth_model::ids::Name;
use berth_model::spec::CustomMetric;
use berth_model::units::Amount;
use clap::Subcommand;
use http::Method;

use crate::client::Client;

#[derive(Subcommand)]
pub enum Metric {
    /// Give the latest value of a metric that has `push: true`.
    Push {
        /// The deployment.
        name: Name,
        /// A key under scaling.utilization.metrics in its spec.
        metric: Name,
        /// For the whole deployment, such as the length of its queue.
        #[arg(allow_negative_numbers = true, value_parser = amount)]
        value: Amount,
    },
}

fn amount(text: &str) -> Result<Amount, String> {
    CustomMetric::value(text.trim().parse().map_err(|_| "write a number, like 42 or 0.75")?)
}

impl Metric {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        let Self::Push { name, metric, value } = self;
        let path = format!("deployments/{name}/metrics/{metric}");
        client.send(Method::PUT, &path, &value.as_f64()).await
    }
}
