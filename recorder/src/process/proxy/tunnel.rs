//! Finds out what a command sends through a `CONNECT` tunnel, and ends the TLS around HTTP.

use std::io::{self, Cursor};
use std::time::Duration;

use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use url::Url;
use verbatim_egress::net::Stream;

use super::{Authority, TLS_HANDSHAKE};

/// On a port other than HTTP's own, a client that is silent for this long is taken to wait for the server's greeting.
const GREETING_WAIT: Duration = Duration::from_secs(5);
const MAX_OPENING: usize = 64 << 10;

/// A connection of the command that no longer carries HTTP.
pub struct Connection {
    pub(crate) stream: Box<dyn Stream>,
    /// Cancelled when the gateway stops.
    pub(crate) stop: CancellationToken,
}

impl Connection {
    /// Passes bytes both ways until either side, or the session, has ended.
    pub(crate) async fn relay(mut self, mut server: Box<dyn Stream>) {
        self.stop.run_until_cancelled(tokio::io::copy_bidirectional(&mut self.stream, &mut server)).await;
    }
}

/// A tunnel whose content cannot be recorded.
pub struct Tunnel {
    /// The host and port. The scheme is `https` if the proxy has ended the command's TLS.
    pub origin: Url,
    /// The command's end, or why its TLS handshake with the proxy failed.
    pub connection: Result<Connection, String>,
}

impl Tunnel {
    /// The tunnel as its step names it, such as `tcp connect example.com:22`.
    pub fn attempt(&self) -> String {
        let port = self.origin.port_or_known_default().unwrap_or_default();
        format!("tcp connect {}:{port}", self.origin.host_str().unwrap_or_default())
    }
}

/// What a tunnel carries.
pub(crate) enum Content {
    /// Requests to this origin.
    Http(Url, Box<dyn Stream>),
    Other(Tunnel),
}

/// A stream, and the bytes that have been read from it only to look at them.
struct Peeked {
    stream: Box<dyn Stream>,
    seen: Vec<u8>,
}

impl Peeked {
    fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, seen: Vec::new() }
    }

    /// Reads until `decide` has an answer. Gives None if the client stops sending first.
    async fn read_until<T>(&mut self, port: u16, decide: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
        let wait = if matches!(port, 80 | 443) { Duration::MAX } else { GREETING_WAIT };
        loop {
            if let Some(decision) = decide(&self.seen) {
                return Some(decision);
            }
            self.seen.reserve(4096);
            let read = tokio::time::timeout(wait, self.stream.read_buf(&mut self.seen)).await.ok()?;
            if !matches!(read, Ok(1..)) || self.seen.len() > MAX_OPENING {
                return None;
            }
        }
    }

    /// Whether the client has left without a byte. Clients open connections ahead of need.
    async fn is_unused(&mut self) -> bool {
        let read = tokio::time::timeout(Duration::ZERO, self.stream.read_buf(&mut self.seen)).await;
        read.is_ok() && self.seen.is_empty()
    }

    fn rewind(self) -> Box<dyn Stream> {
        let (reader, writer) = tokio::io::split(self.stream);
        Box::new(tokio::io::join(Cursor::new(self.seen).chain(reader), writer))
    }
}

/// Whether a stream begins with a request of HTTP/1. None if more bytes are needed to tell.
fn is_http(bytes: &[u8]) -> Option<bool> {
    if !bytes.first()?.is_ascii_uppercase() {
        return Some(false);
    }
    let line = &bytes[..bytes.iter().position(u8::is_ascii_control)?];
    Some(line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0"))
}

/// Whether a stream begins a TLS handshake after which HTTP/1.1 may follow. None if more bytes are needed to tell.
fn may_be_https(mut bytes: &[u8]) -> Option<bool> {
    if *bytes.first()? != TLS_HANDSHAKE {
        return Some(false);
    }
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut bytes).is_ok_and(|length| length > 0) {
        match acceptor.accept() {
            Ok(Some(hello)) => {
                return Some(hello.client_hello().alpn().is_none_or(|mut names| names.any(|name| name == b"http/1.1")));
            }
            Ok(None) => {}
            Err(_) => return Some(false),
        }
    }
    None
}

/// Reads the start of a tunnel to `target`, a host and port. Gives None if the client leaves without using it.
pub(crate) async fn open(
    stream: Box<dyn Stream>,
    target: &str,
    authority: &Authority,
    stop: CancellationToken,
) -> Option<Content> {
    let mut origin = Url::parse(&format!("http://{target}")).ok()?;
    let port = origin.port_or_known_default()?;
    let mut peeked = Peeked::new(stream);
    let is_https = peeked.read_until(port, may_be_https).await;
    if is_https == Some(true) {
        origin = Url::parse(&format!("https://{target}")).ok()?;
        let server = authority.server_for(origin.host_str()?.trim_matches(['[', ']']).trim_end_matches('.'));
        let handshake = async { TlsAcceptor::from(server.map_err(io::Error::other)?).accept(peeked.rewind()).await };
        match handshake.await {
            Ok(stream) if stream.get_ref().1.alpn_protocol().is_some() => {
                return Some(Content::Http(origin, Box::new(stream)));
            }
            Ok(stream) => peeked = Peeked::new(Box::new(stream)),
            Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::Other) => {
                return Some(Content::Other(Tunnel { origin, connection: Err(error.to_string()) }));
            }
            Err(_) => return None,
        }
    }
    // A client that has been silent once is not waited for again.
    if is_https.is_some() && peeked.read_until(port, is_http).await == Some(true) {
        return Some(Content::Http(origin, peeked.rewind()));
    }
    if peeked.is_unused().await {
        return None;
    }
    Some(Content::Other(Tunnel { origin, connection: Ok(Connection { stream: peeked.rewind(), stop }) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_request_line_is_taken_for_http() {
        let line = b"GET /a HTTP/1.1\r\n";
        assert!((0..line.len() - 1).all(|length| is_http(&line[..length]).is_none()));
        assert_eq!(is_http(line), Some(true));
        for other in ["SSH-2.0-x\r\n", "PRI * HTTP/2.0\r\n", "\0\0\0\x08", "*1"] {
            assert_eq!(is_http(other.as_bytes()), Some(false), "{other}");
        }
    }
}
