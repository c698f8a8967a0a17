//! A request as its caller made it, and the checks that do not depend on any grant.

use std::borrow::Cow;

use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use url::{Position, Url};
use verbatim_format::Call;
use verbatim_format::http::{Headers, RequestDetail, Timeouts, split_target};
use verbatim_providers::decode_whole;

/// The largest request body of an outside process, compressed or not. The providers' own limits are lower.
pub const MAX_REQUEST: usize = 256 << 20;

/// An HTTP request. Its URL is parsed once, so that the URL which is checked is the URL which is sent.
#[derive(Clone)]
pub struct Request {
    /// The method.
    pub method: Method,
    /// Where it goes.
    pub url: Url,
    /// The path and query that are sent. A component's are sent as it wrote them, which `url` may have normalised.
    pub(crate) target: String,
    /// Whether a `Host` among the headers is sent. If not, that comes from the URL.
    pub(crate) keeps_host: bool,
    /// The framing headers come from the body, whatever is here.
    pub headers: HeaderMap,
    /// The whole body.
    pub body: Bytes,
    /// None unless a component made it.
    pub(crate) component: Option<ComponentOptions>,
}

/// What `wasi:http` adds to a request.
#[derive(Clone)]
pub(crate) struct ComponentOptions {
    pub timeouts: Timeouts,
    pub trailers: HeaderMap,
}

impl Request {
    /// A request for exactly this URL.
    pub fn new(method: Method, url: Url, headers: HeaderMap, body: Bytes) -> Self {
        Self {
            method,
            target: url[Position::BeforePath..Position::AfterQuery].into(),
            keeps_host: false,
            url,
            headers,
            body,
            component: None,
        }
    }

    /// Sends this path and query, and the caller's own `Host`, since a signature may cover their very bytes.
    pub fn keep_as_written(&mut self, target: String) {
        self.target = target;
        self.keeps_host = true;
    }

    /// Adds the hop headers of a WebSocket's handshake.
    pub fn ask_for_websocket(&mut self) {
        self.headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        self.headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }

    /// Whether an AWS signature covers `Accept-Encoding`, which then must not be changed.
    pub(crate) fn signs_accepted_encodings(&self) -> bool {
        let authorization = self.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        authorization.is_some_and(|value| value.starts_with("AWS4-") && value.contains("accept-encoding"))
    }

    /// The path as it is sent.
    pub(crate) fn sent_path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    /// Reads the request in a component's `http` call. An error is the reason for refusing it.
    pub fn of_call(call: &Call) -> Result<Self, String> {
        let target = String::from_utf8_lossy(&call.target);
        let (method, url) = split_target(&target);
        // The parser would drop some control characters, and so send what was not asked for.
        if url.contains(char::is_control) {
            return Err("the URL holds a control character".into());
        }
        // With no host, the parser would take the start of the path for one.
        if url.split_once("://").is_none_or(|(_, rest)| rest.starts_with(['/', '\\'])) {
            return Err("the URL has no host".into());
        }
        let parsed = Url::parse(url).map_err(|error| format!("the URL is not valid: {error}"))?;
        let method = method.parse().map_err(|_| NO_TUNNELS)?;
        let header = |(name, value): (String, Vec<u8>)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let parse = |fields: Headers| fields.into_iter().map(header).collect::<Option<HeaderMap>>();
        let RequestDetail { timeouts, headers, trailers } = RequestDetail::decode(&call.detail);
        let headers = parse(headers).ok_or("a header is not valid")?;
        let trailers = parse(trailers).ok_or("a trailer is not valid")?;
        let component = Some(ComponentOptions { timeouts, trailers });
        let target = target_as_written(url)?;
        Ok(Self { method, url: parsed, target, keeps_host: false, headers, body: call.data.clone().into(), component })
    }

    /// Refuses what no grant allows.
    pub(crate) fn check(&self) -> Result<(), String> {
        if !self.url.username().is_empty() || self.url.password().is_some() {
            return Err("a URL with a user name is never sent; use an authorization header".into());
        }
        if self.method == Method::CONNECT {
            return Err(NO_TUNNELS.into());
        }
        Ok(())
    }

    /// Removes the headers through which a caller could steer the connection.
    pub fn remove_hop_headers(&mut self) {
        // A component has the connection to itself, and asks for trailers with `te`.
        let is_kept = |name: &str| name == "content-length" || name == "te" && self.component.is_some();
        for name in HOP_HEADERS.iter().filter(|name| !is_kept(name)) {
            self.headers.remove(*name);
        }
    }
}

/// The path and query of a URL, unchanged, since a signature may cover them and the journal shows them so.
fn target_as_written(url: &str) -> Result<String, String> {
    let after_scheme = url.split_once("://").unwrap_or_default().1;
    let written = &after_scheme[after_scheme.find(['/', '?', '#', '\\']).unwrap_or(after_scheme.len())..];
    let written = written.split('#').next().unwrap_or_default();
    let target = if written.starts_with('/') { written.into() } else { format!("/{written}") };
    if written.starts_with('\\') || PathAndQuery::try_from(target.as_str()).is_err() {
        return Err("the URL's path or query holds a character that must be percent-encoded".into());
    }
    Ok(target)
}

const NO_TUNNELS: &str = "tunnels are never opened";

const HOP_HEADERS: &[&str] = &[
    "connection",
    "content-length",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Whether a header, named in lower case, describes one connection or its framing. Such headers are not passed on.
pub fn is_hop_header(name: &str) -> bool {
    HOP_HEADERS.contains(&name)
}

/// Whether a request's `Host` names another server than its URL does.
pub fn names_other_host(url: &Url, headers: &HeaderMap) -> bool {
    let usual = &url[Position::BeforeHost..Position::AfterPort];
    let with_port = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
    let is_same =
        |host: &[u8]| host.eq_ignore_ascii_case(usual.as_bytes()) || host.eq_ignore_ascii_case(with_port.as_bytes());
    headers.get_all(header::HOST).iter().any(|host| !is_same(host.as_bytes()))
}

/// Whether a request with these headers is a WebSocket's handshake.
pub fn asks_for_websocket(headers: &HeaderMap) -> bool {
    let mut upgrades = headers.get_all(header::UPGRADE).iter();
    upgrades.any(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase().contains("websocket"))
}

/// Decompresses a request's body, so that scrubbing, comparison and erasure see its text.
///
/// A body that cannot be decoded to its end keeps its bytes and its header.
pub fn without_content_encoding(headers: &HeaderMap, body: &Bytes) -> (HeaderMap, Bytes) {
    let mut headers = headers.clone();
    let encoding = headers.get(header::CONTENT_ENCODING).and_then(|value| value.to_str().ok());
    let Some(Cow::Owned(decoded)) = encoding.and_then(|encoding| decode_whole(encoding, body, MAX_REQUEST)) else {
        return (headers, body.clone());
    };
    headers.remove(header::CONTENT_ENCODING);
    (headers, decoded.into())
}
