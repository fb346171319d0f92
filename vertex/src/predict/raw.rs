//! `rawPredict`, `streamRawPredict` and `invoke`: any bytes in, any bytes out.

use berth_model::access::Grant;
use berth_proxy::body::Body;
use berth_proxy::inference::{Inference, Path};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode, Uri};
use prost::Message;

use super::PAYLOAD_BYTES;
use super::relay::{self, Framing};
use super::target::Target;
use crate::error::{Error, Result};
use crate::pb;
use crate::transport::arrival::{Arrival, Transport};
use crate::transport::fields::{self, malformed};
use crate::transport::methods::Method;
use crate::transport::upload::too_large;
use crate::transport::{grpc, rest};

/// Room for base64, and for the rest of the message.
const WRAPPED_BYTES: usize = PAYLOAD_BYTES / 2 * 3;

/// `ENDPOINT[/deployedModels/ID]/invoke/PATH`.
#[derive(Debug, PartialEq, Eq)]
pub struct Invoked<'a> {
    pub endpoint: &'a str,
    pub deployed_model: Option<&'a str>,
    pub path: Path<'a>,
}

impl<'a> Invoked<'a> {
    pub fn parse(uri: &'a Uri) -> Option<Self> {
        let (whole, (_, name)) = (uri.path_and_query()?.as_str(), rest::version(uri.path())?);
        let after_endpoint = rest::strip_pattern(name, "projects/*/locations/*/endpoints/*")?;
        let (deployed_model, after) = match after_endpoint.strip_prefix("/deployedModels/") {
            Some(named) => named.split_once('/').map(|(id, after)| (Some(id), after))?,
            None => (None, after_endpoint.strip_prefix('/')?),
        };
        let own = after.strip_prefix("invoke").filter(|it| it.is_empty() || it.starts_with('/'))?;
        let (prefix, rest) = whole.split_at(uri.path().len() - own.len());
        let endpoint = &name[..name.len() - after_endpoint.len()];
        Some(Self { endpoint, deployed_model, path: Path { prefix: Some(prefix), rest } })
    }
}

pub async fn invoke(
    inference: &dyn Inference,
    arrival: Arrival<'_>,
    invoked: Invoked<'_>,
) -> Result<Response<Body>> {
    let grant = inference.grant(&arrival.head.headers)?;
    let choose = || Target::choose(inference, &grant, invoked.endpoint, invoked.deployed_model);
    pass(arrival, choose, Some(invoked.path)).await
}

pub async fn raw(
    inference: &dyn Inference,
    method: &Method,
    arrival: Arrival<'_>,
    is_streamed: bool,
) -> Result<Response<Body>> {
    let grant = inference.grant(&arrival.head.headers)?;
    match &arrival.transport {
        Transport::Rest(name, query) if !query.is_from_generated_client => {
            query.refuse_fields()?;
            let name = name.clone();
            pass(arrival, || Target::choose(inference, &grant, &name, None), None).await
        }
        _ => wrapped(inference, &grant, method, arrival, is_streamed).await,
    }
}

/// The model's status, headers and body go back as they come. The target is chosen once the body
/// is here, so that a slow upload does not use an old route.
async fn pass(
    mut arrival: Arrival<'_>,
    choose: impl FnOnce() -> Result<Target>,
    path: Option<Path<'_>>,
) -> Result<Response<Body>> {
    let body = arrival.payload(PAYLOAD_BYTES).await?;
    let target = choose()?;
    let mut answer =
        target.send(path.unwrap_or(target.predict_route()), arrival.head, body).await?;
    target.sign(answer.headers_mut());
    Ok(answer.map(|body| relay::relay(body, Framing::Bare, target.deadline)))
}

/// Generated clients put the bytes in an `HttpBody`, both ways.
async fn wrapped(
    inference: &dyn Inference,
    grant: &Grant,
    method: &Method,
    mut arrival: Arrival<'_>,
    is_streamed: bool,
) -> Result<Response<Body>> {
    let payload = arrival.payload(WRAPPED_BYTES).await.map_err(|error| {
        if error == too_large(WRAPPED_BYTES) { too_large(PAYLOAD_BYTES) } else { error }
    })?;
    // A stream's request has the same fields.
    let request: pb::RawPredictRequest = match &arrival.transport {
        Transport::Rest(name, query) => {
            fields::typed(&rest::request(method, name.clone(), query, &payload)?)?
        }
        Transport::Grpc => {
            fields::check(&(method.input)(), &payload, PAYLOAD_BYTES)?;
            Message::decode(payload.clone()).map_err(malformed)?
        }
    };
    drop(payload);
    let pb::HttpBody { content_type, data } = request.http_body.unwrap_or_default();
    if data.len() > PAYLOAD_BYTES {
        return Err(too_large(PAYLOAD_BYTES));
    }
    let content_type = HeaderValue::try_from(content_type)
        .map_err(|_| Error::invalid("httpBody.contentType", "must be one line of text"))?;
    let target = Target::choose(inference, grant, &request.endpoint, None)?;
    let answer = target.ask(arrival.head, Some(content_type).filter(|it| !it.is_empty()), data);
    let (head, body) = answer.await?.into_parts();
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let content_type = content_type.unwrap_or_default().to_owned();
    let mut response = match (&arrival.transport, is_streamed) {
        (Transport::Grpc, true) => {
            grpc::response(relay::relay(body, Framing::Grpc(content_type), target.deadline))
        }
        (Transport::Grpc, false) => {
            grpc::reply(&pb::HttpBody { content_type, data: target.gather(body).await? })
        }
        (Transport::Rest(..), true) => rest::answer(StatusCode::OK, "")
            .map(|_| relay::relay(body, Framing::JsonList(content_type), target.deadline)),
        (Transport::Rest(..), false) => {
            rest::answer(StatusCode::OK, relay::as_json(&content_type, &target.gather(body).await?))
        }
    };
    target.sign(response.headers_mut());
    Ok(response)
}
