//! The loopback server that stands in for the model providers while an outside process runs.

mod body;
mod connection;
mod forward;
mod relay;
mod server;
mod upstreams;

use bytes::Bytes;
use http::{HeaderMap, Method};
use tokio::sync::mpsc;
pub use verbatim_egress::MAX_REQUEST;
use verbatim_egress::without_content_encoding;
use verbatim_format::http::Head;
use verbatim_providers::{Provider, api_of_path, error_body};

pub(crate) use self::body::{BodyError, RequestBody};
pub(crate) use self::connection::{accept, serve_connection};
pub(crate) use self::forward::Forwarder;
pub(crate) use self::relay::Relay;
pub(crate) use self::server::Gateway;
pub use self::upstreams::ProviderSettings;
pub(crate) use self::upstreams::Upstreams;

/// A request as the command made it.
#[derive(Clone)]
pub struct ModelCall {
    /// The provider whose base URL the command used.
    pub provider: &'static Provider,
    /// The method.
    pub method: Method,
    /// What follows the base URL, with the query.
    pub path: String,
    /// Every header.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
}

impl ModelCall {
    /// The call with its body decompressed, as it is recorded, for a replay to compare.
    pub fn plain(&self) -> Self {
        let (headers, body) = without_content_encoding(&self.headers, &self.body);
        Self { provider: self.provider, method: self.method.clone(), path: self.path.clone(), headers, body }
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
