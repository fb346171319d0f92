//! `predict`: instances in, predictions out. On REST the instances keep their text.

use berth_proxy::body::Body;
use berth_proxy::inference::Inference;
use bytes::Bytes;
use http::{Response, StatusCode};
use serde::Serialize;
use serde_json::value::RawValue;

use super::answers::{Maker, to_grpc, to_rest};
use super::target::Target;
use super::{PAYLOAD_BYTES, values};
use crate::error::{Code, Error, Result};
use crate::transport::arrival::{Arrival, Transport};
use crate::transport::entries::{Entries, without_bom};
use crate::transport::fields::{self, bad};
use crate::transport::{encoded, grpc, json, rest};
use crate::{pb, schema};

pub async fn predict(
    inference: &dyn Inference,
    mut arrival: Arrival<'_>,
) -> Result<Response<Body>> {
    let grant = inference.grant(&arrival.head.headers)?;
    let payload = arrival.payload(PAYLOAD_BYTES).await?;
    let Arrival { head, mut upload, transport } = arrival;
    let is_grpc = matches!(transport, Transport::Grpc);
    let (endpoint, question) = match transport {
        Transport::Rest(name, query) => {
            (name, query.refuse_fields().and_then(|()| from_rest(payload))?)
        }
        Transport::Grpc => from_grpc(payload)?,
    };
    upload.book(question.len())?;
    let target = Target::choose(inference, &grant, &endpoint, None)?;
    let answer = target.ask(head, Some(rest::JSON), question).await?;
    let answer = target.gather(answer.into_body()).await?;
    let by = Maker {
        deployed_model_id: target.served.id.as_str(),
        model: target.model_name(),
        model_display_name: &target.served.model_display_name,
        model_version_id: target.served.model_version.to_string(),
    };
    let reply = match is_grpc {
        true => to_grpc(&answer, by).map(|reply| grpc::reply(&reply)),
        false => to_rest(&answer, by).map(|reply| rest::answer(StatusCode::OK, reply)),
    };
    let mut response = reply.map_err(|error| {
        let message = format!("the model's answer is not JSON with \"predictions\" ({error}); rawPredict passes any answer on");
        Error::new(Code::FailedPrecondition, message)
    })?;
    target.sign(response.headers_mut());
    Ok(response)
}

/// What a model server is sent.
#[derive(Serialize)]
struct Question<Instances, Parameters> {
    instances: Instances,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<Parameters>,
}

fn no_instances() -> Error {
    Error::invalid(
        "instances",
        "must be a list of at least one instance; rawPredict takes any body",
    )
}

pub(super) fn from_rest(body: Bytes) -> Result<Bytes> {
    let (mut instances, mut parameters, mut has_more) = (None, None, false);
    for (key, value) in Entries::of_body(&body)?.0 {
        let earlier = match key.as_str() {
            "instances" => instances.replace(value),
            "parameters" => parameters.replace(value),
            "endpoint" | "labels" => {
                has_more = true;
                None
            }
            _ => return Err(json::unknown(&schema::descriptor::<pb::PredictRequest>(), &key)),
        };
        if earlier.is_some() {
            return Err(json::given_twice(&key));
        }
    }
    let has_items = |list: &&RawValue| {
        list.get().strip_prefix('[').is_some_and(|rest| rest.trim_start() != "]")
    };
    let instances = instances.filter(has_items).ok_or_else(no_instances)?;
    if has_more {
        return Ok(serde_json::to_vec(&Question { instances, parameters }).map_err(bad)?.into());
    }
    Ok(body.slice_ref(without_bom(&body)))
}

/// With the endpoint's name.
pub(super) fn from_grpc(message: Bytes) -> Result<(String, Bytes)> {
    fields::check(&schema::descriptor::<pb::PredictRequest>(), &message, PAYLOAD_BYTES)?;
    let [endpoint, instances, parameters] = [1, 2, 3];
    if encoded::all(&message, instances).next().is_none() {
        return Err(no_instances());
    }
    let question = Question {
        instances: values::List { message: &message, number: instances, depth: 0 },
        parameters: encoded::last(&message, parameters)?.map(values::AsJson::value),
    };
    let mut json = Vec::with_capacity(message.len());
    serde_json::to_writer(&mut json, &question).map_err(bad)?;
    Ok((encoded::text(&message, endpoint)?.into(), json.into()))
}
