//! HTTP/1.1 to addresses that the caller has chosen, so that the address checked is the address dialled.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Method, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use url::{Host, Position, Url};
use verbatim_format::http::{Head, Headers};
use verbatim_format::{Answer, Code};

use super::proxy::{Proxies, Proxy};
use super::{Network, Stream, SystemNetwork, trust};
use crate::failure::Failure;
use crate::request::Request;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// This is less than the five seconds after which common servers close an idle connection.
const KEEP_ALIVE: Duration = Duration::from_secs(4);

fn failed(code: Code, message: impl Into<String>) -> Failure {
    Answer::error(code, message).into()
}

fn caused(code: Code, what: String, cause: impl Into<anyhow::Error>) -> Failure {
    failed(code, format!("{what}: {:#}", cause.into()))
}

fn timed_out(address: SocketAddr) -> Failure {
    failed(Code::Timeout, format!("connecting to {address} timed out"))
}

/// Gives None if the work outlasts the limit.
async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    match limit {
        Some(limit) => tokio::time::timeout(limit, work).await.ok(),
        None => Some(work.await),
    }
}

fn fields(map: &HeaderMap) -> Headers {
    map.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect()
}

/// How long connecting may take.
#[derive(Clone, Copy)]
enum ConnectLimit {
    /// Each address gets [`CONNECT_TIMEOUT`].
    Host,
    /// All addresses together get this long, or with None as long as the system keeps trying.
    Component(Option<Duration>),
}

/// The addresses of a server, and how long it took to find them.
pub(crate) struct Resolved {
    pub addresses: Vec<SocketAddr>,
    took: Duration,
}

type RequestBody = UnsyncBoxBody<Bytes, Infallible>;

