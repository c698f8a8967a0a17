//! HTTP/1.1 to addresses that the caller has chosen, so that the address checked is the address dialled.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use url::{Host, Position, Url};
use verbatim_format::http::Head;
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

/// The body of a response, as it comes over the connection.
pub(crate) struct ResponseBody {
    incoming: Incoming,
    /// Gives the connection after a response with status 101.
    pub upgrade: Option<OnUpgrade>,
}

impl ResponseBody {
    /// The next bytes, or None at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        while let Some(frame) = self.incoming.frame().await {
            let frame = frame.map_err(|error| caused(Code::Cut, "the response was cut short".into(), error))?;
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
    sender: SendRequest<Full<Bytes>>,
    last_used: Instant,
}

/// Keeps connections for reuse. Only an [`Exchange`](crate::Exchange) can send through it.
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
        let addresses = self.resolve(origin).await?;
        Ok(self.open(origin, self.proxies.for_url(origin), true, &addresses, |_| ()).await?.0)
    }

    /// Looks the server's name up once, or else its proxy's. An address in the URL needs no lookup.
    pub(crate) async fn resolve(&self, url: &Url) -> Result<Vec<SocketAddr>, Failure> {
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
        addresses: &[SocketAddr],
        mut dialling: impl FnMut(SocketAddr) + Send,
    ) -> Result<(Head, ResponseBody), Failure> {
        let Request { method, url, mut target, keeps_host, mut headers, body } = request;
        let needs_tunnel = headers.contains_key(header::UPGRADE);
        let proxy = self.proxies.for_url(&url);
        if let Some(proxy) = proxy.as_ref().filter(|proxy| proxy.forwards(&url) && !needs_tunnel) {
            target.insert_str(0, &url[..Position::BeforePath]);
            headers.extend(proxy.authorization().map(|value| (header::PROXY_AUTHORIZATION, value)));
        }
        let mut connection = match (!needs_tunnel).then(|| self.idle_connection(&url, addresses)).flatten() {
            Some(connection) => {
                dialling(connection.address);
                connection
            }
            None => {
                let (stream, address) = self.open(&url, proxy, needs_tunnel, addresses, dialling).await?;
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
        headers.remove(header::TRANSFER_ENCODING);
        // The length of a body that is not empty is added when it is sent.
        let had_length = headers.remove(header::CONTENT_LENGTH).is_some();
        if body.is_empty() && (had_length || matches!(method, Method::POST | Method::PUT | Method::PATCH)) {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        let builder = http::Request::builder().method(method).uri(target);
        let mut request = builder.body(Full::new(body)).map_err(malformed)?;
        *request.headers_mut() = headers;

        let response = connection.sender.send_request(request).await;
        let no_answer = |error| caused(Code::Cut, format!("{} gave no answer", connection.address), error);
        let (mut parts, incoming) = response.map_err(no_answer)?.into_parts();
        if !needs_tunnel {
            self.connections.lock().unwrap().push(Connection { last_used: Instant::now(), ..connection });
        }
        let headers = parts.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect();
        Ok((
            Head { status: parts.status.as_u16(), headers },
            ResponseBody { incoming, upgrade: parts.extensions.remove() },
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
        dialling: impl FnMut(SocketAddr) + Send,
    ) -> Result<(Box<dyn Stream>, SocketAddr), Failure> {
        let (mut stream, address) = self.dial(url, addresses, dialling).await?;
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
        mut dialling: impl FnMut(SocketAddr) + Send,
    ) -> Result<(Box<dyn Stream>, SocketAddr), Failure> {
        let mut failure = failed(Code::Dns, format!("{} has no address", url.host_str().unwrap_or_default()));
        for &address in addresses {
            dialling(address);
            failure = match tokio::time::timeout(CONNECT_TIMEOUT, self.network.connect(address)).await {
                Ok(Ok(stream)) => return Ok((stream, address)),
                Ok(Err(error)) => caused(Code::Refused, format!("cannot connect to {address}"), error),
                Err(_) => failed(Code::Timeout, format!("connecting to {address} timed out")),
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
