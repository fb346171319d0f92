//! A Pub/Sub subscription's backlog, from Cloud Monitoring's `timeSeries.list`.

use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use berth_model::spec::CustomMetric;
use berth_model::units::{Amount, Timestamp};
use reqwest::header::HeaderValue;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

/// Also the audience of a token, which is therefore of no use with Google's other services.
pub const API: &str = "https://monitoring.googleapis.com/";
const BACKLOG: &str = "pubsub.googleapis.com/subscription/num_undelivered_messages";
/// Points that are this much too old are asked for too, so that `why` can tell how old they are.
const BEYOND_STALE: Duration = Duration::from_secs(600);

pub fn query(
    project: &str,
    subscription: &str,
    stale_before: Timestamp,
    now: Timestamp,
) -> [(&'static str, String); 4] {
    let filter = format!(
        "metric.type=\"{BACKLOG}\" AND resource.type=\"pubsub_subscription\" AND \
         resource.labels.project_id=\"{project}\" AND \
         resource.labels.subscription_id=\"{subscription}\""
    );
    [
        ("filter", filter),
        ("interval.startTime", (stale_before - BEYOND_STALE).to_string()),
        ("interval.endTime", now.to_string()),
        ("view", "FULL".into()),
    ]
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Answer {
    time_series: Vec<Series>,
    execution_errors: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Series {
    #[serde(default)]
    points: Vec<Point>,
}

#[derive(Deserialize)]
struct Point {
    interval: Interval,
    value: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interval {
    end_time: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Value {
    int64_value: String,
}

/// With its time on the wall clock. A subscription has one series, whose newest points come
/// first, so the first page is enough.
pub fn newest(answer: &[u8]) -> Result<(Timestamp, Amount), String> {
    const FOREIGN: &str = "the answer is not a list of time series from Cloud Monitoring";
    let answer: Answer = serde_json::from_slice(answer).map_err(|_| FOREIGN)?;
    if !answer.execution_errors.is_empty() {
        return Err("Cloud Monitoring says that its answer is incomplete".into());
    }
    let points = answer.time_series.iter().flat_map(|series| &series.points).map(|point| {
        let time = humantime::parse_rfc3339(&point.interval.end_time).ok()?;
        let count: i64 = point.value.int64_value.parse().ok()?;
        Some((Timestamp(0) + time.duration_since(UNIX_EPOCH).ok()?, count))
    });
    let (time, count) = (points.collect::<Option<Vec<_>>>().ok_or(FOREIGN)?.into_iter().max())
        .ok_or("Cloud Monitoring has no recent point; check the IDs in project and subscription")?;
    Ok((time, CustomMetric::value(count as f64)?))
}

#[derive(Deserialize)]
struct AccountKey {
    client_email: String,
    private_key_id: String,
    private_key: String,
}

/// A self-signed JWT (AIP-4111), so that no other server is called for a token.
pub fn login(secret: &str, now: Timestamp) -> Result<HeaderValue, String> {
    let token = serde_json::from_str(secret).ok().and_then(|key| sign(&key, now.0 / 1000));
    (token.as_deref().and_then(berth_web::bearer))
        .ok_or("its secret must hold a service account's JSON key".into())
}

fn sign(key: &AccountKey, now: u64) -> Option<String> {
    let pair = RsaKeyPair::from_pkcs8(pem::parse(&key.private_key).ok()?.contents()).ok()?;
    let (account, id) = (&key.client_email, &key.private_key_id);
    let head = json!({"alg": "RS256", "typ": "JWT", "kid": id});
    let claims = json!({"iss": account, "sub": account, "aud": API, "iat": now, "exp": now + 3600});
    let message = [head, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    let mut signature = vec![0; pair.public().modulus_len()];
    pair.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature).ok()?;
    Some(format!("{message}.{}", BASE64.encode(signature)))
}
