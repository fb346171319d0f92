//! A refusal, in Google's terms.

use std::fmt::Display;
use std::time::Duration;

use berth_model::command::Rejection;
use berth_model::control::Denial;
use berth_proxy::inference::Refusal;
use berth_wire::token;
use http::StatusCode;

use crate::pb;

/// A message may quote its request, or a model's answer.
const MESSAGE_BYTES: usize = 8 << 10;
const FIELD_BYTES: usize = 200;

/// gRPC's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Cancelled = 1,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    Unauthenticated = 16,
}

impl Code {
    /// For a failure that a model or the gateway told in HTTP.
    pub fn of_http(status: StatusCode) -> Self {
        match status.as_u16() {
            400 | 413 | 415 | 422 => Self::InvalidArgument,
            // A model's 401 is not about the caller's token, which clients would try to refresh.
            401 | 403 => Self::PermissionDenied,
            404 => Self::NotFound,
            408 | 504 => Self::DeadlineExceeded,
            429 => Self::ResourceExhausted,
            501 => Self::Unimplemented,
            502 | 503 => Self::Unavailable,
            500.. => Self::Internal,
            _ => Self::FailedPrecondition,
        }
    }

    /// The HTTP status and the name that REST gives it.
    pub fn in_rest(self) -> (StatusCode, &'static str) {
        let (status, name) = match self {
            Self::Cancelled => (499, "CANCELLED"),
            Self::InvalidArgument => (400, "INVALID_ARGUMENT"),
            Self::DeadlineExceeded => (504, "DEADLINE_EXCEEDED"),
            Self::NotFound => (404, "NOT_FOUND"),
            Self::AlreadyExists => (409, "ALREADY_EXISTS"),
            Self::PermissionDenied => (403, "PERMISSION_DENIED"),
            Self::ResourceExhausted => (429, "RESOURCE_EXHAUSTED"),
            Self::FailedPrecondition => (400, "FAILED_PRECONDITION"),
            Self::Aborted => (409, "ABORTED"),
            Self::Unimplemented => (501, "UNIMPLEMENTED"),
            Self::Internal => (500, "INTERNAL"),
            Self::Unavailable => (503, "UNAVAILABLE"),
            Self::Unauthenticated => (401, "UNAUTHENTICATED"),
        };
        (StatusCode::from_u16(status).expect("it has three digits"), name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", field.as_ref().map_or(String::new(), |field| format!("{field}: ")))]
pub struct Error {
    pub code: Code,
    /// Its path in the request, such as `deployedModel.dedicatedResources.minReplicaCount`.
    pub field: Option<String>,
    pub message: String,
    pub retry_after: Option<Duration>,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, field: None, message: clip(message, MESSAGE_BYTES), retry_after: None }
    }

    pub fn invalid(field: impl Display, message: impl Display) -> Self {
        Self { field: Some(clip(field, FIELD_BYTES)), ..Self::new(Code::InvalidArgument, message) }
    }

    /// Puts `parent` in front of the field's path.
    pub fn under(self, parent: &str) -> Self {
        Self { field: self.field.map(|field| format!("{parent}.{field}")), ..self }
    }

    /// Like [`Self::under`], for an error that may be about `field` itself.
    pub(crate) fn at(self, field: &str) -> Self {
        let field = clip(field, FIELD_BYTES);
        if self.field.is_some() { self.under(&field) } else { Self { field: Some(field), ..self } }
    }

    pub(crate) fn shortened(&self, message_bytes: usize) -> Self {
        let field = self.field.as_ref().map(|field| clip(field, FIELD_BYTES));
        Self { field, message: clip(&self.message, message_bytes), ..*self }
    }

    pub fn status(&self) -> pb::Status {
        let details = self.field.iter().map(|field| {
            let violation = pb::bad_request::FieldViolation {
                field: field.clone(),
                description: self.message.clone(),
            };
            let details = pb::BadRequest { field_violations: vec![violation] };
            pb::Any::from_msg(&details).expect("a vector has room")
        });
        pb::Status { code: self.code as i32, message: self.to_string(), details: details.collect() }
    }
}

/// Short, and safe on a terminal.
fn clip(text: impl Display, most: usize) -> String {
    let text = text.to_string();
    let kept = &text[..text.floor_char_boundary(most)];
    let mark = if kept.len() < text.len() { "..." } else { "" };
    kept.replace(|c: char| c.is_control() && c != '\n', " ") + mark
}

impl From<Refusal> for Error {
    fn from(Refusal { status, message, retry_after }: Refusal) -> Self {
        let is_about_token = status == StatusCode::UNAUTHORIZED;
        let code = if is_about_token { Code::Unauthenticated } else { Code::of_http(status) };
        Self { retry_after, ..Self::new(code, message) }
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        let code = match denial {
            Denial::UnknownToken => return Self::new(Code::Unauthenticated, token::NEEDED),
            Denial::Rejected(rejection) => return rejection.into(),
            Denial::Forbidden(_) => Code::PermissionDenied,
            Denial::Unfit(_) => Code::FailedPrecondition,
            Denial::Unavailable(_) => Code::Unavailable,
            // Clients try an unavailable call again, which could make the change twice.
            Denial::Unconfirmed(_) => Code::DeadlineExceeded,
        };
        Self::new(code, denial)
    }
}

impl From<Rejection> for Error {
    fn from(rejection: Rejection) -> Self {
        let code = match rejection {
            Rejection::BadSplit(why) => return Self::invalid("trafficSplit", why),
            Rejection::Invalid(..) => Code::InvalidArgument,
            Rejection::Missing(..) | Rejection::NoSuchDeployment(_) => Code::NotFound,
            Rejection::Exists(..) => Code::AlreadyExists,
            Rejection::TooMany(..) | Rejection::NoRoom(_) | Rejection::OverQuota(_) => {
                Code::ResourceExhausted
            }
            Rejection::Outdated => Code::Aborted,
            _ => Code::FailedPrecondition,
        };
        Self::new(code, rejection)
    }
}
