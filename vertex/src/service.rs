//! Takes a request from either transport to its method.

use std::sync::Arc;

use berth_model::api::STALE_HEADER;
use berth_model::control::{Control, Denial};
use berth_model::ids::Address;
use berth_proxy::body::{self, Body};
use berth_proxy::inference::Inference;
use berth_wire::token;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use tokio::sync::Semaphore;

use crate::call::Call;
use crate::dedicated::{self, Port};
use crate::error::{Code, Error, Result};
use crate::schema::Version;
use crate::transport::arrival::{Arrival, Transport};
use crate::transport::methods::{Action, Handler, Method};
use crate::transport::rest::Query;
use crate::transport::upload::{MEMORY_BYTES, Upload};
use crate::transport::{fields, grpc, rest};
use crate::{pb, predict};

pub struct Vertex {
    inference: Arc<dyn Inference>,
    /// A standalone gateway has none.
    control: Option<Arc<dyn Control>>,
    own_address: Address,
    memory: Semaphore,
}

impl Vertex {
    /// `own_address` is that of the HTTPS port.
    pub fn new(
        inference: Arc<dyn Inference>,
        control: Option<Arc<dyn Control>>,
        own_address: Address,
    ) -> Self {
        Self { inference, control, own_address, memory: Semaphore::new(MEMORY_BYTES) }
    }

    pub fn takes<B>(request: &Request<B>) -> bool {
        rest::version(request.uri().path()).is_some() || grpc::is_used_by(request.headers())
    }

    pub async fn handle(&self, request: Request<Incoming>, port: Port) -> Response<Body> {
        let (head, body) = request.into_parts();
        let upload = Upload::new(body::boxed(body), &self.memory);
        match rest::version(head.uri.path()) {
            Some((version, _)) => {
                let answer = self.over_rest(head, upload, version, port).await;
                answer.unwrap_or_else(|error| rest::error(&error))
            }
            None => self.over_grpc(head, upload, port).await.unwrap_or_else(|it| grpc::error(&it)),
        }
    }

    async fn over_rest(
        &self,
        head: Parts,
        upload: Upload<'_>,
        version: Version,
        port: Port,
    ) -> Result<Response<Body>> {
        let uri = head.uri.clone();
        if let Some(invoked) = predict::Invoked::parse(&uri) {
            let transport = Transport::Rest(invoked.endpoint.into(), Query::default());
            return predict::invoke(&*self.inference, Arrival { head, upload, transport }, invoked)
                .await;
        }
        let (method, name) = rest::route(head.method.as_str(), uri.path())?;
        let transport = Transport::Rest(name, Query::parse(uri.query())?);
        self.run(method, Arrival { head, upload, transport }, version, port).await
    }

    async fn over_grpc(
        &self,
        head: Parts,
        upload: Upload<'_>,
        port: Port,
    ) -> Result<Response<Body>> {
        let (version, method) = grpc::route(head.uri.path())?;
        self.run(method, Arrival { head, upload, transport: Transport::Grpc }, version, port).await
    }

    async fn run(
        &self,
        method: &Method,
        mut arrival: Arrival<'_>,
        version: Version,
        port: Port,
    ) -> Result<Response<Body>> {
        let inference = &*self.inference;
        let handler = match method.action {
            Action::Predict => return predict::predict(inference, arrival).await,
            Action::RawPredict => return predict::raw(inference, method, arrival, false).await,
            Action::StreamRawPredict => {
                return predict::raw(inference, method, arrival, true).await;
            }
            Action::Manage(handler) => handler,
        };
        let authority = dedicated::authority(&arrival.head, port, &self.own_address);
        if let Some(control) = &self.control {
            return manage(control, method, handler, arrival, version, authority).await;
        }
        let grant = inference.grant(&arrival.head.headers)?;
        if method.name != "GetEndpoint" {
            let message = format!(
                "this is a gateway, which serves only predictions; send {} to a scheduler",
                method.name
            );
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        let request: pb::GetEndpointRequest = fields::typed(&arrival.request(method).await?)?;
        let endpoint = predict::describe(inference, &grant, &request.name, authority)?;
        arrival.reply(&version.show(&endpoint))
    }
}

async fn manage(
    control: &Arc<dyn Control>,
    method: &Method,
    handler: Handler,
    mut arrival: Arrival<'_>,
    version: Version,
    authority: String,
) -> Result<Response<Body>> {
    let header = arrival.head.headers.get(AUTHORIZATION);
    let token = header.and_then(|it| token::hash_of_bearer(it.as_bytes()));
    let session = control.identify(token.ok_or(Denial::UnknownToken)?).await?;
    let request = arrival.request(method).await?;
    let call = Call { control: control.clone(), session, version, authority };
    let reply = handler(&call, request).await?;
    let mut response = arrival.reply(&reply)?;
    if call.session.stale {
        response.headers_mut().insert(STALE_HEADER, HeaderValue::from_static("true"));
    }
    Ok(response)
}
