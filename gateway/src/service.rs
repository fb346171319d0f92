//! Keeps the routes current, and turns a request into an endpoint's pool.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use berth_model::access::{Grant, TokenHash};
use berth_model::ids::{Address, Key, Stamp};
use berth_model::limits::REPORT_INTERVAL;
use berth_model::report::GatewayReport;
use berth_model::routes::{RouteTable, RouteUpdate};
use berth_proxy::body::Body;
use berth_proxy::hop;
use berth_proxy::inference::{Endpoint, Inference, Path, Refusal};
use berth_wire::credentials::Credentials;
use berth_wire::disk::Record;
use berth_wire::protocol::Purpose;
use berth_wire::uplink::{Received, Uplink};
use berth_wire::{tls, token};
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request, Response, StatusCode};
use hyper::body::Incoming;
use imbl::OrdMap;
use tokio::sync::{SetOnce, watch};

use crate::endpoint::Routed;
use crate::link::Connector;
use crate::path::{self, Called};
use crate::pool::Pool;
use crate::replay::Replay;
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
    endpoints: OrdMap<Key, Arc<Routed>>,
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
                        let before = self.table.send_replace(table.clone());
                        // Whoever changed an endpoint is answered once that is in force here.
                        if changed.iter().any(|key| revision(&before, key) != revision(&table, key)) {
                            uplink.report(self.report(table.stamp));
                        }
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
            let before = endpoints.remove(key);
            let mut left: BTreeMap<_, _> = before.iter().flat_map(|it| it.deployments()).collect();
            if let Some(route) = table.endpoints.get(key) {
                let pools = route.splits.iter().map(|split| {
                    let new = || self.new_pool(key.sibling(&split.deployment));
                    let pool = left.remove(&split.deployment).map_or_else(new, Arc::clone);
                    pool.retarget(Some(split), &self.connector);
                    pool
                });
                let routed =
                    Routed { key: key.clone(), route: route.clone(), pools: pools.collect() };
                endpoints.insert(key.clone(), Arc::new(routed));
            }
            left.values().for_each(|pool| pool.retarget(None, &self.connector));
        }
        self.serving.store(Arc::new(Serving { tokens: table.tokens.clone(), endpoints }));
    }

    pub fn takes<B>(request: &Request<B>) -> bool {
        path::parse(request.uri()).is_some()
    }

    pub async fn handle(&self, request: Request<Incoming>) -> Response<Body> {
        self.forward(request).await.unwrap_or_else(Refusal::answer)
    }

    async fn forward(&self, request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
        let (head, body) = request.into_parts();
        let uri = head.uri.clone();
        let called = path::parse(&uri).ok_or_else(|| {
            Refusal::new(StatusCode::NOT_FOUND, "models are served at /e/NAME/...")
        })?;
        let endpoint = self.resolve(&called, &head.headers)?;
        let split = endpoint.draw().ok_or_else(|| {
            let message = format!("{}: none of its deployments has traffic", endpoint.key);
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })?;
        let path = Path { prefix: Some(called.prefix), rest: called.rest };
        endpoint.forward(split, path, head, Replay::new(body)).await
    }

    fn resolve(&self, called: &Called, headers: &HeaderMap) -> Result<Arc<Routed>, Refusal> {
        let grant = self.grant(headers)?;
        let missing = || {
            let message =
                format!("there is no endpoint at {}; `berth status` lists them", called.prefix);
            Refusal::new(StatusCode::NOT_FOUND, message)
        };
        let project = called.project.map_or(Ok(grant.home_project()), str::parse);
        let project = project.map_err(|_| missing())?;
        Refusal::unless_it_may_infer(&grant, &project)?;
        let key = Key { project, name: called.endpoint.parse().map_err(|_| missing())? };
        self.serving.load().endpoints.get(&key).cloned().ok_or_else(missing)
    }
}

impl Inference for Gateway {
    fn grant(&self, headers: &HeaderMap) -> Result<Grant, Refusal> {
        let serving = self.serving.load();
        if serving.tokens.is_empty() {
            let message = "this gateway has not heard from a scheduler yet";
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        let hash = headers.get(AUTHORIZATION).and_then(|it| token::hash_of_bearer(it.as_bytes()));
        let grant = hash.and_then(|hash| serving.tokens.get(&hash).cloned());
        grant.ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, token::NEEDED))
    }

    fn endpoint(&self, key: &Key) -> Option<Arc<dyn Endpoint>> {
        Some(self.serving.load().endpoints.get(key)?.clone())
    }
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

/// Of the endpoint itself, which replicas that come and go do not change.
fn revision(table: &RouteTable, endpoint: &Key) -> Option<u64> {
    Some(table.endpoints.get(endpoint)?.details.as_ref()?.revision)
}
