//! The network that a contained process sees: every name and address leads to sockets that the host serves.
//!
//! It knows nothing of journals, so that a replay can serve the same network from its tape.

mod connection;
mod dns;
mod ports;
mod request;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::Result;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;
use verbatim_egress::hosts::Pattern;
use verbatim_egress::{MAX_REQUEST, Request};
use verbatim_format::{Code, Grants, HostGrant};
use verbatim_isolation::{Listener, Mount};

use crate::process::gateway::{Responder, accept};
use crate::process::proxy::Authority;

#[doc(hidden)]
pub use self::dns::answer_query;

/// How much of a refused request's body is recorded.
pub const MAX_REFUSED_BODY: usize = 1 << 20;
/// Further connections wait until one of these has closed and its request has ended.
const MAX_CONNECTIONS: usize = 256;
/// The bytes that the bodies of all requests under way may hold together.
const MAX_BUFFERED: usize = 2 * MAX_REQUEST;

const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Where the libraries of other distributions look for that file.
const CERTIFICATE_LINKS: [&str; 3] =
    ["/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt"];
/// These reach the programs that bring certificates of their own. The audit allows a contained process no others.
const CERTIFICATE_VARIABLES: [&str; 6] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"];

/// Answers what a contained process asks of its network.
pub trait NetworkHandler: Send + Sync + 'static {
    /// Answers a whole request, whose body is decoded. No grant has been checked.
    fn request(&self, request: Request, out: Responder) -> impl Future<Output = ()> + Send;

    /// Answers a request that cannot be sent whatever is granted. It has as much of its body as was kept.
    fn refused_request(&self, request: Request, refusal: Refusal, out: Responder) -> impl Future<Output = ()> + Send;

    /// A connection or datagram held no request. `attempt` is like `tcp connect 192.0.2.1:443`.
    fn refused_connection(&self, attempt: &str, reason: &str);

    /// A name that no grant covers was looked up. It got the same answer as any other.
    fn refused_lookup(&self, name: &str);
}

/// Why a request is not sent.
pub struct Refusal {
    /// The status to answer with.
    pub status: u16,
    /// The kind of refusal.
    pub code: Code,
    /// The explanation.
    pub reason: String,
    /// How many bytes of the body were not kept.
    pub unread: u64,
}

impl Refusal {
    /// The refusal of a request whose whole body is at hand.
    pub fn new(status: u16, code: Code, reason: impl Into<String>) -> Self {
        Self { status, code, reason: reason.into(), unread: 0 }
    }
}

/// The network of one sandbox.
pub struct Network {
    pub(crate) authority: Arc<Authority>,
    granted: Vec<Pattern>,
    tcp_addresses: Vec<SocketAddr>,
    body_limit: usize,
}

/// What every connection shares.
struct Server<H> {
    network: Network,
    handler: Arc<H>,
    tasks: TaskTracker,
    /// Has a permit for each byte of [`MAX_BUFFERED`].
    memory: Semaphore,
}

impl Network {
    /// Makes the certificate authority, and chooses the addresses to listen on.
    pub fn new(grants: &Grants) -> Result<Self> {
        let patterns = |granted: &[HostGrant]| -> Result<Vec<Pattern>> {
            granted.iter().map(|grant| grant.host.parse().map_err(anyhow::Error::msg)).collect()
        };
        let hosts = patterns(&grants.hosts)?;
        let local = patterns(&grants.local)?;
        Ok(Self {
            authority: Arc::new(Authority::new()?),
            tcp_addresses: ports::tcp_addresses(&hosts, &local),
            granted: hosts.into_iter().chain(local).collect(),
            body_limit: grants.limits.body.min(MAX_REQUEST as u64) as usize,
        })
    }

    /// The sockets to bind inside. [`Self::serve`] takes them in this order.
    pub fn listeners(&self) -> Vec<Listener> {
        let streams = self.tcp_addresses.iter().copied().map(Listener::Tcp);
        streams.chain([Listener::Udp(ports::wildcard(dns::PORT))]).collect()
    }

    /// The files that lead a program to this network's names and certificates.
    pub fn mounts(&self) -> Vec<Mount> {
        let files = [
            ("/etc/resolv.conf", "nameserver 127.0.0.1\n"),
            ("/etc/hosts", "127.0.0.1 localhost verbatim\n::1 localhost\n"),
            ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"),
            (CERTIFICATES, self.authority.pem()),
        ];
        let files = files.map(|(at, contents)| Mount::File { at: at.into(), contents: contents.into() });
        let links = CERTIFICATE_LINKS.map(|at| Mount::Link { at: at.into(), target: CERTIFICATES.into() });
        files.into_iter().chain(links).collect()
    }

    /// The variables that name the certificates.
    pub fn variables(&self) -> Vec<(String, String)> {
        CERTIFICATE_VARIABLES.map(|name| (name.into(), CERTIFICATES.into())).into()
    }

    /// Dropping this closes every connection. Requests that are under way go on in `tasks` until they notice.
    pub async fn serve(
        self,
        sockets: Vec<OwnedFd>,
        handler: Arc<impl NetworkHandler>,
        tasks: TaskTracker,
    ) -> Infallible {
        let listeners = self.listeners();
        let server = Arc::new(Server { network: self, handler, tasks, memory: Semaphore::new(MAX_BUFFERED) });
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut loops = JoinSet::new();
        for (listener, socket) in listeners.iter().zip(sockets) {
            // A socket that cannot be served is closed, and then reaches nothing.
            if rustix::io::ioctl_fionbio(&socket, true).is_err() {
                continue;
            }
            if matches!(listener, Listener::Udp(_)) {
                let _ = UdpSocket::from_std(socket.into())
                    .map(|socket| loops.spawn(server.clone().answer_datagrams(socket)));
            } else {
                let listener = TcpListener::from_std(socket.into());
                let _ = listener.map(|listener| loops.spawn(server.clone().listen(listener, slots.clone())));
            }
        }
        std::future::pending().await
    }
}

impl<H: NetworkHandler> Server<H> {
    async fn listen(self: Arc<Self>, listener: TcpListener, slots: Arc<Semaphore>) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            let stream = accept(&listener).await;
            let slot = slots.clone().acquire_owned().await.expect("the semaphore is never closed");
            connections.spawn(self.clone().connection(stream, slot));
        }
    }
}
