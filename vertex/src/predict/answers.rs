//! Makes a model's answer to `predict` into the reply. On REST the predictions keep their text.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::values;
use crate::pb;
use crate::transport::entries::without_bom;

/// Like Vertex AI, berth takes nothing else from a model's answer.
#[derive(Serialize, Deserialize)]
struct Answer<T> {
    predictions: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<T>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Maker<'a> {
    pub deployed_model_id: &'a str,
    pub model: String,
    pub model_display_name: &'a str,
    pub model_version_id: String,
}

/// Clients read only a list, so any other value becomes a list of one.
pub fn to_rest(answer: &[u8], by: Maker) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Reply<'a> {
        #[serde(flatten)]
        answer: Answer<&'a RawValue>,
        #[serde(flatten)]
        by: Maker<'a>,
    }
    let mut reply = Vec::with_capacity(answer.len() + 256);
    let mut answer: Answer<&RawValue> = read(answer)?;
    let listed;
    if !answer.predictions.get().starts_with('[') {
        listed = serde_json::value::to_raw_value(&[answer.predictions])?;
        answer.predictions = &listed;
    }
    serde_json::to_writer(&mut reply, &Reply { answer, by })?;
    reply.push(b'\n');
    Ok(reply)
}

pub fn to_grpc(answer: &[u8], by: Maker) -> serde_json::Result<pb::PredictResponse> {
    let Answer { predictions, metadata } = read(answer)?;
    Ok(pb::PredictResponse {
        predictions: match predictions {
            serde_json::Value::Array(items) => items.into_iter().map(values::from_json).collect(),
            single => vec![values::from_json(single)],
        },
        metadata: metadata.map(values::from_json),
        deployed_model_id: by.deployed_model_id.into(),
        model: by.model,
        model_display_name: by.model_display_name.into(),
        model_version_id: by.model_version_id,
    })
}

fn read<'a, T: Deserialize<'a>>(answer: &'a [u8]) -> serde_json::Result<Answer<T>> {
    let answer = without_bom(answer);
    // serde would take a list of two predictions for the two fields.
    if !answer.trim_ascii_start().starts_with(b"{") {
        return Err(serde::de::Error::custom("it is not an object"));
    }
    serde_json::from_slice(answer)
}
