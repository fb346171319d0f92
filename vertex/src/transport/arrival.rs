//! A request from either transport.

use berth_proxy::body::Body;
use bytes::Bytes;
use http::Response;
use http::header::CONTENT_ENCODING;
use http::request::Parts;
use prost_reflect::DynamicMessage;

use super::methods::Method;
use super::rest::Query;
use super::upload::{Upload, decompress};
use super::{fields, grpc, rest};
use crate::error::Result;

/// Of any request but a prediction.
const REQUEST_BYTES: usize = 1 << 20;

pub enum Transport {
    /// With the resource name in its path.
    Rest(String, Query),
    Grpc,
}

/// A request whose method is known, and whose body has not been read.
pub struct Arrival<'a> {
    pub head: Parts,
    pub upload: Upload<'a>,
    pub transport: Transport,
}

impl Arrival<'_> {
    /// The REST body or the gRPC message, of at most `limit` bytes once it is decompressed.
    pub async fn payload(&mut self, limit: usize) -> Result<Bytes> {
        let headers = &mut self.head.headers;
        let payload = match self.transport {
            Transport::Rest(..) => {
                let body = self.upload.read(limit, 0).await?;
                decompress(body, headers.remove(CONTENT_ENCODING).as_ref(), limit)?
            }
            Transport::Grpc => {
                grpc::unframe(self.upload.read(limit, grpc::PREFIX_BYTES).await?, headers, limit)?
            }
        };
        self.upload.book(payload.len())?;
        Ok(payload)
    }

    pub async fn request(&mut self, method: &Method) -> Result<DynamicMessage> {
        let payload = self.payload(REQUEST_BYTES).await?;
        match &self.transport {
            Transport::Rest(name, query) => rest::request(method, name.clone(), query, &payload),
            Transport::Grpc => fields::read((method.input)(), &payload),
        }
    }

    pub fn reply(&self, message: &DynamicMessage) -> Result<Response<Body>> {
        match &self.transport {
            Transport::Rest(_, query) => query.reply(message),
            Transport::Grpc => Ok(grpc::reply(message)),
        }
    }
}
