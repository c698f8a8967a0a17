//! Turns what a client sent into the one request that is checked, recorded and sent.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderMap, Method, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use url::Url;
use verbatim_egress::{MAX_REQUEST, Request, asks_for_websocket};
use verbatim_format::Code;
use verbatim_providers::ContentDecoder;

use super::connection::Dialled;
use super::{MAX_BUFFERED, MAX_REFUSED_BODY, NetworkHandler, Refusal, Server};
use crate::process::gateway::{BodyError, RequestBody, Responder};

/// How long the rest of a refused body is read and dropped. A client that is still sending would miss its answer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

impl<H: NetworkHandler> Server<H> {
    pub(super) async fn request(
        self: Arc<Self>,
        request: http::Request<Incoming>,
        dialled: Arc<Dialled>,
        out: Responder,
    ) {
        let (mut parts, mut incoming) = request.into_parts();
        let Some((url, refusal)) = locate(&parts, &dialled) else {
            let attempt = format!("tcp connect {}", dialled.authority());
            self.handler.refused_connection(&attempt, "its TLS name is not valid in a URL");
            return;
        };
        let limit = self.network.body_limit;
        let announced = incoming.size_hint().lower();
        let mut body = RequestBody::new(&self.memory);
        // Of a body that is sure to be too large, only what will be recorded is kept.
        let kept = if announced > limit as u64 { limit.min(MAX_REFUSED_BODY) } else { limit };
        let mut read = body.read(&mut incoming, kept).await;
        if read.is_ok() {
            read = self.decode(&mut parts.headers, &mut body).await;
        } else {
            let drain = async {
                while let Some(Ok(frame)) = incoming.frame().await {
                    body.received += frame.data_ref().map_or(0, |bytes| bytes.len() as u64);
                }
            };
            let _ = tokio::time::timeout(DRAIN_TIMEOUT, drain).await;
        }
        let unread = body.received - body.bytes().len() as u64;
        let (body, _memory) = body.into_parts();
        // The body is whole by now, and goes on with no trailers.
        parts.headers.remove(header::EXPECT);
        parts.headers.remove(header::TRAILER);
        let request = Request::new(parts.method, url, parts.headers, body);
        match refusal.or(read.err().map(|error| refusal_of(&error, limit))) {
            Some(refusal) => self.handler.refused_request(request, Refusal { unread, ..refusal }, out).await,
            None => self.handler.request(request, out).await,
        }
    }

    /// Undoes a content encoding. The decoded body is also what is sent, since a compressed stream can carry bytes that
    /// no decoder shows. A body that cannot be decoded to its end keeps its bytes and its header.
    async fn decode<'a>(&'a self, headers: &mut HeaderMap, body: &mut RequestBody<'a>) -> Result<(), BodyError> {
        let names = headers.get_all(header::CONTENT_ENCODING).iter();
        let names: Vec<_> = names.map(|name| String::from_utf8_lossy(name.as_bytes())).collect();
        // Beneath a second encoding, a few bytes could keep the host decoding for hours with no output to count.
        let name = Some(names.join(",")).filter(|names| !names.contains(',')).unwrap_or_default();
        let Ok(Some(mut decoder)) = ContentDecoder::new(&name) else { return Ok(()) };
        decoder.push(body.bytes());
        decoder.end();
        let mut decoded = RequestBody::new(&self.memory);
        let result = loop {
            let Ok(part) = decoder.next_part() else { return Ok(()) };
            let pushed = decoded.push(&part, self.network.body_limit);
            if part.is_empty() || pushed.is_err() {
                break pushed;
            }
            tokio::task::yield_now().await;
        };
        headers.remove(header::CONTENT_ENCODING);
        headers.remove(header::CONTENT_LENGTH);
        *body = decoded;
        result
    }
}

fn refusal_of(error: &BodyError, limit: usize) -> Refusal {
    let size = |bytes: usize| ByteSize(bytes as u64);
    match error {
        BodyError::Gone => Refusal::new(400, Code::BadRequest, "the request broke off"),
        BodyError::TooLarge if limit == MAX_REQUEST => {
            Refusal::new(413, Code::BodyLimit, format!("the request is over the fixed limit of {}", size(limit)))
        }
        BodyError::TooLarge => {
            Refusal::new(413, Code::BodyLimit, format!("the request is over the `body` limit of {}", size(limit)))
        }
        BodyError::NoMemory => {
            let reason = format!("the requests under way are larger than {} together", size(MAX_BUFFERED));
            Refusal::new(429, Code::BodyLimit, reason)
        }
    }
}

/// The URL of a request, and why it cannot be sent there, if it cannot. A host in the request's target is ignored.
fn locate(parts: &Parts, dialled: &Dialled) -> Option<(Url, Option<Refusal>)> {
    let scheme = if dialled.tls_name.is_some() { "https" } else { "http" };
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
    let has_path = target.starts_with('/');
    let url_at =
        |authority: &str| Url::parse(&format!("{scheme}://{authority}{}", if has_path { target } else { "/" })).ok();
    let connected = url_at(&dialled.authority())?;
    let named = match parts.headers.get_all(header::HOST).iter().collect::<Vec<_>>()[..] {
        [] => Some(connected.clone()),
        [host] => Authority::try_from(host.as_bytes()).ok().and_then(|host| url_at(host.as_str())),
        _ => None,
    };
    let Some(url) = named else {
        return Some((
            connected,
            Some(Refusal::new(400, Code::BadRequest, "the request does not name one valid host")),
        ));
    };
    let name = |url: &Url| url.host_str().unwrap_or_default().trim_end_matches('.').to_owned();
    let is_elsewhere = url.port_or_known_default() != connected.port_or_known_default()
        || dialled.tls_name.is_some() && name(&url) != name(&connected);
    let refusal = if is_elsewhere {
        let reason =
            format!("the `Host` header does not name {}, to which the connection was made", dialled.authority());
        Some(Refusal::new(403, Code::NotGranted, reason))
    } else if !has_path && parts.method != Method::CONNECT {
        Some(Refusal::new(400, Code::BadRequest, "the request's target is not a path"))
    } else if asks_for_websocket(&parts.headers) {
        Some(Refusal::new(426, Code::BadRequest, "WebSockets are not passed on; use plain requests"))
    } else {
        None
    };
    Some((url, refusal))
}
