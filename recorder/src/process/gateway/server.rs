//! Listens on loopback, admits only callers with the run's token, and hands their requests to a back end.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use verbatim_egress::placeholders::TOKEN_PREFIX;
use verbatim_format::{Hex, os};

use super::{MAX_REQUEST, ModelCall, Part, Provider, Responder};
use crate::process::{Backend, Tasks};

/// These describe one connection or its framing, and so are not passed on.
const HOP_HEADERS: &[&str] = &[
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub struct Gateway {
    listener: TcpListener,
    address: SocketAddr,
    token: String,
}

impl Gateway {
    pub async fn bind() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let token = format!("{TOKEN_PREFIX}{}", Hex::<16>(os::random()));
        Ok(Self { address: listener.local_addr()?, listener, token })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// The token is in the path, since a base URL is all that every SDK lets us set.
    pub fn base_url(&self, provider: &Provider) -> String {
        format!("http://{}/{}/{}", self.address, self.token, provider.name)
    }

    /// Dropping this closes every connection. Calls that are under way go on in `tasks` until they notice.
    pub async fn serve(self, backend: Arc<impl Backend>, tasks: Tasks) -> Infallible {
        let token = blake3::hash(self.token.as_bytes());
        let mut connections = tokio::task::JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            let Ok((stream, _)) = self.listener.accept().await else {
                // Out of descriptors, most likely, until a connection ends.
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let (backend, tasks, is_cut) = (backend.clone(), tasks.clone(), Arc::new(AtomicBool::new(false)));
            let connection = Connection { stream, is_cut: is_cut.clone() };
            let service = service_fn(move |request| {
                let (sender, parts) = mpsc::channel(16);
                tasks.spawn(admit(request, token, backend.clone(), Responder(sender)));
                respond(ResponseBody { parts, is_cut: is_cut.clone() })
            });
            let builder = hyper::server::conn::http1::Builder::new();
            connections.spawn(builder.serve_connection(TokioIo::new(connection), service));
        }
    }
}

async fn admit(request: http::Request<Incoming>, token: blake3::Hash, backend: Arc<impl Backend>, out: Responder) {
    let (mut parts, mut incoming) = request.into_parts();
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str()).trim_start_matches('/');
    let (given, route) = target.split_once('/').unwrap_or((target, ""));
    // Hashes compare in constant time.
    if blake3::hash(given.as_bytes()) != token {
        return out.fail(403, "", "this gateway serves only the command that it was started for").await;
    }
    let (name, path) = route.split_at(route.find(['/', '?']).unwrap_or(route.len()));
    let Some(provider) = Provider::named(name) else {
        let cause = "a request went to a path beneath neither OPENAI_BASE_URL nor ANTHROPIC_BASE_URL";
        backend.refused(cause);
        return out.fail(404, path, cause).await;
    };
    let announced = usize::try_from(incoming.size_hint().lower()).unwrap_or(usize::MAX);
    let mut body = Vec::with_capacity(announced.min(MAX_REQUEST));
    while announced.max(body.len()) <= MAX_REQUEST
        && let Some(frame) = incoming.frame().await
    {
        let Ok(frame) = frame else { return };
        body.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
    if announced.max(body.len()) > MAX_REQUEST {
        let cause = "a request was larger than 256 MiB";
        backend.refused(cause);
        return out.fail(413, path, cause).await;
    }
    for name in HOP_HEADERS {
        parts.headers.remove(*name);
    }
    let call =
        ModelCall { provider, method: parts.method, path: path.into(), headers: parts.headers, body: body.into() };
    backend.secrets().learn_from_request(&call.headers, &call.path);
    backend.exchange(call, out).await;
}

async fn respond(mut body: ResponseBody) -> io::Result<http::Response<ResponseBody>> {
    let Some(Part::Head(head)) = body.parts.recv().await else { return Err(io::ErrorKind::ConnectionAborted.into()) };
    let mut response = http::Response::new(body);
    *response.status_mut() = StatusCode::from_u16(head.status).map_err(io::Error::other)?;
    for (name, value) in head.headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
            && !HOP_HEADERS.contains(&name.as_str())
        {
            response.headers_mut().append(name, value);
        }
    }
    Ok(response)
}

struct ResponseBody {
    parts: mpsc::Receiver<Part>,
    is_cut: Arc<AtomicBool>,
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match ready!(self.parts.poll_recv(context)) {
            Some(Part::Bytes(bytes)) => Poll::Ready(Some(Ok(Frame::data(bytes)))),
            Some(Part::End) => Poll::Ready(None),
            // An error here would make hyper drop what it has not written yet. The flush that follows fails instead.
            Some(Part::Head(_)) | None => {
                self.is_cut.store(true, Ordering::Relaxed);
                Poll::Pending
            }
        }
    }
}

struct Connection {
    stream: TcpStream,
    is_cut: Arc<AtomicBool>,
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        let is_cut = self.is_cut.load(Ordering::Relaxed);
        Poll::Ready(if is_cut { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) })
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
