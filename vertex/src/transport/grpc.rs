//! gRPC: method paths, message frames and statuses.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use berth_proxy::body::{self, Body};
use berth_proxy::inference::set_retry_after;
use bytes::{BufMut, Bytes};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use http_body_util::{BodyExt, Full};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::Message;

use super::fields::bad;
use super::methods::{METHODS, Method, OPERATIONS, unserved};
use super::upload::decompress;
use crate::error::{Error, Result};
use crate::schema::Version;

/// A flag for compression, and a length.
pub const PREFIX_BYTES: usize = 5;
/// An error's message travels three times, once escaped, and clients take only 8 KiB of headers.
const MESSAGE_BYTES: usize = 1000;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub fn is_used_by(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next());
    matches!(kind, Some("application/grpc" | "application/grpc+proto"))
}

pub fn route(path: &str) -> Result<(Version, &'static Method)> {
    let known = || {
        let (service, name) = path.strip_prefix('/')?.split_once('/')?;
        let (package, service) = service.rsplit_once('.')?;
        let method = METHODS.iter().find(|it| (it.service, it.name) == (service, name))?;
        let version = match service {
            OPERATIONS => (package == "google.longrunning").then_some(Version::V1),
            _ => [Version::V1, Version::V1beta1].into_iter().find(|it| it.package() == package),
        };
        Some((version?, method))
    };
    known().ok_or_else(|| unserved(path))
}

/// The one message of a request.
pub fn unframe(mut body: Bytes, headers: &HeaderMap, limit: usize) -> Result<Bytes> {
    let is_one = |(&[_, length @ ..], rest): (&[u8; PREFIX_BYTES], &[u8])| {
        u32::from_be_bytes(length) as usize == rest.len()
    };
    if !body.split_first_chunk().is_some_and(is_one) {
        return Err(bad("the request must be exactly one gRPC message"));
    }
    let is_compressed = body.split_to(PREFIX_BYTES)[0] != 0;
    decompress(body, headers.get("grpc-encoding").filter(|_| is_compressed), limit)
}

pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(PREFIX_BYTES + length);
    frame.put_u8(0);
    frame.put_u32(length as u32);
    message.encode(&mut frame).expect("a vector has room");
    frame.into()
}

pub fn reply(message: &impl Message) -> Response<Body> {
    let end = std::future::ready(Some(Ok(trailers(None))));
    response(body::boxed(Full::new(frame(message)).with_trailers(end)))
}

/// Its body must end with [`trailers`].
pub fn response(body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-accept-encoding", HeaderValue::from_static("gzip,deflate"));
    response
}

pub fn error(error: &Error) -> Response<Body> {
    let mut response = response(Body::default());
    response.headers_mut().extend(trailers(Some(error)));
    response
}

pub fn trailers(error: Option<&Error>) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", error.map_or(0, |error| error.code as i32).into());
    if let Some(error) = error {
        let (status, plain) = (error.shortened(MESSAGE_BYTES).status(), |text: String| {
            text.try_into().expect("it is ASCII")
        });
        let message = utf8_percent_encode(status.message.trim(), ESCAPED);
        trailers.insert("grpc-message", plain(message.to_string()));
        if !status.details.is_empty() {
            let details = BASE64_STANDARD_NO_PAD.encode(status.encode_to_vec());
            trailers.insert("grpc-status-details-bin", plain(details));
        }
        set_retry_after(&mut trailers, error.retry_after);
    }
    trailers
}
