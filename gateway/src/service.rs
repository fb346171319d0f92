//! Keeps the routes current, and turns a request into an endpoint's pool.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use berth_model::access::{Grant, Role, TokenHash};
use berth_model::ids::{Address, Key, Name, Stamp};
use berth_model::limits::REPORT_INTERVAL;
use berth_model::report::GatewayReport;
use berth_model::routes::{RouteTable, RouteUpdate};
use berth_proxy::body::{self, Body};
use berth_proxy::{headers, hop};
use berth_wire::credentials::Credentials;
use berth_wire::disk::Record;
use berth_wire::protocol::Purpose;
use berth_wire::uplink::{Received, Uplink};
use berth_wire::{tls, token};
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderValue, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use imbl::OrdMap;
use tokio::sync::{SetOnce, watch};

use crate::forward::forward;
use crate::link::Connector;
use crate::path::{self, Called};
use crate::pool::Pool;
use crate::room::{GatewayBytes, Room};
use crate::traffic::Counters;

pub struct Gateway {
    serving: ArcSwap<Serving>,
    table: watch::Sender<RouteTable>,
    connector: Connector,
    counters: Counters,
    waiting_bytes: GatewayBytes,
    expelled: SetOnce<String>,
}

#[derive(Clone, Default)]
struct Serving {
    tokens: OrdMap<TokenHash, Grant>,
    endpoints: OrdMap<Key, Arc<[Share]>>,
}

struct Share {
    deployment: Name,
    percent: u32,
    pool: Arc<Pool>,
}

impl Gateway {
    /// Serves the routes kept in its data directory at once, and follows the schedulers for newer ones.
    pub fn start(credentials: &Arc<Credentials>, peers: Vec<Address>) -> Result<Arc<Self>> {
        let dir = credentials.dir();
        let table = RouteTable::load(dir).unwrap_or_else(|error| {
            tracing::warn!("{error:#}; waiting for a scheduler's routes instead");
            None
        });
        let table = table.unwrap_or_default();
        let tls =
            tls::client(&credentials.ca, Some(credentials.certificate.clone()), &[hop::ALPN])?;
        let gateway = Arc::new(Self {
            serving: ArcSwap::default(),
            table: watch::Sender::new(table.clone()),
            connector: Connector { tls: Arc::new(tls).into(), unreachable: Arc::default() },
            counters: Counters::new(),
            waiting_bytes: GatewayBytes::default(),
            expelled: SetOnce::new(),
        });
        gateway.serve(&table, table.endpoints.keys());
        tokio::spawn(save_changes(gateway.table.subscribe(), dir.to_owned()));
        tokio::spawn(gateway.clone().follow(Uplink::start(credentials, Purpose::Routes, peers)?));
        Ok(gateway)
    }

    pub fn has_routes(&self) -> bool {
        self.table.borrow().stamp != Stamp::default()
    }

    pub async fn until_it_has_routes(&self) {
        let _ = self.table.subscribe().wait_for(|table| table.stamp != Stamp::default()).await;
    }

    /// Ends if this member is removed from the cluster, or is a copy.
    pub async fn removal(&self) -> anyhow::Error {
        anyhow::anyhow!(self.expelled.wait().await.clone())
    }

