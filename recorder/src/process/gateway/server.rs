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
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio_util::task::TaskTracker;
use verbatim_egress::placeholders::TOKEN_PREFIX;
use verbatim_egress::{MAX_REQUEST, is_hop_header};
use verbatim_format::{Hex, os};
use verbatim_providers::Provider;

use super::{ModelCall, Responder, ResponsePart};
use crate::process::Backend;

/// Further connections wait until one of these closes.
const MAX_CONNECTIONS: usize = 4096;
/// The bytes that the bodies of all requests under way may hold together.
const MAX_BUFFERED: usize = 4 * MAX_REQUEST;

pub(crate) struct Gateway {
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
    pub async fn serve(self, backend: Arc<impl Backend>, tasks: TaskTracker) -> Infallible {
        let token = blake3::hash(self.token.as_bytes());
        let admission = Arc::new(Admission { token, backend, memory: Semaphore::new(MAX_BUFFERED) });
        let mut connections = tokio::task::JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
            let Ok((stream, _)) = self.listener.accept().await else {
                // The usual cause is a lack of descriptors, which lasts until a connection ends.
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let admission = admission.clone();
            let tasks = tasks.clone();
            let is_cut = Arc::new(AtomicBool::new(false));
            let connection = Connection { stream, is_cut: is_cut.clone() };
            let service = service_fn(move |request| {
                let (sender, parts) = mpsc::channel(16);
                tasks.spawn(admission.clone().admit(request, Responder(sender)));
                respond(ResponseBody { parts, is_cut: is_cut.clone() })
            });
            let builder = hyper::server::conn::http1::Builder::new();
            connections.spawn(builder.serve_connection(TokioIo::new(connection), service));
        }
    }
}

/// What every connection shares.
struct Admission<B> {
    token: blake3::Hash,
    backend: Arc<B>,
    /// Has a permit for each byte of [`MAX_BUFFERED`].
    memory: Semaphore,
}

enum BodyError {
    /// The caller left before the end of its request.
    Gone,
    /// The status and the reason.
    Refused(u16, &'static str),
}

impl<B: Backend> Admission<B> {
    async fn admit(self: Arc<Self>, request: http::Request<Incoming>, out: Responder) {
        let (mut parts, incoming) = request.into_parts();
        let target = parts.uri.path_and_query().map_or("", |target| target.as_str()).trim_start_matches('/');
        let (given, route) = target.split_once('/').unwrap_or((target, ""));
        // Hashes compare in constant time.
        if blake3::hash(given.as_bytes()) != self.token {
            return out.fail(403, "", "this gateway serves only the command that it was started for").await;
        }
        let (name, path) = route.split_at(route.find(['/', '?']).unwrap_or(route.len()));
        let Some(provider) = Provider::named(name) else {
            let variables: Vec<_> = Provider::all().map(|provider| provider.url_variables[0]).collect();
            let cause = format!("a request went to a path beneath neither {}", variables.join(" nor "));
            self.backend.refused_request(&format!("{} /{route}", parts.method), &cause);
            return out.fail(404, path, &cause).await;
        };
        let (body, _memory) = match read_body(incoming, &self.memory).await {
            Ok(read) => read,
            Err(BodyError::Gone) => return,
            Err(BodyError::Refused(status, cause)) => {
                // A lack of memory passes, and the client is told to try again.
                if status != 429 {
                    self.backend.refused_request(&format!("{} /{route}", parts.method), cause);
                }
                return out.fail(status, path, cause).await;
            }
        };
        // The body is whole by now, and goes on with no trailers.
        parts.headers.remove(header::EXPECT);
        parts.headers.remove(header::TRAILER);
        let call = ModelCall { provider, method: parts.method, path: path.into(), headers: parts.headers, body };
        self.backend.secrets().learn_from_request(&call.headers, &call.path);
        self.backend.exchange(call, out).await;
    }
}

/// Gives the body, and the permits for its bytes. Only bytes that have really arrived take memory.
async fn read_body<T>(mut incoming: T, memory: &Semaphore) -> Result<(Bytes, SemaphorePermit<'_>), BodyError>
where
    T: Body<Data = Bytes> + Unpin,
{
    const TOO_LARGE: BodyError = BodyError::Refused(413, "a request was larger than 256 MiB");
    const TOO_MANY: BodyError = BodyError::Refused(429, "the requests under way were larger than 1 GiB together");
    let announced = incoming.size_hint().lower();
    if announced > MAX_REQUEST as u64 {
        return Err(TOO_LARGE);
    }
    let mut body = Vec::with_capacity(announced.min(16 << 20) as usize);
    let mut permits = memory.try_acquire_many(0).map_err(|_| TOO_MANY)?;
    while let Some(frame) = incoming.frame().await {
        let bytes = frame.map_err(|_| BodyError::Gone)?.into_data().unwrap_or_default();
        if body.len() + bytes.len() > MAX_REQUEST {
            return Err(TOO_LARGE);
        }
        permits.merge(memory.try_acquire_many(bytes.len() as u32).map_err(|_| TOO_MANY)?);
        body.extend_from_slice(&bytes);
    }
    Ok((body.into(), permits))
}

async fn respond(mut body: ResponseBody) -> io::Result<http::Response<ResponseBody>> {
    let Some(ResponsePart::Head(head)) = body.parts.recv().await else {
        return Err(io::ErrorKind::ConnectionAborted.into());
    };
    let mut response = http::Response::new(body);
    *response.status_mut() = StatusCode::from_u16(head.status).map_err(io::Error::other)?;
    for (name, value) in head.headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
            && !is_hop_header(name.as_str())
            && name != header::TRAILER
        {
            response.headers_mut().append(name, value);
        }
    }
    Ok(response)
}

struct ResponseBody {
    parts: mpsc::Receiver<ResponsePart>,
    is_cut: Arc<AtomicBool>,
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match ready!(self.parts.poll_recv(context)) {
            Some(ResponsePart::Bytes(bytes)) => Poll::Ready(Some(Ok(Frame::data(bytes)))),
            Some(ResponsePart::End) => Poll::Ready(None),
            // An error here would make hyper drop what it has not written yet. The flush that follows fails instead.
            Some(ResponsePart::Head(_)) | None => {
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

#[cfg(test)]
mod tests {
    use http_body_util::Full;

    use super::*;

    #[tokio::test]
    async fn requests_under_way_share_one_bound_on_memory() {
        let memory = Semaphore::new(10);
        let read = || read_body(Full::new(Bytes::from("sixsix")), &memory);
        let first = read().await;
        assert!(first.is_ok());
        assert!(matches!(read().await, Err(BodyError::Refused(429, _))));
        drop(first);
        assert!(read().await.is_ok());
    }
}
