//! Serves one connection of a contained process: TLS or plain HTTP on any port, and DNS on its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioTimer;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use verbatim_egress::net::Stream;

use super::{NetworkHandler, Server, dns};
use crate::process::gateway::serve_connection;
use crate::process::proxy::TLS_HANDSHAKE;

/// How long a client has to send its first byte and finish its handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a connection may wait for the head of its next request. Common clients close theirs sooner.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD: usize = 64 << 10;

/// What a client has dialled.
pub(super) struct Dialled {
    pub address: SocketAddr,
    /// With TLS, the name that the client asked for, or else the address.
    pub tls_name: Option<String>,
}

impl Dialled {
    /// The host and port, as a URL writes them.
    pub fn authority(&self) -> String {
        match &self.tls_name {
            Some(name) if !name.contains(':') => format!("{name}:{}", self.address.port()),
            _ => self.address.to_string(),
        }
    }

    fn attempt(&self) -> String {
        format!("tcp connect {}", self.authority())
    }
}

impl<H: NetworkHandler> Server<H> {
    pub(super) async fn connection(self: Arc<Self>, mut stream: TcpStream, slot: OwnedSemaphorePermit) {
        let Ok(address) = stream.local_addr() else { return };
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let mut dialled = Dialled { address, tls_name: None };
        if address.port() == dns::PORT {
            let attempt = dialled.attempt();
            while let Ok(Ok(())) = timeout(HANDSHAKE_TIMEOUT, self.answer_on_stream(&mut stream, &attempt)).await {}
            return;
        }
        let reason = match timeout(HANDSHAKE_TIMEOUT, self.handshake(stream, &mut dialled)).await {
            Ok(Ok(stream)) => return self.speak_http(stream, Arc::new(dialled), Arc::new(slot)).await,
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => "only HTTP and HTTPS are passed on, and no request came".into(),
        };
        self.handler.refused_connection(&dialled.attempt(), &reason);
    }

    async fn handshake(&self, stream: TcpStream, dialled: &mut Dialled) -> anyhow::Result<Box<dyn Stream>> {
        const FAILED: &str = "the TLS handshake failed";
        let mut first = [0];
        if stream.peek(&mut first).await.is_err() || first != [TLS_HANDSHAKE] {
            return Ok(Box::new(stream));
        }
        let hello = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream).await.context(FAILED)?;
        let name = hello.client_hello().server_name().map(|name| name.trim_end_matches('.').to_owned());
        let name = dialled.tls_name.insert(name.unwrap_or_else(|| dialled.address.ip().to_string()));
        let server = self.network.authority.server_for(name).context(FAILED)?;
        Ok(Box::new(hello.into_stream(server).await.context(FAILED)?))
    }

    async fn speak_http(
        self: Arc<Self>,
        stream: Box<dyn Stream>,
        dialled: Arc<Dialled>,
        slot: Arc<OwnedSemaphorePermit>,
    ) {
        let has_request = AtomicBool::new(false);
        let start = |request, out| {
            has_request.store(true, Ordering::Relaxed);
            let answered = self.clone().request(request, dialled.clone(), out);
            // A client that hangs up and connects again must not have more requests under way for it.
            let slot = slot.clone();
            self.tasks.spawn(async move {
                answered.await;
                drop(slot);
            });
        };
        let mut builder = Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_header_size(MAX_HEAD);
        let ended = serve_connection(builder, stream, start).await;
        let has_request = has_request.load(Ordering::Relaxed);
        let problem = match ended {
            Err(error) if error.is_parse_too_large() => "the head of its request is too large",
            Err(error) if error.is_parse() || error.is_incomplete_message() && !has_request => "what came is neither",
            // Clients open TLS connections ahead of need, and close them unused.
            _ if has_request || dialled.tls_name.is_some() => return,
            _ => "no request came",
        };
        self.handler
            .refused_connection(&dialled.attempt(), &format!("only HTTP and HTTPS are passed on, and {problem}"));
    }
}
