//! QUIC endpoints, and calling a scheduler.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use berth_model::ids::Address;
use quinn::crypto::rustls::{HandshakeData, QuicClientConfig, QuicServerConfig};
use quinn::{Connection, Endpoint, EndpointConfig, RecvStream, SendStream, TransportConfig};
use rustls::pki_types::CertificateDer;

use crate::credentials::Credentials;
use crate::identity::{self, Peer};
use crate::protocol::{self, Answer, Hello};
use crate::tls::{self, ClientCertificate, LiveCertificate};
use crate::{codec, token};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(3);
/// Joining waits for a commit.
pub const HELLO_LIMIT: Duration = Duration::from_secs(15);

fn transport(streams_from_peer: u32) -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config
        .keep_alive_interval(Some(Duration::from_secs(2)))
        .max_idle_timeout(Some(quinn::VarInt::from_u32(6000).into()))
        .initial_rtt(Duration::from_millis(30))
        .receive_window((4u32 << 20).into())
        .max_concurrent_bidi_streams(streams_from_peer.into())
        .max_concurrent_uni_streams(0u32.into())
        .datagram_receive_buffer_size(None);
    Arc::new(config)
}

pub fn serve(socket: UdpSocket, own: &Credentials) -> Result<Endpoint> {
    // Keys that outlast a restart let it reset its callers' dead connections at once.
    let seed = token::sha256(&[b"stateless reset", &own.identity().credential().key[..]].concat());
    let (id_key, reset_key) = seed.split_first_chunk().expect("32 bytes");
    let id_key = u64::from_be_bytes(*id_key);
    let mut endpoint =
        EndpointConfig::new(Arc::new(ring::hmac::Key::new(ring::hmac::HMAC_SHA256, reset_key)));
    endpoint.cid_generator(move || {
        Box::new(quinn_proto::HashedConnectionIdGenerator::from_key(id_key))
    });

    let tls = tls::server(
        &own.ca,
        own.certificate.clone(),
        ClientCertificate::Optional,
        &protocol::VERSIONS,
    )?;
    let mut server = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    server.transport_config(transport(1));
    Ok(Endpoint::new(endpoint, Some(server), socket, Arc::new(quinn::TokioRuntime))?)
}

/// Who is at the other end, if they showed a member's certificate.
pub fn peer(connection: &Connection) -> Option<Peer> {
    Peer::of(&connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?)
}

/// The [`berth_model::format`] that the two ends agreed on.
pub fn format(connection: &Connection) -> u8 {
    let handshake = connection.handshake_data().and_then(|it| it.downcast::<HandshakeData>().ok());
    let agreed = handshake.and_then(|it| it.protocol).expect("QUIC requires ALPN");
    protocol::VERSIONS.iter().skip_while(|version| **version != agreed).count() as u8
}

/// An open stream to a scheduler.
pub struct Call {
    pub connection: Connection,
    pub send: SendStream,
    pub receive: RecvStream,
}

pub struct Dialer {
    config: quinn::ClientConfig,
    v4: OnceLock<Endpoint>,
    v6: OnceLock<Endpoint>,
}

impl Dialer {
    pub fn new(ca: &[u8], own: Option<LiveCertificate>) -> Result<Self> {
        Self::up_to_format(berth_model::format::LATEST, ca, own)
    }

    /// As an earlier release dials.
    pub fn up_to_format(newest: u8, ca: &[u8], own: Option<LiveCertificate>) -> Result<Self> {
        let offered = &protocol::VERSIONS[protocol::VERSIONS.len() - usize::from(newest)..];
        let tls = QuicClientConfig::try_from(tls::client(ca, own, offered)?)?;
        let mut config = quinn::ClientConfig::new(Arc::new(tls));
        config.transport_config(transport(8));
        Ok(Self { config, v4: OnceLock::new(), v6: OnceLock::new() })
    }

