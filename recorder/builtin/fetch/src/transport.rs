//! One exchange over `wasi:http`.

use crate::bindings::wasi::http::outgoing_handler;
use crate::bindings::wasi::http::types::{
    ErrorCode, Fields, IncomingResponse, Method, OutgoingBody, OutgoingRequest, RequestOptions, Scheme, http_error_code,
};
use crate::bindings::wasi::io::streams::StreamError;
use crate::request::Request;

/// The most that `blocking-write-and-flush` takes.
const WRITE_BYTES: usize = 4096;
/// Without this, a host that never answers would use up the whole `time` limit.
const CONNECT_NANOSECONDS: u64 = 10_000_000_000;

pub struct Response(IncomingResponse);

pub fn send(request: &Request) -> Result<Response, String> {
    let outgoing = prepare(request)?;
    let body = outgoing.body().expect("the body is taken once");
    let options = RequestOptions::new();
    options.set_connect_timeout(Some(CONNECT_NANOSECONDS)).map_err(|()| "the host cannot limit the time to connect")?;
    let pending = outgoing_handler::handle(outgoing, Some(options));
    let written = write(&body, request.body.as_deref().unwrap_or_default().as_bytes());
    let finished = OutgoingBody::finish(body, None);

    let response = pending.and_then(|pending| {
        pending.subscribe().block();
        pending.get().expect("the response is ready").expect("the response is taken once")
    });
    // A server may answer before it has read the body, so an answer counts for more than a failed write.
    response.map(Response).map_err(|code| {
        let target = format!("{} {}", request.method, request.url);
        match code {
            ErrorCode::HttpRequestDenied | ErrorCode::DestinationIpProhibited => {
                format!("{target} was refused: the request is not granted to this tool, or was not approved")
            }
            _ if written && finished.is_ok() => format!("{target} failed: {}", explain(&code)),
            _ => format!("{target} failed before its body was sent: {}", explain(&code)),
        }
    })
}

fn prepare(request: &Request) -> Result<OutgoingRequest, String> {
    let Request { method, url, headers, body } = request;
    let fields = Fields::new();
    let length = body.as_ref().map(|body| ("content-length".to_owned(), body.len().to_string()));
    for (name, value) in headers.iter().chain(&length) {
        fields.append(name, value.as_bytes()).map_err(|_| format!("the header {name} is malformed or not allowed"))?;
    }
    let outgoing = OutgoingRequest::new(fields);
    let known = match method.as_str() {
        "GET" => Method::Get,
        "HEAD" => Method::Head,
        "POST" => Method::Post,
        "PUT" => Method::Put,
        "DELETE" => Method::Delete,
        "OPTIONS" => Method::Options,
        "PATCH" => Method::Patch,
        other => Method::Other(other.into()),
    };
    outgoing.set_method(&known).map_err(|()| format!("{method} is not an HTTP method"))?;
    outgoing
        .set_scheme(Some(if request.is_https() { &Scheme::Https } else { &Scheme::Http }))
        .and_then(|()| outgoing.set_authority(Some(request.authority())))
        .and_then(|()| outgoing.set_path_with_query(Some(request.path_with_query())))
        .map_err(|()| format!("{url} is not a URL that can be requested"))?;
    Ok(outgoing)
}

fn write(body: &OutgoingBody, bytes: &[u8]) -> bool {
    let stream = body.write().expect("the stream is taken once");
    bytes.chunks(WRITE_BYTES).all(|chunk| stream.blocking_write_and_flush(chunk).is_ok())
}

impl Response {
    pub fn status(&self) -> u16 {
        self.0.status()
    }

    pub fn header(&self, name: &str) -> Option<String> {
        self.0.headers().get(name).first().map(|value| String::from_utf8_lossy(value).into_owned())
    }

    /// The first `max` bytes.
    pub fn body(&self, max: usize) -> Result<Vec<u8>, String> {
        let body = self.0.consume().expect("the body is taken once");
        let stream = body.stream().expect("the stream is taken once");
        let mut bytes = Vec::new();
        while bytes.len() < max {
            match stream.blocking_read((max - bytes.len()) as u64) {
                Ok(chunk) => bytes.extend(chunk),
                Err(StreamError::Closed) => break,
                Err(StreamError::LastOperationFailed(error)) => {
                    return Err(http_error_code(&error).map_or_else(|| error.to_debug_string(), |code| explain(&code)));
                }
            }
        }
        Ok(bytes)
    }
}

fn explain(code: &ErrorCode) -> String {
    use ErrorCode::*;
    match code {
        DnsTimeout | DnsError(_) | DestinationNotFound => "the host name could not be resolved",
        DestinationUnavailable | DestinationIpUnroutable => "the host cannot be reached",
        ConnectionRefused => "the connection was refused",
        ConnectionTerminated | HttpResponseIncomplete => "the connection closed early",
        ConnectionTimeout | ConnectionReadTimeout | ConnectionWriteTimeout | HttpResponseTimeout => "it timed out",
        TlsCertificateError => "the server's certificate is not trusted",
        TlsProtocolError | TlsAlertReceived(_) => "the TLS handshake failed",
        HttpRequestBodySize(_) => "the request body is too large",
        HttpResponseBodySize(_) => "the response body is too large",
        HttpResponseContentCoding(_) => "its content encoding is damaged, or is none of gzip, deflate, br and zstd",
        HttpRequestUriInvalid | HttpRequestUriTooLong => "the URL is not valid",
        HttpRequestMethodInvalid => "the method is not allowed",
        HttpProtocolError => "the server hung up, or did not answer in valid HTTP",
        InternalError(Some(cause)) => cause,
        other => return format!("{other:?}"),
    }
    .into()
}
