//! Listens on loopback, admits only callers with the run's token, and hands their requests to a back end.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use http::header;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1::Builder;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use verbatim_egress::MAX_REQUEST;
use verbatim_egress::credentials::KnownCredentials;
use verbatim_egress::placeholders::TOKEN_PREFIX;
use verbatim_egress::scrub::Credential;
use verbatim_format::{Hex, os};
use verbatim_providers::Provider;

use super::{BodyError, ModelCall, RequestBody, Responder, accept, serve_connection};
use crate::process::Backend;

/// Further connections wait until one of these closes.
const MAX_CONNECTIONS: usize = 4096;
/// The bytes that the bodies of all requests under way may hold together.
const MAX_BUFFERED: usize = 4 * MAX_REQUEST;

pub(crate) struct Gateway {
    address: SocketAddr,
    token: String,
}

impl Gateway {
    /// A gateway that the command reaches at `address`. Its token is added to `secrets`.
    pub fn at(address: SocketAddr, secrets: &KnownCredentials) -> Self {
        let token = format!("{TOKEN_PREFIX}{}", Hex::<16>(os::random()));
        secrets.add([Credential::new("", &token)]);
        Self { address, token }
    }

    /// The token is in the path, since a base URL is all that every SDK lets us set.
    pub fn base_url(&self, provider: &Provider) -> String {
        format!("http://{}/{}/{}", self.address, self.token, provider.name)
    }

    /// Dropping this closes every connection. Calls that are under way go on in `tasks` until they notice.
    pub async fn serve(self, listener: TcpListener, backend: Arc<impl Backend>, tasks: TaskTracker) -> Infallible {
        let token = blake3::hash(self.token.as_bytes());
        let admission = Arc::new(Admission { token, backend, memory: Semaphore::new(MAX_BUFFERED) });
        let mut connections = tokio::task::JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
            let stream = accept(&listener).await;
            let admission = admission.clone();
            let tasks = tasks.clone();
            let start = move |request, out| drop(tasks.spawn(admission.clone().admit(request, out)));
            connections.spawn(serve_connection(Builder::new(), stream, start));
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

impl<B: Backend> Admission<B> {
    async fn admit(self: Arc<Self>, request: http::Request<Incoming>, out: Responder) {
        let (mut parts, mut incoming) = request.into_parts();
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
        let mut body = RequestBody::new(&self.memory);
        let is_too_large = incoming.size_hint().lower() > MAX_REQUEST as u64;
        match if is_too_large { Err(BodyError::TooLarge) } else { body.read(&mut incoming, MAX_REQUEST).await } {
            Ok(()) => {}
            Err(BodyError::Gone) => return,
            Err(BodyError::TooLarge) => {
                let cause = "a request was larger than 256 MiB";
                self.backend.refused_request(&format!("{} /{route}", parts.method), cause);
                return out.fail(413, path, cause).await;
            }
            // A lack of memory passes, and the client is told to try again.
            Err(BodyError::NoMemory) => {
                return out.fail(429, path, "the requests under way were larger than 1 GiB together").await;
            }
        }
        let (body, _memory) = body.into_parts();
        // The body is whole by now, and goes on with no trailers.
        parts.headers.remove(header::EXPECT);
        parts.headers.remove(header::TRAILER);
        let call = ModelCall { provider, method: parts.method, path: path.into(), headers: parts.headers, body };
        self.backend.secrets().learn_from_request(&call.headers, &call.path);
        self.backend.exchange(call, out).await;
    }
}
