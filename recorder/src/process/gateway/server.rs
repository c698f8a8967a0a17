//! Listens on loopback, admits only callers with the run's token, and hands their requests to a back end.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::*;
use http::request::Parts;
use http::{Method, header};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use url::{Position, Url};
use verbatim_egress::credentials::KnownCredentials;
use verbatim_egress::placeholders::TOKEN_PREFIX;
use verbatim_egress::scrub::Credential;
use verbatim_egress::{MAX_REQUEST, asks_for_websocket};
use verbatim_format::http::Head;
use verbatim_format::{Hex, os};
use verbatim_providers::Provider;

use super::links::Links;
use super::routes::{Route, Routes};
use super::variables::base_url_variables;
use super::{BodyError, HttpCall, ProviderSettings, RequestBody, Responder, Upgrade, accept, serve_connection};
use crate::process::Backend;
use crate::process::proxy::{self, Authority, Content};

/// Further connections wait until one of these closes.
const MAX_CONNECTIONS: usize = 4096;
/// The bytes that the bodies of all requests under way may hold together.
const MAX_BUFFERED: usize = 4 * MAX_REQUEST;
const PROXY_USER: &str = "verbatim";
const NOT_SERVED: &str = "this gateway serves only the command that it was started for";

/// Serves base URLs and, if it intercepts, the requests that clients make of a proxy.
#[derive(Clone)]
pub(crate) struct Gateway {
    routes: Routes,
    /// None unless it intercepts.
    authority: Option<Arc<Authority>>,
}

impl Gateway {
    /// A gateway that the command reaches at `address`. Its token is added to `secrets`.
    pub fn at(
        address: SocketAddr,
        settings: Option<ProviderSettings>,
        authority: Option<Arc<Authority>>,
        secrets: &KnownCredentials,
    ) -> Self {
        let token = format!("{TOKEN_PREFIX}{}", Hex::<16>(os::random()));
        secrets.add([Credential::new("", &token)]);
        Self { routes: Routes { address, token, settings }, authority }
    }

    /// The same gateway for other callers. Their token is added to `secrets`.
    pub fn with_new_token(&self, secrets: &KnownCredentials) -> Self {
        Self::at(self.routes.address, self.routes.settings.clone(), self.authority.clone(), secrets)
    }

    /// The value of `Proxy-Authorization` that admits a caller.
    pub fn authorization(&self) -> String {
        format!("Basic {}", BASE64_STANDARD.encode(format!("{PROXY_USER}:{}", self.routes.token)))
    }

    /// The files that the command needs, by name.
    pub fn files(&self) -> Vec<(&'static str, String)> {
        self.authority.iter().flat_map(|authority| proxy::files(authority)).collect()
    }

    /// The variables that lead a command here. It finds [`Self::files`] in `folder`.
    pub fn variables(&self, folder: &Path) -> Vec<(String, String)> {
        let Routes { address, token, settings } = &self.routes;
        if self.authority.is_none() {
            return base_url_variables(&self.routes);
        }
        let mut variables = proxy::variables(&format!("http://{PROXY_USER}:{token}@{address}"), folder);
        variables.extend(settings.iter().flat_map(ProviderSettings::missing_variables));
        variables
    }

    /// Dropping this closes every connection. Calls that are under way go on in `tasks` until they notice.
    pub async fn serve(self, listener: &TcpListener, backend: Arc<impl Backend>, tasks: TaskTracker) -> Infallible {
        let stop = CancellationToken::new();
        let _stop_on_drop = stop.clone().drop_guard();
        let server = Arc::new(Server { gateway: self, backend, tasks, stop, memory: Semaphore::new(MAX_BUFFERED) });
        let mut connections = tokio::task::JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                connections.join_next().await;
            }
            let stream = accept(listener).await;
            let server = server.clone();
            let start = move |request, out| drop(server.tasks.spawn(server.clone().admit(request, out)));
            connections.spawn(serve_connection(Builder::new(), stream, start));
        }
    }
}

/// What every connection shares.
struct Server<B> {
    gateway: Gateway,
    backend: Arc<B>,
    tasks: TaskTracker,
    /// Ends the connections that have left HTTP, or that carry it in a tunnel.
    stop: CancellationToken,
    /// Has a permit for each byte of [`MAX_BUFFERED`].
    memory: Semaphore,
}

/// Hashes compare in constant time.
fn is_equal(given: &[u8], wanted: &str) -> bool {
    blake3::hash(given) == blake3::hash(wanted.as_bytes())
}

fn path_of(parts: &Parts) -> String {
    let path = parts.uri.path_and_query().map_or("", |target| target.as_str());
    if path.starts_with('/') { path.into() } else { format!("/{path}") }
}