    async fn follow(self: Arc<Self>, mut uplink: Uplink<RouteUpdate>) {
        let mut table = self.table.borrow().clone();
        let mut seconds = tokio::time::interval(REPORT_INTERVAL);
        seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = seconds.tick() => uplink.report(self.report(table.stamp)),
                () = self.counters.urgency() => uplink.report(self.report(table.stamp)),
                received = uplink.receive() => {
                    if let Received::Expelled(why) = received {
                        let _ = self.expelled.set(why);
                    } else if let Received::Update(update) = received
                        && let Some(changed) = table.merge(update)
                    {
                        self.serve(&table, &changed);
                        self.table.send_replace(table.clone());
                    }
                }
            }
        }
    }

    fn report(&self, stamp: Stamp) -> GatewayReport {
        let unreachable = self.connector.unreachable.lock().clone();
        GatewayReport { stamp, unreachable, traffic: Some(self.counters.report()) }
    }

    fn new_pool(&self, deployment: Key) -> Arc<Pool> {
        Pool::new(self.counters.of(deployment), Room::within(self.waiting_bytes.clone()))
    }

    fn serve<'a>(&self, table: &RouteTable, changed: impl IntoIterator<Item = &'a Key>) {
        let mut endpoints = self.serving.load().endpoints.clone();
        for key in changed {
            let before = endpoints.remove(key).unwrap_or_default();
            let splits = table.endpoints.get(key).map_or(&[][..], |route| &route.splits);
            let shares = splits.iter().map(|split| {
                let kept = before.iter().find(|share| share.deployment == split.deployment);
                let new = || self.new_pool(key.sibling(&split.deployment));
                let pool = kept.map_or_else(new, |share| share.pool.clone());
                pool.retarget(Some(split), &self.connector);
                Share { deployment: split.deployment.clone(), percent: split.percent, pool }
            });
            if !splits.is_empty() {
                endpoints.insert(key.clone(), shares.collect());
            }
            for share in before.iter() {
                if !splits.iter().any(|split| split.deployment == share.deployment) {
                    share.pool.retarget(None, &self.connector);
                }
            }
        }
        self.serving.store(Arc::new(Serving { tokens: table.tokens.clone(), endpoints }));
    }

    pub fn takes<B>(request: &Request<B>) -> bool {
        path::parse(request.uri()).is_some()
    }

    pub async fn handle(&self, mut request: Request<Incoming>) -> Response<Body> {
        let uri = request.uri().clone();
        let Some(called) = path::parse(&uri) else {
            return body::error(StatusCode::NOT_FOUND, "models are served at /e/NAME/...");
        };
        match self.resolve(&called, request.headers().get(AUTHORIZATION)) {
            Ok((endpoint, pool)) => match readdress(&mut request, &called) {
                Ok(()) => forward(&endpoint, &pool, request).await,
                Err(error) => body::error(StatusCode::BAD_REQUEST, &error.to_string()),
            },
            Err((status, message)) => body::error(status, &message),
        }
    }

    fn resolve(
        &self,
        called: &Called,
        authorization: Option<&HeaderValue>,
    ) -> Result<(Key, Arc<Pool>), (StatusCode, String)> {
        let serving = self.serving.load();
        if serving.tokens.is_empty() {
            let message = "this gateway has not heard from a scheduler yet";
            return Err((StatusCode::SERVICE_UNAVAILABLE, message.into()));
        }
        let hash = authorization.and_then(|header| token::hash_of_bearer(header.as_bytes()));
        let grant = hash.and_then(|hash| serving.tokens.get(&hash));
        let grant = grant.ok_or_else(|| (StatusCode::UNAUTHORIZED, token::NEEDED.into()))?;
        let missing = || {
            let message =
                format!("there is no endpoint at {}; `berth status` lists them", called.prefix);
            (StatusCode::NOT_FOUND, message)
        };
        let project = called.project.map_or(Ok(grant.home_project()), str::parse);
        let project = project.map_err(|_| missing())?;
        if !grant.allows(Role::Infer, &project) {
            let message = format!("this token may not call models in project {project}");
            return Err((StatusCode::FORBIDDEN, message));
        }
        let key = Key { project, name: called.endpoint.parse().map_err(|_| missing())? };
        let mut roll = fastrand::u32(..100);
        let share = serving.endpoints.get(&key).and_then(|shares| {
            shares
                .iter()
                .find(|share| roll.checked_sub(share.percent).map(|left| roll = left).is_none())
        });
        Ok((key, share.ok_or_else(missing)?.pool.clone()))
    }
}

/// Makes the client's request into the one for the supervisor.
fn readdress(request: &mut Request<Incoming>, called: &Called) -> http::Result<()> {
    let slash = if called.rest.starts_with('/') { "" } else { "/" };
    let uri = format!("{}{slash}{}", hop::ORIGIN, called.rest).try_into()?;
    let before = std::mem::replace(request.uri_mut(), uri);
    *request.version_mut() = Version::HTTP_2;
    request.extensions_mut().clear();
    let headers = request.headers_mut();
    headers::strip(headers);
    headers.remove(AUTHORIZATION);
    let authority = || before.authority().and_then(|authority| authority.as_str().parse().ok());
    if let Some(host) = headers.remove(HOST).or_else(authority) {
        headers.insert("x-forwarded-host", host);
    }
    headers.insert("x-forwarded-prefix", called.prefix.parse()?);
    Ok(())
}

/// Writes the whole table, so it rests in proportion: a small one is saved almost at once, and a
/// large one once for each burst of changes.
async fn save_changes(mut table: watch::Receiver<RouteTable>, dir: PathBuf) {
    while table.changed().await.is_ok() {
        let started = std::time::Instant::now();
        let (latest, dir) = (table.borrow_and_update().clone(), dir.clone());
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || latest.save(&dir)).await {
            tracing::warn!("{error:#}");
            table.mark_changed();
            tokio::time::sleep(5 * REPORT_INTERVAL).await;
        }
        tokio::time::sleep((started.elapsed() * 4).min(REPORT_INTERVAL)).await;
    }
}
