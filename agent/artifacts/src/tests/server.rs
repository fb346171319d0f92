//! A web server on loopback that is also an object store with one bucket, `b`, and can misbehave.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use berth_model::spec::Artifact;
use parking_lot::Mutex;
use rcgen::{CertifiedKey, KeyPair};
use rustls::RootCertStore;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::at;

const KEYS_PER_PAGE: usize = 3;

static IDENTITY: LazyLock<CertifiedKey<KeyPair>> =
    LazyLock::new(|| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());

pub fn trusted() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add(IDENTITY.cert.der().clone()).unwrap();
    roots
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub is_head: bool,
    pub path: String,
    pub query: BTreeMap<String, String>,
    headers: BTreeMap<String, String>,
}

impl Seen {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// First and last byte.
    pub fn range(&self) -> Option<(usize, usize)> {
        let (first, last) = self.header("range").strip_prefix("bytes=")?.split_once('-')?;
        Some((first.parse().unwrap(), last.parse().unwrap()))
    }

    /// As opposed to a look at what there is.
    pub fn is_read(&self) -> bool {
        !self.is_head && !self.query.contains_key("list-type") && self.range() != Some((0, 0))
    }

    pub fn reads_from(&self, offset: usize) -> bool {
        self.is_read() && self.range().is_some_and(|(first, _)| first >= offset)
    }
}

pub enum Reply {
    Normal,
    /// A status, and a line of headers.
    Status(u16, String),
    /// Closes the connection after this much of the body.
    CutAfter(usize),
    StallAfter(usize),
    Silence,
    /// With no ranges, length or version.
    Chunked,
    /// Gives the object new content first.
    Replaced(Vec<u8>),
}

pub fn status(code: u16) -> Reply {
    Reply::Status(code, String::new())
}

type Behaviour = Box<dyn FnMut(&Seen) -> Reply + Send>;

#[derive(Default)]
struct State {
    objects: BTreeMap<String, (Vec<u8>, u32)>,
    versions: u32,
    behaviour: Option<Behaviour>,
    seen: Vec<Seen>,
}

pub struct Server {
    pub url: String,
    state: Arc<Mutex<State>>,
    _task: JoinSet<()>,
}

impl Server {
    pub async fn start() -> Self {
        Self::listen(None).await
    }

    pub async fn start_with_tls() -> Self {
        let key = PrivatePkcs8KeyDer::from(IDENTITY.signing_key.serialize_der());
        let config = rustls::ServerConfig::builder_with_provider(berth_wire::tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![IDENTITY.cert.der().clone()], key.into());
        Self::listen(Some(Arc::new(config.unwrap()).into())).await
    }

    async fn listen(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let (shared, mut task) = (state.clone(), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (state, tls) = (shared.clone(), tls.clone());
                connections.spawn(async move {
                    match tls {
                        Some(tls) => answer(tls.accept(stream).await.ok()?, &state).await,
                        None => answer(stream, &state).await,
                    }
                });
            }
        });
        Self { url, state, _task: task }
    }

    /// Returns the object as a web address.
    pub fn put(&self, key: &str, content: impl Into<Vec<u8>>) -> Artifact {
        self.state.lock().put(key, content.into());
        at(format!("{}/b/{key}", self.url))
    }

    pub fn bucket(&self, from: &str) -> Artifact {
        Artifact { endpoint: Some(self.url.clone()), ..at(from) }
    }

    /// One object, as each kind of source reaches it.
    pub fn put_for_each_source(&self, key: &str, content: impl Into<Vec<u8>>) -> [Artifact; 3] {
        let [s3, gs] = ["s3", "gs"].map(|scheme| self.bucket(&format!("{scheme}://b/{key}")));
        [self.put(key, content), s3, gs]
    }

    /// Also forgets the requests so far.
    pub fn behave(&self, behaviour: impl FnMut(&Seen) -> Reply + Send + 'static) {
        let mut state = self.state.lock();
        state.behaviour = Some(Box::new(behaviour));
        state.seen.clear();
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().seen.clone()
    }

    pub fn reads(&self) -> Vec<Seen> {
        self.seen().into_iter().filter(Seen::is_read).collect()
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, state: &Mutex<State>) -> Option<()> {
    let mut lines = BufReader::new(stream).lines();
    let first = lines.next_line().await.ok()??;
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let target = first.split(' ').nth(1)?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().into();
    let query = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let (bytes, stalls) =
        state.lock().respond(Seen { is_head: first.starts_with("HEAD"), path, query, headers });
    let mut stream = lines.into_inner();
    stream.write_all(&bytes).await.ok()?;
    if stalls {
        std::future::pending::<()>().await;
    }
    stream.shutdown().await.ok()
}

