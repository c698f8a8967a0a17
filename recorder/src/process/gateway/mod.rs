//! The loopback server that stands in for the model providers while an outside process runs.

mod decoder;
mod forward;
mod provider;
mod server;

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderMap, Method, header};
use tokio::sync::mpsc;
use verbatim_egress::credentials::{CREDENTIAL, names_a_secret};
use verbatim_format::http::Head;
use verbatim_providers::{Provider, api_of_path, decode_content, error_body};

pub use self::forward::Forwarder;
pub use self::provider::{ProviderSettings, Upstreams};
pub use self::server::Gateway;

/// Of one request, compressed or not. The providers' own limits are lower.
pub const MAX_REQUEST: usize = 256 << 20;

/// A request as the command made it.
#[derive(Clone)]
pub struct ModelCall {
    pub provider: &'static Provider,
    pub method: Method,
    /// What follows the base URL, with the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl ModelCall {
    /// The form that is recorded and compared. It is not compressed, so that scrubbing, sharing and erasure see its text.
    pub fn plain(&self) -> Self {
        let (mut headers, mut body) = (self.headers.clone(), self.body.clone());
        if let Some(encoding) = self.headers.get(header::CONTENT_ENCODING).and_then(|value| value.to_str().ok())
            && let Ok(Cow::Owned(decoded)) = decode_content(encoding, &self.body, MAX_REQUEST)
        {
            headers.remove(header::CONTENT_ENCODING);
            body = decoded.into();
        }
        Self { provider: self.provider, method: self.method.clone(), path: hide_query(&self.path), headers, body }
    }
}

/// Replaces the value of each query parameter that is named like a credential.
pub fn hide_query(url: &str) -> String {
    let Some((path, query)) = url.split_once('?') else { return url.into() };
    let hide = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if names_a_secret(name) => format!("{name}={CREDENTIAL}"),
        _ => pair.into(),
    };
    format!("{path}?{}", query.split('&').map(hide).collect::<Vec<_>>().join("&"))
}

enum Part {
    Head(Head),
    Bytes(Bytes),
    End,
}

/// The way back to the caller. Dropped before [`Self::end`], it breaks the connection after what was sent.
///
/// Sending to a caller who has gone does nothing.
pub struct Responder(mpsc::Sender<Part>);

impl Responder {
    pub async fn head(&self, head: Head) {
        let _ = self.0.send(Part::Head(head)).await;
    }

    pub async fn bytes(&self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            let _ = self.0.send(Part::Bytes(bytes.into())).await;
        }
    }

    pub async fn end(self) {
        let _ = self.0.send(Part::End).await;
    }

    /// None if the caller goes away first.
    pub async fn while_wanted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.0.closed() => None,
            value = work => Some(value),
        }
    }

    /// An error of Verbatim's own, in the provider's shape. Only a 502 is worth another try.
    pub async fn fail(self, status: u16, path: &str, message: &str) {
        let mut headers = vec![("content-type".into(), b"application/json".into())];
        if status != 502 {
            headers.push(("x-should-retry".into(), b"false".into()));
        }
        self.head(Head { status, headers }).await;
        self.bytes(error_body(api_of_path(path), &format!("verbatim: {message}"))).await;
        self.end().await;
    }
}
