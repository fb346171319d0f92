//! REST: which method a path names, its request, and the JSON of replies and errors.

use berth_proxy::body::{self, Body};
use berth_proxy::inference::set_retry_after;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};
use percent_encoding::percent_decode_str;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions, Value};
use serde_json::value::to_raw_value;

use super::entries::Entries;
use super::fields::{self, bad};
use super::json;
use super::methods::{METHODS, Method, OPERATIONS, unserved};
use crate::error::{Code, Error, Result};
use crate::schema::{self, Version};

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// The SDK polls operations here, whichever version started them.
const POLLING: &str = "/ui/";
const MOST_PARAMETERS: usize = 100;

/// The version that a path starts with, and the rest of it.
pub fn version(path: &str) -> Option<(Version, &str)> {
    let after = |start: &str, version| Some((version, path.strip_prefix(start)?));
    let polled = || after(POLLING, Version::V1).filter(|(_, rest)| rest.starts_with("projects/"));
    after("/v1/", Version::V1).or_else(|| after("/v1beta1/", Version::V1beta1)).or_else(polled)
}

/// With the resource name that the path holds.
pub fn route(verb: &str, path: &str) -> Result<(&'static Method, String)> {
    let name = percent_decode_str(version(path).map_or(path, |(_, rest)| rest)).decode_utf8_lossy();
    let Some(rest) = strip_pattern(&name, "projects/*/locations/*") else {
        let message = format!(
            "there is nothing at {path}; paths start with /v1/projects/PROJECT/locations/LOCATION/"
        );
        return Err(Error::new(Code::NotFound, message));
    };
    let mut other_verbs = Vec::new();
    for method in METHODS.iter().filter(|it| it.service == OPERATIONS || !path.starts_with(POLLING))
    {
        for pattern in method.paths {
            let (resource, suffix) = pattern.split_once('|').unwrap_or((pattern, ""));
            if strip_pattern(rest, resource) != Some(suffix) {
                continue;
            }
            if method.verbs.contains(&verb) {
                return Ok((method, name[..name.len() - suffix.len()].into()));
            }
            other_verbs.extend(method.verbs.iter().copied());
        }
    }
    Err(match other_verbs.join(" or ").as_str() {
        "" => unserved(&format!("{verb} {path}")),
        others => Error::new(Code::NotFound, format!("{path} takes {others}, not {verb}")),
    })
}

/// A `*` stands for an id, which ends at a slash or at the colon of a custom verb.
pub fn strip_pattern<'a>(text: &'a str, pattern: &str) -> Option<&'a str> {
    let mut literals = pattern.split('*');
    let first = text.strip_prefix(literals.next()?)?;
    literals.try_fold(first, |rest, literal| {
        let (id, rest) = rest.split_at(rest.find(['/', ':']).unwrap_or(rest.len()));
        rest.strip_prefix(literal).filter(|_| !id.is_empty())
    })
}

#[derive(Default)]
pub struct Query {
    fields: Vec<(String, String)>,
    /// Only Google's generated clients send `$alt`.
    pub is_from_generated_client: bool,
    enums_as_numbers: bool,
    compact: bool,
}

impl Query {
    pub fn parse(text: Option<&str>) -> Result<Self> {
        let mut query = Self::default();
        let pairs = form_urlencoded::parse(text.unwrap_or_default().as_bytes());
        if pairs.count() > MOST_PARAMETERS {
            return Err(bad(format!("a query can have at most {MOST_PARAMETERS} parameters")));
        }
        for (key, value) in pairs {
            query.is_from_generated_client |= key == "$alt";
            match (key.strip_prefix('$').unwrap_or(&key), &*value) {
                ("alt", "json") => {}
                ("alt", "json;enum-encoding=int") => query.enums_as_numbers = true,
                ("alt", _) => return Err(Error::invalid(key, "must be json")),
                ("prettyPrint", _) => query.compact = value.eq_ignore_ascii_case("false"),
                _ => query.add(&key, &value),
            }
        }
        Ok(query)
    }