/// Sets the headers that frame a body. As in wasmtime, trailers need a body in chunks, which a `GET` or `HEAD` and a
/// request with a declared length do not have.
fn frame_body(method: &Method, headers: &mut HeaderMap, body: Bytes, trailers: HeaderMap) -> RequestBody {
    headers.remove(header::TRANSFER_ENCODING);
    // The length of a body that is not empty is added when it is sent.
    let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
    if !trailers.is_empty() && !had_length && !matches!(*method, Method::GET | Method::HEAD) {
        let frames = [Frame::data(body), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
        return StreamBody::new(futures_util::stream::iter(frames)).boxed_unsync();
    }
    if body.is_empty() && (had_length || matches!(*method, Method::POST | Method::PUT | Method::PATCH)) {
        headers.insert(header::CONTENT_LENGTH, 0.into());
    }
    Full::new(body).boxed_unsync()
}

/// The body of a response, as it comes over the connection.
pub(crate) struct ResponseBody {
    incoming: Incoming,
    /// Gives the connection after a response with status 101.
    pub upgrade: Option<OnUpgrade>,
    /// They are there once the body has ended.
    pub trailers: Headers,
}

impl ResponseBody {
    /// The next bytes, or None at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        while let Some(frame) = self.incoming.frame().await {
            let frame = frame.map_err(|error| caused(Code::Cut, "the response was cut short".into(), error))?;
            self.trailers.extend(frame.trailers_ref().into_iter().flat_map(fields));
            if let Some(bytes) = frame.into_data().ok().filter(|bytes| !bytes.is_empty()) {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }
}

struct Connection {
    origin: url::Origin,
    address: SocketAddr,
    sender: SendRequest<RequestBody>,
    last_used: Instant,
}

/// Keeps connections for reuse, except those of components. Only an [`Exchange`](crate::Exchange) can send through it.
pub struct Client {
    network: Arc<dyn Network>,
    proxies: Proxies,
    is_observed: bool,
    tls: OnceLock<Arc<rustls::ClientConfig>>,
    connections: Mutex<Vec<Connection>>,
}

impl Default for Client {
    fn default() -> Self {
        Self::new(Arc::new(SystemNetwork))
    }
}

impl Client {
    /// A client on this network.
    pub fn new(network: Arc<dyn Network>) -> Self {
        let proxies = Proxies::default();
        Self { network, proxies, is_observed: false, tls: OnceLock::new(), connections: Mutex::default() }
    }

    /// A client that acts for an observed command, and so uses the user's proxies and certificates.
    pub fn for_observed() -> Self {
        Self { proxies: Proxies::from_environment(), is_observed: true, ..Self::default() }
    }

    /// Opens a connection for an observed command's tunnel, with TLS if the scheme is `https`.
    pub async fn tunnel(&self, origin: &Url) -> Result<Box<dyn Stream>, Failure> {
        let addresses = self.look_up(origin).await?;
        Ok(self.open(origin, self.proxies.for_url(origin), true, &addresses, ConnectLimit::Host, |_| ()).await?.0)
    }

    /// Finds the addresses for a request. That counts towards its connect time-out.
    pub(crate) async fn resolve(&self, request: &Request) -> Result<Resolved, Failure> {
        let began = Instant::now();
        let limit = request.component.as_ref().and_then(|options| options.timeouts.connect).map(Duration::from_nanos);
        let found = within(limit, self.look_up(&request.url)).await;
        let addresses = found.ok_or_else(|| failed(Code::Dns, "looking up the name timed out"))??;
        Ok(Resolved { addresses, took: began.elapsed() })
    }

    /// Looks the server's name up once, or else its proxy's. An address in the URL needs no lookup.
    async fn look_up(&self, url: &Url) -> Result<Vec<SocketAddr>, Failure> {
        let proxy = self.proxies.for_url(url);
        let url = proxy.as_ref().map_or(url, |proxy| &proxy.url);
        let port = url.port_or_known_default().unwrap_or_default();
        match url.host().ok_or_else(|| failed(Code::Dns, "the URL has no host"))? {
            Host::Ipv4(address) => Ok(vec![(address, port).into()]),
            Host::Ipv6(address) => Ok(vec![(address, port).into()]),
            Host::Domain(name) => {
                let found = self.network.resolve(name, port).await;
                found.map_err(|error| caused(Code::Dns, format!("cannot look up {name}"), error))
            }
        }
    }

    /// Tries the addresses in turn, telling `dialling` of each first. The request is sent at most once.
    pub(crate) async fn send(
        &self,
        request: Request,
        Resolved { addresses, took }: &Resolved,
        mut dialling: impl FnMut(SocketAddr) + Send,
    ) -> Result<(Head, ResponseBody), Failure> {
        let Request { method, url, mut target, keeps_host, mut headers, body, component } = request;
        let needs_tunnel = headers.contains_key(header::UPGRADE);
        // A server may close a kept connection just as it is reused, and the host never sends a request again.
        let is_shared = !needs_tunnel && component.is_none();
        let (timeouts, trailers) = component.map(|options| (options.timeouts, options.trailers)).unzip();
        let connect_limit = timeouts.map_or(ConnectLimit::Host, |timeouts| {
            ConnectLimit::Component(timeouts.connect.map(|limit| Duration::from_nanos(limit).saturating_sub(*took)))
        });
        let proxy = self.proxies.for_url(&url);
        if let Some(proxy) = proxy.as_ref().filter(|proxy| proxy.forwards(&url) && !needs_tunnel) {
            target.insert_str(0, &url[..Position::BeforePath]);
            headers.extend(proxy.authorization().map(|value| (header::PROXY_AUTHORIZATION, value)));
        }
        let mut connection = match is_shared.then(|| self.idle_connection(&url, addresses)).flatten() {
            Some(connection) => {
                dialling(connection.address);
                connection
            }
            None => {
                let (stream, address) =
                    self.open(&url, proxy, needs_tunnel, addresses, connect_limit, dialling).await?;
                let cannot_talk = |error| caused(Code::Protocol, format!("cannot talk to {address}"), error);
                let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(cannot_talk)?;
                tokio::spawn(connection.with_upgrades());
                Connection { origin: url.origin(), address, sender, last_used: Instant::now() }
            }
        };
        let malformed = |error: http::Error| caused(Code::Protocol, "the request is malformed".into(), error);
        let host = url[Position::BeforeHost..Position::AfterPort].parse::<http::HeaderValue>();
        if !keeps_host || !headers.contains_key(header::HOST) {
            headers.insert(header::HOST, host.map_err(|error| malformed(error.into()))?);
        }
        let body = frame_body(&method, &mut headers, body, trailers.unwrap_or_default());
        let builder = http::Request::builder().method(method).uri(target);
        let mut request = builder.body(body).map_err(malformed)?;
        *request.headers_mut() = headers;

        let first_byte = timeouts.and_then(|timeouts| timeouts.first_byte).map(Duration::from_nanos);
        let too_late = || Answer::incomplete(Code::Abandoned, "no response began within the first-byte time-out");
        let response = within(first_byte, connection.sender.send_request(request)).await.ok_or_else(too_late)?;
        let no_answer = |error| caused(Code::Cut, format!("{} gave no answer", connection.address), error);
        let (mut parts, incoming) = response.map_err(no_answer)?.into_parts();
        if is_shared {
            self.connections.lock().unwrap().push(Connection { last_used: Instant::now(), ..connection });
        }
        Ok((
            Head { status: parts.status.as_u16(), headers: fields(&parts.headers) },
            ResponseBody { incoming, upgrade: parts.extensions.remove(), trailers: Headers::new() },
        ))
    }

    fn idle_connection(&self, url: &Url, addresses: &[SocketAddr]) -> Option<Connection> {
        let mut connections = self.connections.lock().unwrap();
        connections.retain(|connection| !connection.sender.is_closed() && connection.last_used.elapsed() < KEEP_ALIVE);
        let origin = url.origin();
        let fits =
            |kept: &Connection| kept.origin == origin && addresses.contains(&kept.address) && kept.sender.is_ready();
        connections.iter().position(fits).map(|index| connections.swap_remove(index))
    }

    /// Connects to a server. A proxy that takes plain requests as they are is asked for a tunnel only with
    /// `needs_tunnel`.
    async fn open(
        &self,
        url: &Url,
        proxy: Option<Proxy>,
        needs_tunnel: bool,
        addresses: &[SocketAddr],
        connect_limit: ConnectLimit,
        dialling: impl FnMut(SocketAddr) + Send,
    ) -> Result<(Box<dyn Stream>, SocketAddr), Failure> {
        let (mut stream, address) = self.dial(url, addresses, connect_limit, dialling).await?;
        if let Some(proxy) = proxy {
            stream = self.secure(&proxy.url, stream).await?;
            if needs_tunnel || !proxy.forwards(url) {
                let no_tunnel =
                    |error| caused(Code::Refused, format!("the proxy at {address} opened no tunnel"), error);
                let opened = tokio::time::timeout(HANDSHAKE_TIMEOUT, proxy.tunnel(stream, url)).await;
                stream = opened.unwrap_or_else(|error| Err(error.into())).map_err(no_tunnel)?;
            }
        }
        Ok((self.secure(url, stream).await?, address))
    }

    async fn dial(
        &self,
        url: &Url,
        addresses: &[SocketAddr],
        connect_limit: ConnectLimit,
        mut dialling: impl FnMut(SocketAddr) + Send,
    ) -> Result<(Box<dyn Stream>, SocketAddr), Failure> {
        let mut failure = failed(Code::Dns, format!("{} has no address", url.host_str().unwrap_or_default()));
        let began = Instant::now();
        for (position, &address) in addresses.iter().enumerate() {
            let left = match connect_limit {
                ConnectLimit::Host => None,
                ConnectLimit::Component(limit) => limit.map(|limit| limit.saturating_sub(began.elapsed())),
            };
            // One silent address must not keep the others from being tried.
            let is_bounded = matches!(connect_limit, ConnectLimit::Host) || position + 1 < addresses.len();
            let limit = left.into_iter().chain(is_bounded.then_some(CONNECT_TIMEOUT)).min();
            dialling(address);
            failure = match within(limit, self.network.connect(address)).await {
                Some(Ok(stream)) => return Ok((stream, address)),
                Some(Err(error)) => caused(Code::Refused, format!("cannot connect to {address}"), error),
                None if limit == left => return Err(timed_out(address)),
                None => timed_out(address),
            };
        }
        Err(failure)
    }

    /// Adds TLS if the URL asks for it.
    async fn secure(&self, url: &Url, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>, Failure> {
        if url.scheme() != "https" {
            return Ok(stream);
        }
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let no_tls = |error: anyhow::Error| caused(Code::Tls, format!("TLS with {host} failed"), error);
        let name = ServerName::try_from(host.to_owned()).map_err(|error| no_tls(error.into()))?;
        let config = self.tls.get_or_init(|| Arc::new(trust::client_config(self.is_observed)));
        let connecting = tokio_rustls::TlsConnector::from(config.clone()).connect(name, stream);
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, connecting).await.map_err(|error| no_tls(error.into()))?;
        Ok(Box::new(stream.map_err(|error| no_tls(error.into()))?))
    }
}