    /// Succeeds only with a scheduler of this cluster.
    pub async fn connect(&self, scheduler: &Address) -> Result<Connection> {
        let mut failure = anyhow!("its name has no address");
        for socket in tokio::net::lookup_host((scheduler.host.as_str(), scheduler.port)).await? {
            let endpoint = self.endpoint_for(socket)?;
            let handshake =
                endpoint.connect_with(self.config.clone(), socket, identity::ANY_SCHEDULER)?;
            failure = match tokio::time::timeout(HANDSHAKE_LIMIT, handshake).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => error.into(),
                Err(_) => anyhow!("no answer on UDP port {}", socket.port()),
            };
        }
        Err(failure)
    }

    fn endpoint_for(&self, to: SocketAddr) -> Result<&Endpoint> {
        let slot = if to.is_ipv4() { &self.v4 } else { &self.v6 };
        if let Some(endpoint) = slot.get() {
            return Ok(endpoint);
        }
        let endpoint = Endpoint::client(any_port_like(to))?;
        Ok(slot.get_or_init(|| endpoint))
    }
}

/// A refused client certificate shows only after the handshake, so only an answer proves that the
/// connection is up.
pub async fn greet(connection: Connection, hello: &Hello) -> Result<(Call, Answer)> {
    let greet = async {
        let (mut send, mut receive) = connection.open_bi().await?;
        codec::write(&mut send, hello).await?;
        let answer = codec::read(&mut receive, codec::SMALL_FRAME).await?;
        anyhow::Ok((send, receive, answer))
    };
    let greeted = tokio::time::timeout(HELLO_LIMIT, greet).await.context("it did not answer")?;
    let (send, receive, answer) =
        greeted.map_err(|error| connection.close_reason().map_or(error, Into::into))?;
    Ok((Call { connection, send, receive }, answer))
}

/// A value that the two ends of this connection share, and no others do.
pub fn fingerprint(connection: &Connection) -> Result<[u8; 32]> {
    let mut value = [0; 32];
    let exported = connection.export_keying_material(&mut value, b"EXPORTER-berth-renewal", &[]);
    exported.map(|()| value).map_err(|_| anyhow!("the connection has no keys"))
}

fn any_port_like(to: SocketAddr) -> SocketAddr {
    let any: IpAddr =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    (any, 0).into()
}

/// This host's address on the route to `scheduler`. Nothing is sent.
pub async fn local_ip_towards(scheduler: &Address) -> Result<IpAddr> {
    let mut sockets = tokio::net::lookup_host((scheduler.host.as_str(), scheduler.port)).await?;
    let to = sockets.next().context("its name has no address")?;
    let socket = UdpSocket::bind(any_port_like(to))?;
    socket.connect(to)?;
    Ok(socket.local_addr()?.ip())
}

/// Runs `attempt` for ever, pausing between tries. It marks the [`Up`] once it is connected.
/// Trouble is logged when it begins or changes, not on every try.
pub async fn keep_connected<F>(scheduler: &Address, mut attempt: impl FnMut(Up) -> F) -> !
where
    F: Future<Output = Result<std::convert::Infallible>>,
{
    const FIRST_PAUSE_MS: u64 = 50;
    const LONGEST_PAUSE_MS: u64 = 1000;
    let (mut pause_ms, mut last_trouble) = (FIRST_PAUSE_MS, String::new());
    loop {
        let up = Up::default();
        let Err(error) = attempt(up.clone()).await;
        if up.0.get().is_some() {
            pause_ms = FIRST_PAUSE_MS;
            last_trouble.clear();
        }
        let trouble = format!("{error:#}");
        if trouble != last_trouble {
            tracing::warn!("no connection to the scheduler at {scheduler}: {trouble}");
            last_trouble = trouble;
        }
        // Jitter keeps a fleet from handshaking in step.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(pause_ms / 2..=pause_ms))).await;
        pause_ms = (pause_ms * 2).min(LONGEST_PAUSE_MS);
    }
}

#[derive(Clone, Default)]
pub struct Up(Arc<OnceLock<()>>);

impl Up {
    pub fn mark(&self) {
        self.0.get_or_init(|| ());
    }
}