    /// A mask may come a path at a time.
    fn add(&mut self, key: &str, value: &str) {
        let key = key.strip_suffix(".paths").unwrap_or(key);
        let is_mask = key.ends_with("Mask") || key.ends_with("_mask");
        match self.fields.iter_mut().find(|(earlier, _)| is_mask && earlier == key) {
            Some((_, paths)) => paths.extend([",", value]),
            None => self.fields.push((key.into(), value.into())),
        }
    }

    pub fn refuse_fields(&self) -> Result<()> {
        let refuse =
            |(key, _): &(String, _)| Err(Error::invalid(key, "this method has no such parameter"));
        self.fields.first().map_or(Ok(()), refuse)
    }

    pub fn reply(&self, message: &DynamicMessage) -> Result<Response<Body>> {
        let (mut text, options) = (Vec::new(), SerializeOptions::new());
        let options = options.use_enum_numbers(self.enums_as_numbers);
        let written = if self.compact {
            message.serialize_with_options(&mut serde_json::Serializer::new(&mut text), &options)
        } else {
            message.serialize_with_options(&mut serde_json::Serializer::pretty(&mut text), &options)
        };
        written.map_err(|error| {
            Error::new(Code::Internal, format!("the reply has no JSON form: {error}"))
        })?;
        text.push(b'\n');
        Ok(answer(StatusCode::OK, text))
    }
}

/// From the body, the query and the resource name, which outranks a name in the body.
pub fn request(
    method: &Method,
    name: String,
    query: &Query,
    body: &[u8],
) -> Result<DynamicMessage> {
    let input = (method.input)();
    let quote =
        |(key, value): &(String, String)| Ok((key.clone(), to_raw_value(value).map_err(bad)?));
    let parameters = query.fields.iter().map(quote).collect::<Result<Vec<_>>>()?;
    let (mut outer, mut inner) = (Entries::of_body(body)?, None);
    if let Some(field) = method.body.and_then(|name| input.get_field_by_name(name)) {
        // People put the mask beside the fields that it names.
        let is_own = |key: &str| !json::find(&input, key).is_some_and(|it| fields::is_mask(&it));
        let own = Entries(outer.0.extract_if(.., |(key, _)| is_own(key)).collect());
        let message = json::message(&message_in(&field), own);
        inner = Some((message.map_err(|error| error.at(field.json_name()))?, field));
    }
    outer.0.extend(parameters.iter().map(|(key, value)| (key.clone(), &**value)));
    let mut request = json::message(&input, outer)?;
    if let Some((message, field)) = inner {
        request.set_field(&field, Value::Message(message));
    }
    set_name(&mut request, method.subject, name);
    fields::read(input, &request.encode_to_vec())
}

fn message_in(field: &prost_reflect::FieldDescriptor) -> MessageDescriptor {
    field.kind().as_message().expect("a body is a message").clone()
}

fn set_name(message: &mut DynamicMessage, path: &str, name: String) {
    let Some((outer, path)) = path.split_once('.') else {
        return message.set_field_by_name(path, Value::String(name));
    };
    let inner = message.get_field_by_name_mut(outer).and_then(Value::as_message_mut);
    set_name(inner.expect("a subject is in a message"), path, name);
}

pub fn answer(status: StatusCode, json: impl Into<Bytes>) -> Response<Body> {
    let mut response = body::answer(status, json);
    response.headers_mut().insert(CONTENT_TYPE, JSON);
    response
}

pub fn error_json(error: &Error) -> String {
    let (status, name) = error.code.in_rest();
    let mut json = schema::to_json(&error.status()).expect("its details are in the schema");
    (json["code"], json["status"]) = (status.as_u16().into(), name.into());
    format!("{:#}\n", serde_json::json!({ "error": json }))
}

pub fn error(error: &Error) -> Response<Body> {
    let mut response = answer(error.code.in_rest().0, error_json(error));
    set_retry_after(response.headers_mut(), error.retry_after);
    if error.code == Code::Unauthenticated {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
