//! Posts to a URL that the user named, such as that of a collector or a witness.

use std::error::Error;
use std::time::Duration;

use http::HeaderMap;
use url::{Position, Url};

/// This covers the lookup, the connection and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a request got no complete response. It never holds the URL's path or query, which may contain a token.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RequestError(pub String);

pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The body was longer than the limit, and the rest was not read.
    pub is_truncated: bool,
}

/// A client for one URL. It follows no redirect and uses no proxy, so data goes only where the user said.
pub struct HttpClient {
    url: Url,
    client: reqwest::Client,
}

impl HttpClient {
    pub fn new(mut url: Url) -> Result<Self, RequestError> {
        // reqwest would send these as a header. Setting them fails only for a URL that cannot have them.
        let _ = url.set_username("").and(url.set_password(None));
        let mut builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT);
        if url.scheme() == "http" {
            // Plain HTTP must work on a machine that has no root certificates.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(|error| failure("cannot set up TLS", error))?;
        Ok(Self { url, client })
    }

    /// Reads at most `limit` bytes of the response's body.
    pub async fn post(&self, headers: HeaderMap, body: String, limit: usize) -> Result<Response, RequestError> {
        let host = &self.url[Position::BeforeHost..Position::AfterPort];
        let sent = self.client.post(self.url.clone()).headers(headers).body(body).send().await;
        let mut response = sent.map_err(|error| match error.is_connect() {
            true => failure(&format!("cannot connect to {host}"), error),
            false => failure(&format!("{host} gave no answer"), error),
        })?;
        let mut body = Vec::new();
        while body.len() <= limit
            && let Some(bytes) = response.chunk().await.map_err(|error| failure("the response was cut short", error))?
        {
            body.extend_from_slice(&bytes);
        }
        let is_truncated = body.len() > limit;
        body.truncate(limit);
        Ok(Response { status: response.status().as_u16(), headers: response.headers().clone(), body, is_truncated })
    }
}

/// Keeps only the innermost cause, since the outer ones name the layers of the library.
fn failure(what: &str, error: reqwest::Error) -> RequestError {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    RequestError(format!("{what}: {cause}"))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// Posts to a server that answers once, with these bytes.
    async fn post_to_server(response: &'static str, limit: usize) -> Result<Response, RequestError> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/?token=hidden", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut request = Vec::new();
            while !request.ends_with(b"ping") {
                request.push(stream.read_u8().await.unwrap());
            }
            stream.write_all(response.as_bytes()).await.unwrap();
        });
        HttpClient::new(url.parse().unwrap())?.post(HeaderMap::new(), "ping".into(), limit).await
    }

    #[tokio::test]
    async fn a_redirect_is_not_followed() {
        let redirect = "HTTP/1.1 307 Moved\r\nlocation: /other\r\ncontent-length: 0\r\n\r\n";
        assert_eq!(post_to_server(redirect, 10).await.unwrap().status, 307);
    }

    #[tokio::test]
    async fn a_body_is_read_only_up_to_the_limit() {
        for (limit, body, is_truncated) in [(4, "abcd", false), (3, "abc", true)] {
            let response = post_to_server("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nabcd", limit).await.unwrap();
            assert_eq!((&response.body[..], response.is_truncated), (body.as_bytes(), is_truncated));
        }
    }

    #[tokio::test]
    async fn an_error_does_not_show_the_query() {
        let message = post_to_server("", 10).await.err().unwrap().to_string();
        assert!(message.contains("gave no answer") && !message.contains("hidden"), "{message}");
    }
}