impl State {
    fn put(&mut self, key: &str, content: Vec<u8>) {
        self.versions += 1;
        self.objects.insert(key.into(), (content, self.versions));
    }

    /// What to send, and whether to stall after it.
    fn respond(&mut self, seen: Seen) -> (Vec<u8>, bool) {
        self.seen.push(seen.clone());
        let reply = self.behaviour.as_mut().map_or(Reply::Normal, |behaviour| behaviour(&seen));
        let key = seen.path.strip_prefix("/b/").unwrap_or_default();
        if let Reply::Replaced(content) = &reply {
            self.put(key, content.clone());
        }
        let error = |code| format!("<Error><Code>Code{code}</Code>{seen:?}</Error>").into_bytes();
        let (code, headers, body) = match (&reply, self.objects.get(key)) {
            (Reply::Silence, _) => return (Vec::new(), true),
            (Reply::Status(code, headers), _) => (*code, headers.clone(), error(*code)),
            _ if seen.query.contains_key("list-type") => (200, String::new(), self.page(&seen)),
            (_, None) => (404, String::new(), error(404)),
            (Reply::Chunked, Some((content, _))) => {
                let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ntransfer-encoding: chunked";
                let head = format!("{head}\r\n\r\n{:x}\r\n", content.len());
                return ([head.as_bytes(), content, b"\r\n0\r\n\r\n"].concat(), false);
            }
            (_, Some((content, version))) => {
                let tags =
                    format!("etag: \"{version}\"\r\nlast-modified: Fri, 01 Jan 2021 00:00:00 GMT");
                match seen.range() {
                    None => (200, tags, content.clone()),
                    Some((first, _)) if first >= content.len() => (416, tags, Vec::new()),
                    Some((first, last)) => {
                        let (size, last) = (content.len(), last.min(content.len() - 1));
                        let headers =
                            format!("{tags}\r\ncontent-range: bytes {first}-{last}/{size}");
                        (206, headers, content[first..=last].into())
                    }
                }
            }
        };
        let head = format!(
            "HTTP/1.1 {code} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}",
            body.len()
        );
        let sent = match reply {
            _ if seen.is_head => 0,
            Reply::CutAfter(bytes) | Reply::StallAfter(bytes) => bytes.min(body.len()),
            _ => body.len(),
        };
        (
            [head.trim_end().as_bytes(), b"\r\n\r\n", &body[..sent]].concat(),
            matches!(reply, Reply::StallAfter(_)),
        )
    }

    fn page(&self, seen: &Seen) -> Vec<u8> {
        let prefix = seen.query.get("prefix").map_or("", String::as_str);
        let skipped =
            seen.query.get("continuation-token").map_or(0, |token| token.parse().unwrap());
        let mut objects =
            self.objects.iter().filter(|(key, _)| key.starts_with(prefix)).skip(skipped);
        let describe = |(key, (content, version)): (&String, &(Vec<u8>, u32))| {
            format!(
                "<Contents><Key>{key}</Key><Size>{}</Size><ETag>{version}</ETag>\
                 <LastModified>2021-01-01T00:00:00Z</LastModified></Contents>",
                content.len()
            )
        };
        let mut page: String = objects.by_ref().take(KEYS_PER_PAGE).map(describe).collect();
        if objects.next().is_some() {
            let next = skipped + KEYS_PER_PAGE;
            page += &format!("<NextContinuationToken>{next}</NextContinuationToken>");
        }
        format!("<ListBucketResult>{page}</ListBucketResult>").into()
    }
}
