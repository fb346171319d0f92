//! Passes an answer on piece by piece, until its deadline.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_proxy::body::{self, Body, BoxError};
use bytes::Bytes;
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::{Sleep, sleep_until};

use super::target::{Deadline, broke_off};
use crate::error::Error;
use crate::pb;
use crate::transport::grpc;

/// The last two wrap each piece in an `HttpBody` of this content type.
pub enum Framing {
    Bare,
    Grpc(String),
    JsonList(String),
}

pub fn relay(answer: Body, framing: Framing, deadline: Deadline) -> Body {
    let alarm = Box::pin(sleep_until(deadline.at));
    body::boxed(Relay { answer: Some(answer), framing, has_begun: false, deadline, alarm })
}

pub fn as_json(content_type: &str, data: &[u8]) -> String {
    let mut json = format!(r#"{{"contentType":{},"data":""#, serde_json::Value::from(content_type));
    BASE64_STANDARD.encode_string(data, &mut json);
    json + "\"}"
}

struct Relay {
    /// `None` once it has ended.
    answer: Option<Body>,
    framing: Framing,
    has_begun: bool,
    deadline: Deadline,
    alarm: Pin<Box<Sleep>>,
}

type Next = Option<Result<Frame<Bytes>, BoxError>>;

impl Relay {
    fn wrap(&mut self, data: Bytes) -> Bytes {
        let lead = if std::mem::replace(&mut self.has_begun, true) { ',' } else { '[' };
        match &self.framing {
            Framing::Bare => data,
            Framing::Grpc(kind) => grpc::frame(&pb::HttpBody { content_type: kind.clone(), data }),
            Framing::JsonList(kind) => format!("{lead}{}", as_json(kind, &data)).into(),
        }
    }

    /// Only gRPC can say why a stream failed. The others are cut, so that they never look whole.
    fn end(&mut self, error: Option<Error>) -> Next {
        self.answer = None;
        match (&self.framing, error) {
            (Framing::Grpc(_), error) => Some(Ok(Frame::trailers(grpc::trailers(error.as_ref())))),
            (_, Some(error)) => Some(Err(error.into())),
            (Framing::JsonList(_), None) => {
                Some(Ok(Frame::data(if self.has_begun { "]" } else { "[]" }.into())))
            }
            (Framing::Bare, None) => None,
        }
    }

    fn bare(&self) -> Option<&Body> {
        self.answer.as_ref().filter(|_| matches!(self.framing, Framing::Bare))
    }
}

impl HttpBody for Relay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Next> {
        let this = self.get_mut();
        while let Some(answer) = &mut this.answer {
            if this.alarm.as_mut().poll(context).is_ready() {
                return Poll::Ready(this.end(Some(this.deadline.missed())));
            }
            return Poll::Ready(match ready!(Pin::new(answer).poll_frame(context)) {
                None => this.end(None),
                Some(Err(error)) => this.end(Some(broke_off(&*error))),
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) if !data.is_empty() => Some(Ok(Frame::data(this.wrap(data)))),
                    Err(trailers) if this.bare().is_some() => Some(Ok(trailers)),
                    _ => continue,
                },
            });
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.answer.is_none() || self.bare().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.bare().map(Body::size_hint).unwrap_or_default()
    }
}
