//! HTTP/1.1 to addresses that the caller has chosen, so that the address checked is the address dialled.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use url::{Host, Position, Url};
use verbatim_format::http::Head;
use verbatim_format::{Answer, Code};

use super::{Network, Stream, SystemNetwork};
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
pub(crate) struct ResponseBody(Incoming);

impl ResponseBody {
    /// The next bytes, or None at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        while let Some(frame) = self.0.frame().await {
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
        Self { network, tls: OnceLock::new(), connections: Mutex::default() }
    }

    /// Looks a name up once. An address in the URL needs no lookup.
    pub(crate) async fn resolve(&self, url: &Url) -> Result<Vec<SocketAddr>, Failure> {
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
        let Request { method, url, target, mut headers, body } = request;
        let mut connection = match self.idle_connection(&url, addresses) {
            Some(connection) => {
                dialling(connection.address);
                connection
            }
            None => self.connect(&url, addresses, dialling).await?,
        };
        let malformed = |error: http::Error| caused(Code::Protocol, "the request is malformed".into(), error);
        let host = url[Position::BeforeHost..Position::AfterPort].parse::<http::HeaderValue>();
        headers.insert(header::HOST, host.map_err(|error| malformed(error.into()))?);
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
        let (parts, body) = response.map_err(no_answer)?.into_parts();
        self.connections.lock().unwrap().push(Connection { last_used: Instant::now(), ..connection });
        let headers = parts.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect();
        Ok((Head { status: parts.status.as_u16(), headers }, ResponseBody(body)))
    }

    fn idle_connection(&self, url: &Url, addresses: &[SocketAddr]) -> Option<Connection> {
        let mut connections = self.connections.lock().unwrap();
        connections.retain(|connection| !connection.sender.is_closed() && connection.last_used.elapsed() < KEEP_ALIVE);
        let origin = url.origin();
        let fits =
            |kept: &Connection| kept.origin == origin && addresses.contains(&kept.address) && kept.sender.is_ready();
        connections.iter().position(fits).map(|index| connections.swap_remove(index))
    }

    async fn connect(
        &self,
        url: &Url,
        addresses: &[SocketAddr],
        mut dialling: impl FnMut(SocketAddr) + Send,
    ) -> Result<Connection, Failure> {
        let mut failure = failed(Code::Dns, format!("{} has no address", url.host_str().unwrap_or_default()));
        for &address in addresses {
            dialling(address);
            failure = match tokio::time::timeout(CONNECT_TIMEOUT, self.network.connect(address)).await {
                Ok(Ok(stream)) => {
                    let stream = if url.scheme() == "https" { self.secure(url, stream).await? } else { stream };
                    let cannot_talk = |error| caused(Code::Protocol, format!("cannot talk to {address}"), error);
                    let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(cannot_talk)?;
                    tokio::spawn(connection);
                    return Ok(Connection { origin: url.origin(), address, sender, last_used: Instant::now() });
                }
                Ok(Err(error)) => caused(Code::Refused, format!("cannot connect to {address}"), error),
                Err(_) => failed(Code::Timeout, format!("connecting to {address} timed out")),
            };
        }
        Err(failure)
    }

    async fn secure(&self, url: &Url, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>, Failure> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let no_tls = |error: anyhow::Error| caused(Code::Tls, format!("TLS with {host} failed"), error);
        let name = ServerName::try_from(host.to_owned()).map_err(|error| no_tls(error.into()))?;
        let config = self.tls.get_or_init(|| {
            // The platform's roots, or those of SSL_CERT_FILE and SSL_CERT_DIR.
            let mut roots = rustls::RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            let provider = rustls::crypto::aws_lc_rs::default_provider();
            let builder = rustls::ClientConfig::builder_with_provider(provider.into());
            let builder = builder.with_safe_default_protocol_versions().expect("the provider supports them");
            Arc::new(builder.with_root_certificates(roots).with_no_client_auth())
        });
        let connecting = tokio_rustls::TlsConnector::from(config.clone()).connect(name, stream);
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, connecting).await.map_err(|error| no_tls(error.into()))?;
        Ok(Box::new(stream.map_err(|error| no_tls(error.into()))?))
    }
}
