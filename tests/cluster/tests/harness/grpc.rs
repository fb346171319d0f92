//! Calling Vertex AI's methods over gRPC.

use berth_proxy::body;
use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use prost::Message;

use super::{Caller, PATIENCE};

const PREFIX_BYTES: usize = 5;

impl Caller {
    /// `method` is such as `v1.ModelService/GetModel`, unless it starts with a slash.
    pub async fn open_grpc(&self, method: &str, request: &impl Message) -> Response<Incoming> {
        let package = if method.starts_with('/') { "" } else { "/google.cloud.aiplatform." };
        let length = (request.encoded_len() as u32).to_be_bytes();
        let frame = Bytes::from([&[0][..], &length, &request.encode_to_vec()].concat());
        let url = format!("https://{}{package}{method}", self.address);
        let mut request = self.request("POST", &url, body::boxed(Full::new(frame)));
        request.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
        let answer = self.connect_http2().await.send_request(request);
        tokio::time::timeout(PATIENCE, answer).await.expect("no answer").unwrap()
    }

    /// The reply, or the headers that hold the error.
    pub async fn grpc<M: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
    ) -> Result<M, HeaderMap> {
        let (head, answer) = self.open_grpc(method, request).await.into_parts();
        let answer = answer.collect().await.unwrap();
        match answer.trailers().unwrap_or(&head.headers) {
            end if end["grpc-status"] != "0" => Err(end.clone()),
            _ => Ok(Self::unframe(answer.to_bytes())),
        }
    }

    pub fn unframe<M: Message + Default>(frame: Bytes) -> M {
        M::decode(frame.slice(PREFIX_BYTES..)).unwrap()
    }
}
