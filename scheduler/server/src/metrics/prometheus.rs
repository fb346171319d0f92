//! Instant queries, in Prometheus's HTTP API.

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_model::spec::CustomMetric;
use berth_model::units::Amount;
use reqwest::header::HeaderValue;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
struct Envelope {
    #[serde(flatten)]
    answer: Answer,
    /// Some of the data could not be read.
    #[serde(default)]
    warnings: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(tag = "status", content = "data", rename_all = "lowercase")]
enum Answer {
    Success(Data),
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Scalar(Sample),
    Vector(Vec<Series>),
    Matrix(IgnoredAny),
    String(IgnoredAny),
}

#[derive(Deserialize)]
struct Series {
    /// A native histogram has none.
    value: Option<Sample>,
}

/// The time is that of the query, not of the data.
type Sample = (IgnoredAny, String);

pub fn total(answer: &[u8]) -> Result<Amount, String> {
    const FOREIGN: &str = "the answer is not a result from Prometheus's API; check url";
    const NOT_NUMBERS: &str = "the query must give numbers for one instant, like sum(jobs_waiting)";
    let Envelope { answer: Answer::Success(data), warnings } =
        serde_json::from_slice(answer).map_err(|_| FOREIGN)?;
    if !warnings.is_empty() {
        return Err(
            "Prometheus warns that its answer may be partial; run the query there to see why"
                .into(),
        );
    }
    let samples = match data {
        Data::Scalar(sample) => Some(vec![sample]),
        Data::Vector(series) => series.into_iter().map(|it| it.value).collect(),
        Data::Matrix(_) | Data::String(_) => None,
    };
    let samples = samples.ok_or(NOT_NUMBERS)?;
    if samples.is_empty() {
        return Err(
            "the query matches no series; if that means 0, end it with `or vector(0)`".into()
        );
    }
    let mut total = 0.0;
    for (_, text) in samples {
        let number = text.parse().map_err(|_| FOREIGN)?;
        CustomMetric::value(number)?;
        total += number;
    }
    CustomMetric::value(total)
}

/// A bearer token has no colon.
pub fn login(secret: &str) -> Result<HeaderValue, String> {
    let value = match secret.contains(':') && !secret.starts_with("Bearer ") {
        _ if secret.contains(char::is_control) => None,
        true => format!("Basic {}", BASE64_STANDARD.encode(secret)).try_into().ok(),
        false => berth_web::bearer(secret),
    };
    value.ok_or("its secret must hold a bearer token or USER:PASSWORD, and nothing else".into())
}
