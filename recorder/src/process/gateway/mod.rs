//! The loopback server that stands in for the model providers, or as a proxy for every server, while an outside
//! process runs.

mod body;
mod connection;
mod env_files;
mod forward;
mod links;
mod listener;
mod relay;
mod routes;
mod server;
mod upstreams;
mod variables;

use bytes::Bytes;
use http::{HeaderMap, Method};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use url::Url;
pub use verbatim_egress::MAX_REQUEST;
use verbatim_egress::{names_other_host, without_content_encoding};
use verbatim_format::http::Head;
use verbatim_providers::{Provider, api_of_path, error_body};

pub(crate) use self::body::{BodyError, RequestBody};
pub(crate) use self::connection::{accept, serve_connection};
pub(crate) use self::forward::Forwarder;
pub use self::listener::Listener;
pub(crate) use self::relay::Relay;
pub(crate) use self::server::Gateway;
pub(crate) use self::upstreams::Upstreams;
pub use self::upstreams::{AWS_KEYS, ProviderSettings, SetInFile, key_variables, providers_set_in_files};
use crate::process::proxy::Connection;

/// Why a call for which [`HttpCall::is_model_websocket`] holds gets status 426.
pub const NO_MODEL_WEBSOCKET: &str = "a WebSocket to a model's API cannot be recorded; use plain requests";

/// A request as the command made it.
#[derive(Clone)]
pub struct HttpCall {
    /// The method.
    pub method: Method,
    /// The real URL. None if the command used a base URL whose upstream is not known.
    pub url: Option<Url>,
    /// The URL's path and query. With no URL, it is what follows the base URL.
    pub path: String,
    /// Every header.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
    /// The provider whose keys take the place of their placeholders.
    pub provider: Option<&'static Provider>,
    /// Whether it came as a request to a proxy, and not at a base URL.
    pub is_intercepted: bool,
    /// The command's end of a WebSocket, if the request asks for one.
    pub upgrade: Option<Upgrade>,
}

impl HttpCall {
    /// The call as it is recorded, for a replay to compare. Its body is decompressed, and it has a `Host` only if that
    /// is sent and names another server than the URL does.
    pub fn plain(&self) -> Self {
        let (mut headers, body) = without_content_encoding(&self.headers, &self.body);
        if !self.is_intercepted || !self.url.as_ref().is_some_and(|url| names_other_host(url, &headers)) {
            headers.remove(http::header::HOST);
        }
        Self { headers, body, ..self.clone() }
    }

    /// The method and URL, as a step names them.
    pub fn target(&self) -> String {
        format!("{} {}", self.method, self.url.as_ref().map_or(&*self.path, Url::as_str))
    }

    /// Whether it asks for a WebSocket where plain requests do the same. A client that gets 426 falls back to those.
    pub fn is_model_websocket(&self) -> bool {
        self.upgrade.is_some() && api_of_path(&self.path).is_some()
    }
}

/// A connection of the command that leaves HTTP if its request is answered with status 101.
#[derive(Clone)]
pub struct Upgrade {
    pending: OnUpgrade,
    stop: CancellationToken,
}

impl Upgrade {
    async fn connection(self) -> Option<Connection> {
        let upgraded = self.stop.run_until_cancelled(self.pending).await?.ok()?;
        Some(Connection { stream: Box::new(TokioIo::new(upgraded)), stop: self.stop })
    }
}

enum ResponsePart {
    /// With the length to announce, if any.
    Head(Head, Option<u64>),
    Bytes(Bytes),
    End,
}

/// Sends a response to the command. If it is dropped before [`Self::end`], the connection breaks after what was sent.
///
/// Sending to a caller who has gone does nothing.
pub struct Responder(mpsc::Sender<ResponsePart>);

impl Responder {
    /// Sends the status and headers, without any `content-length` among them.
    pub async fn head(&self, head: Head) {
        self.head_with_length(head, None).await;
    }

    /// The same, with the length of the body if that is known.
    pub async fn head_with_length(&self, head: Head, length: Option<u64>) {
        let _ = self.0.send(ResponsePart::Head(head, length)).await;
    }

    /// Sends the next bytes of the body.
    pub async fn bytes(&self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            let _ = self.0.send(ResponsePart::Bytes(bytes.into())).await;
        }
    }

    /// Ends the body properly.
    pub async fn end(self) {
        let _ = self.0.send(ResponsePart::End).await;
    }

    /// Waits for `work`. Gives None if the caller goes away first.
    pub async fn while_wanted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.0.closed() => None,
            value = work => Some(value),
        }
    }

    /// Sends an error of Verbatim's own, in the provider's shape. The client is told to retry only after a 429 or a 502.
    pub async fn fail(self, status: u16, path: &str, message: &str) {
        let mut headers = vec![("content-type".into(), b"application/json".into())];
        if !matches!(status, 429 | 502) {
            headers.push(("x-should-retry".into(), b"false".into()));
        }
        self.head(Head { status, headers }).await;
        self.bytes(error_body(api_of_path(path), &format!("verbatim: {message}"))).await;
        self.end().await;
    }
}
