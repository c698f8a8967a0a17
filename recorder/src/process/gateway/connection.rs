//! Speaks HTTP/1.1 on one connection of a process, and gives each request a [`Responder`].

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use verbatim_egress::is_hop_header;

use super::{Responder, ResponsePart};

/// Waits for the next connection.
pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        if let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            return stream;
        }
        // The usual cause is a lack of descriptors, which lasts until a connection ends.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Serves a connection until it ends. `start` begins the task that answers a request.
pub(crate) async fn serve_connection(
    builder: Builder,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    start: impl Fn(http::Request<Incoming>, Responder),
) -> hyper::Result<()> {
    let is_cut = Arc::new(AtomicBool::new(false));
    let connection = Connection { stream, is_cut: is_cut.clone() };
    let service = service_fn(move |request| {
        let (sender, parts) = mpsc::channel(16);
        start(request, Responder(sender));
        respond(ResponseBody { parts, is_cut: is_cut.clone() })
    });
    builder.serve_connection(TokioIo::new(connection), service).with_upgrades().await
}

async fn respond(mut body: ResponseBody) -> io::Result<http::Response<ResponseBody>> {
    let Some(ResponsePart::Head(head, length)) = body.parts.recv().await else {
        return Err(io::ErrorKind::ConnectionAborted.into());
    };
    let mut response = http::Response::new(body);
    *response.status_mut() = StatusCode::from_u16(head.status).map_err(io::Error::other)?;
    let is_for_this_hop = |name: &HeaderName| match head.status {
        101 => name == header::CONNECTION || name == header::UPGRADE,
        407 => name == header::PROXY_AUTHENTICATE,
        _ => false,
    };
    for (name, value) in head.headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
            && (!is_hop_header(name.as_str()) || is_for_this_hop(&name))
            && name != header::TRAILER
        {
            response.headers_mut().append(name, value);
        }
    }
    if let Some(length) = length {
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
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
            Some(ResponsePart::Head(..)) | None => {
                self.is_cut.store(true, Ordering::Relaxed);
                Poll::Pending
            }
        }
    }
}

struct Connection<S> {
    stream: S,
    is_cut: Arc<AtomicBool>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Connection<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Connection<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        let is_cut = self.is_cut.load(Ordering::Relaxed);
        Poll::Ready(if is_cut { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) })
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
