//! One endpoint's route, with a pool for each of its deployments.

use std::sync::Arc;

use async_trait::async_trait;
use berth_model::ids::{Key, Name};
use berth_model::routes::Route;
use berth_proxy::body::Body;
use berth_proxy::inference::{Endpoint, Path, Refusal};
use berth_proxy::{headers, hop};
use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::{Request, Response, StatusCode, Version};

use crate::forward::forward;
use crate::pool::Pool;
use crate::replay::Replay;

pub struct Routed {
    pub key: Key,
    pub route: Route,
    /// In the order of the route's splits.
    pub pools: Vec<Arc<Pool>>,
}

impl Routed {
    pub fn deployments(&self) -> impl Iterator<Item = (&Name, &Arc<Pool>)> {
        self.route.splits.iter().map(|split| &split.deployment).zip(&self.pools)
    }

    pub async fn forward(
        &self,
        split: usize,
        path: Path<'_>,
        mut head: Parts,
        body: Replay,
    ) -> Result<Response<Body>, Refusal> {
        readdress(&mut head, path)
            .map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error.to_string()))?;
        let deployment = &self.route.splits[split].deployment;
        forward(&self.key, deployment, &self.pools[split], head, body).await
    }
}

#[async_trait]
impl Endpoint for Routed {
    fn route(&self) -> &Route {
        &self.route
    }

    fn draw(&self) -> Option<usize> {
        let mut roll = fastrand::u32(..100);
        let mut splits = self.route.splits.iter();
        splits.position(|split| roll.checked_sub(split.percent).map(|left| roll = left).is_none())
    }

    async fn send(
        &self,
        split: usize,
        path: Path<'_>,
        request: Request<Bytes>,
    ) -> Result<Response<Body>, Refusal> {
        let (head, body) = request.into_parts();
        self.forward(split, path, head, Replay::whole(body)).await
    }
}

/// Makes the client's request into the one for the supervisor.
fn readdress(head: &mut Parts, path: Path) -> http::Result<()> {
    let slash = if path.rest.starts_with('/') { "" } else { "/" };
    let uri = format!("{}{slash}{}", hop::ORIGIN, path.rest).try_into()?;
    let before = std::mem::replace(&mut head.uri, uri);
    head.version = Version::HTTP_2;
    head.extensions.clear();
    let headers = &mut head.headers;
    headers::strip(headers);
    headers.remove(AUTHORIZATION);
    let authority = || before.authority().and_then(|authority| authority.as_str().parse().ok());
    if let Some(host) = headers.remove(HOST).or_else(authority) {
        headers.insert("x-forwarded-host", host);
    }
    match path.prefix {
        Some(prefix) => headers.insert("x-forwarded-prefix", prefix.parse()?),
        None => headers.remove("x-forwarded-prefix"),
    };
    Ok(())
}