impl<B: Backend> Server<B> {
    async fn admit(self: Arc<Self>, request: http::Request<Incoming>, out: Responder) {
        // Only a request to a proxy names a host in its target.
        let Some((authority, target)) = self.gateway.authority.as_ref().zip(request.uri().authority()) else {
            return self.answer_at_base_url(request, out).await;
        };
        let given = request.headers().get(header::PROXY_AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        if !is_equal(given, &self.gateway.authorization()) {
            // Git sends its credentials only once it has been asked for them.
            let headers = vec![("proxy-authenticate".into(), b"Basic realm=\"verbatim\"".into())];
            out.head_with_length(Head { status: 407, headers }, Some(NOT_SERVED.len() as u64)).await;
            out.bytes(NOT_SERVED.into()).await;
            return out.end().await;
        }
        let target = target.as_str().rsplit('@').next().unwrap_or_default().to_owned();
        let scheme = request.uri().scheme_str().unwrap_or("http");
        let origin = Url::parse(&format!("{}://{target}", scheme.replacen("ws", "http", 1)));
        let Some(origin) = origin.ok().filter(|origin| matches!(origin.scheme(), "http" | "https")) else {
            let cause = "a request to the proxy named no HTTP or HTTPS server";
            self.backend.refused_request(&format!("{} {}", request.method(), request.uri()), cause);
            return out.fail(400, "", cause).await;
        };
        if request.method() != Method::CONNECT {
            return self.answer_at_origin(origin, request, out).await;
        }
        out.head(Head { status: 200, headers: Vec::new() }).await;
        out.end().await;
        let opening = async {
            let stream = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            proxy::open(Box::new(stream), &target, authority, self.stop.clone()).await
        };
        match self.stop.run_until_cancelled(opening).await.flatten() {
            Some(Content::Http(origin, stream)) => {
                let server = self.clone();
                let start = move |request, out| {
                    server.tasks.spawn(server.clone().answer_at_origin(origin.clone(), request, out));
                };
                self.stop.run_until_cancelled(serve_connection(Builder::new(), stream, start)).await;
            }
            Some(Content::Other(tunnel)) => self.backend.tunnel(tunnel).await,
            None => {}
        }
    }

    async fn answer_at_origin(self: Arc<Self>, origin: Url, request: http::Request<Incoming>, out: Responder) {
        let (parts, incoming) = request.into_parts();
        let path = path_of(&parts);
        let url = format!("{}{path}", &origin[..Position::BeforePath]);
        let route = Route { url: Url::parse(&url).ok(), provider: None, is_foreign: false };
        let target = format!("{} {url}", parts.method);
        if let Some((call, _memory, out)) = self.read(route, &path, &target, parts, incoming, out).await {
            self.backend.exchange(HttpCall { is_intercepted: true, ..call }, out).await;
        }
    }

    async fn answer_at_base_url(&self, request: http::Request<Incoming>, out: Responder) {
        let routes = &self.gateway.routes;
        let (parts, incoming) = request.into_parts();
        let whole = path_of(&parts);
        let whole = whole.trim_start_matches('/');
        let (given, rest) = whole.split_once('/').unwrap_or((whole, ""));
        if !is_equal(given.as_bytes(), &routes.token) {
            return out.fail(403, "", NOT_SERVED).await;
        }
        let (name, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let target = format!("{} /{rest}", parts.method);
        let Some(route) = routes.resolve(name, path) else {
            let variables: Vec<_> = Provider::all().map(|provider| provider.url_variables[0]).collect();
            let cause = format!("a request went to a path beneath neither {}", variables.join(" nor "));
            self.backend.refused_request(&target, &cause);
            return out.fail(404, path, &cause).await;
        };
        let path = route.url.as_ref().map_or(path, |url| &url[Position::BeforePath..]).to_owned();
        if let Some((call, _memory, out)) = self.read(route, &path, &target, parts, incoming, out).await {
            let (out, passing_on) = Links { routes, name, url: call.url.clone() }.around(out);
            tokio::join!(self.backend.exchange(call, out), passing_on);
        }
    }

    /// Reads a request's body, or refuses it under the name `target`. The permit is held while the call is in use.
    async fn read(
        &self,
        route: Route,
        path: &str,
        target: &str,
        mut parts: Parts,
        mut incoming: Incoming,
        out: Responder,
    ) -> Option<(HttpCall, tokio::sync::SemaphorePermit<'_>, Responder)> {
        let mut body = RequestBody::new(&self.memory);
        let is_too_large = incoming.size_hint().lower() > MAX_REQUEST as u64;
        match if is_too_large { Err(BodyError::TooLarge) } else { body.read(&mut incoming, MAX_REQUEST).await } {
            Ok(()) => {}
            Err(BodyError::Gone) => return None,
            Err(BodyError::TooLarge) => {
                let cause = "a request was larger than 256 MiB";
                self.backend.refused_request(target, cause);
                out.fail(413, path, cause).await;
                return None;
            }
            // A lack of memory passes, and the client is told to try again.
            Err(BodyError::NoMemory) => {
                out.fail(429, path, "the requests under way were larger than 1 GiB together").await;
                return None;
            }
        }
        let (body, memory) = body.into_parts();
        // The body is whole by now, and goes on with no trailers.
        for name in [header::EXPECT, header::TRAILER, header::PROXY_AUTHORIZATION] {
            parts.headers.remove(name);
        }
        if route.is_foreign {
            parts.headers.remove(header::AUTHORIZATION);
            parts.headers.remove(header::COOKIE);
        }
        // A client that follows a redirect may name the gateway's URL, and with it the token.
        let referer = parts.headers.get(header::REFERER).and_then(|value| value.to_str().ok());
        if referer.is_some_and(|url| url.contains(self.gateway.routes.token.as_str())) {
            parts.headers.remove(header::REFERER);
        }
        let pending = parts.extensions.remove().filter(|_| asks_for_websocket(&parts.headers));
        let call = HttpCall {
            method: parts.method,
            url: route.url,
            path: path.into(),
            headers: parts.headers,
            body,
            provider: route.provider,
            is_intercepted: false,
            upgrade: pending.map(|pending| Upgrade { pending, stop: self.stop.clone() }),
        };
        Some((call, memory, out))
    }
}
