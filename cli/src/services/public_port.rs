//! The port that users call: inference, Vertex AI's API, the health check and, on a scheduler, the
//! native API.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use berth_gateway::Gateway;
use berth_model::ids::{Address, HostName};
use berth_model::limits::DRAIN_DEADLINE;
use berth_proxy::body::{self, Body};
use berth_proxy::serve::{self, Handler};
use berth_scheduler::Scheduler;
use berth_vertex::{Port, Vertex};
use berth_wire::credentials::Credentials;
use berth_wire::tls::{self, ClientCertificate, LiveCertificate, PublicCertificate};
use clap::Args;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use super::operator_certificate::CertificateFlags;
use super::signals::StopSignals;

#[derive(Args)]
pub struct PortFlags {
    /// Where to listen. A scheduler uses both TCP (HTTPS) and UDP (the cluster's own traffic).
    #[arg(long, value_name = "IP:PORT")]
    pub listen: SocketAddr,
    /// The address at which others reach it, if that is not --listen.
    #[arg(long, value_name = "HOST[:PORT]")]
    pub advertise: Option<String>,
    /// Another name or IP address for its certificate, such as a load balancer's. Repeatable.
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub public_name: Vec<HostName>,
    /// Also serve plain HTTP on this port of 127.0.0.1.
    #[arg(long, value_name = "PORT")]
    pub http_port: Option<u16>,
    #[command(flatten)]
    pub certificate: CertificateFlags,
}

pub struct Ports {
    https: TcpListener,
    http: Option<TcpListener>,
    operator_certificate: Option<LiveCertificate>,

    /// None if it listens on every address and was not told which one to give out.
    pub address: Option<Address>,
    pub certificate_names: Vec<HostName>,
}

impl Ports {
    /// Comes first, so that a port in use costs no join token.
    pub fn bind(flags: PortFlags, flag: &str) -> Result<Self> {
        Self::around(listen(flags.listen, flag)?, flags)
    }

    /// With the UDP port of the same number, as a scheduler needs.
    pub fn bind_with_udp(flags: PortFlags, flag: &str) -> Result<(Self, UdpSocket)> {
        // The kernel picks a port that is free for TCP alone.
        let mut tries_left = if flags.listen.port() == 0 { 100 } else { 0 };
        loop {
            let https = listen(flags.listen, flag)?;
            let bound = https.local_addr()?;
            match UdpSocket::bind(bound) {
                Ok(socket) => return Ok((Self::around(https, flags)?, socket)),
                Err(_) if tries_left > 0 => tries_left -= 1,
                Err(error) => return Err(listen_error("UDP", bound, flag, &error)),
            }
        }
    }

    fn around(https: TcpListener, flags: PortFlags) -> Result<Self> {
        let http =
            flags.http_port.map(|port| listen((Ipv4Addr::LOCALHOST, port).into(), "--http-port"));
        let bound = https.local_addr()?;
        let specific = (!bound.ip().is_unspecified()).then(|| Address::from(bound));
        let advertised =
            flags.advertise.map(|text| Address::parse(&text, bound.port())).transpose()?;
        let mut names = flags.public_name;
        names.extend(advertised.iter().chain(&specific).map(|address| address.host.clone()));
        if bound.ip().is_loopback() || bound.ip().is_unspecified() {
            names.extend(["localhost".parse()?, "127.0.0.1".parse::<HostName>()?]);
        }
        names.sort();
        names.dedup();
        Ok(Self {
            https,
            http: http.transpose()?,
            operator_certificate: flags.certificate.load()?,
            address: advertised.or(specific),
            certificate_names: names,
        })
    }

    pub fn https(&self) -> Result<SocketAddr> {
        Ok(self.https.local_addr()?)
    }

    pub fn http(&self) -> Option<SocketAddr> {
        self.http.as_ref()?.local_addr().ok()
    }

    pub fn serve(
        self,
        own: &Credentials,
        gateway: Arc<Gateway>,
        scheduler: Option<&Scheduler>,
    ) -> Result<Serving> {
        let protocols: [&[u8]; 2] = [b"h2", b"http/1.1"];
        let shown = PublicCertificate {
            cluster: own.certificate.clone(),
            operator: self.operator_certificate.clone(),
        };
        let tls = tls::server(&own.ca, shown, ClientCertificate::Unasked, &protocols)?;
        tracing::info!("serving https://{}", self.https()?);
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        let own_address = match &self.address {
            Some(address) => address.clone(),
            None => SocketAddr::from((Ipv4Addr::LOCALHOST, self.https()?.port())).into(),
        };
        let vertex = Vertex::new(gateway.clone(), scheduler.map(Scheduler::control), own_address);
        let (vertex, api) = (Arc::new(vertex), scheduler.map(Scheduler::api));
        let front = Front { gateway, vertex, api, port: Port::Https, stop: stop.clone() };
        if let Some(http) = self.http {
            let front = Front { port: Port::Plain, ..front.clone() };
            tasks.spawn(serve::serve(http, None, front.into(), stop.clone()));
        }
        tasks.spawn(serve::serve(self.https, Some(tls), front.into(), stop.clone()));
        Ok(Serving { stop, tasks })
    }
}

fn listen(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let open = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    open().map_err(|error| listen_error("TCP", address, flag, &error))
}

fn listen_error(
    protocol: &str,
    address: SocketAddr,
    flag: &str,
    error: &std::io::Error,
) -> anyhow::Error {
    let (ip, port) = (address.ip(), address.port());
    match error.kind() {
        std::io::ErrorKind::AddrInUse => {
            anyhow!(
                "{protocol} port {port} on {ip} is already in use; free it, or choose another with {flag}"
            )
        }
        _ => anyhow!("cannot listen on {protocol} {address} ({flag}): {error}"),
    }
}

pub struct Serving {
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Serving {
    pub fn stop_accepting(&self) {
        self.stop.cancel();
    }

    /// Lets open requests finish. Another signal cuts them.
    pub async fn finish(&mut self, signals: &mut StopSignals) {
        if !self.stop.is_cancelled() {
            tracing::info!("stopping once open requests have finished");
            self.stop_accepting();
        }
        let finished = async { while self.tasks.join_next().await.is_some() {} };
        tokio::select! {
            _ = tokio::time::timeout(DRAIN_DEADLINE, finished) => {}
            () = signals.next() => {}
        }
    }
}

#[derive(Clone)]
struct Front {
    gateway: Arc<Gateway>,
    vertex: Arc<Vertex>,
    api: Option<axum::Router>,
    port: Port,
    stop: CancellationToken,
}

impl Handler for Front {
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Response<Body> {
        if request.uri().path() == "/healthz" {
            return if self.gateway.has_routes() && !self.stop.is_cancelled() {
                body::answer(StatusCode::OK, "ok\n")
            } else {
                body::answer(StatusCode::SERVICE_UNAVAILABLE, "")
            };
        }
        match &self.api {
            _ if Gateway::takes(&request) => self.gateway.handle(request).await,
            // Boxed, so that its size is not that of every other request's task.
            _ if Vertex::takes(&request) => Box::pin(self.vertex.handle(request, self.port)).await,
            Some(api) => {
                let Ok(response) = api.clone().call(request).await;
                response.map(body::boxed)
            }
            None => self.gateway.handle(request).await,
        }
    }
}
