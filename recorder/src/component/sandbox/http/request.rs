//! Builds requests. Any authority and path are accepted here, so that the handler can refuse a bad one and record that.

use verbatim_format::http::{Headers, RequestDetail, Timeouts, header};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{BodyBuffer, Fields, FutureResponse, Phase, Request};
use crate::component::sandbox::bindings::wasi::http::outgoing_handler;
use crate::component::sandbox::bindings::wasi::http::types::{
    ErrorCode, HostOutgoingBody, HostOutgoingRequest, HostRequestOptions, Method, Scheme,
};
use crate::component::sandbox::io::{Output, StreamFailure, StreamOutcome};
use crate::component::sandbox::past_fixed_limit;
use crate::component::sandbox::{Guest, check_name_size};

pub struct OutgoingRequest {
    method: Method,
    scheme: Option<Scheme>,
    authority: Option<String>,
    path: Option<String>,
    headers: Headers,
    buffer: Option<u64>,
}

pub struct OutgoingBody {
    buffer: u64,
    has_stream: bool,
}

/// The guest's time-outs, in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct RequestOptions {
    /// The handler keeps these, since only it knows when the connection is made.
    head: Timeouts,
    pub(super) between_bytes: Option<u64>,
}

impl RequestOptions {
    /// Release 0.1.0 kept one timer for connecting and for the head of the response, in the adapter.
    pub(super) fn head_timeout(&self) -> Option<u64> {
        self.head.first_byte.map(|first_byte| first_byte.saturating_add(self.head.connect.unwrap_or_default()))
    }
}

type This = Resource<OutgoingRequest>;
type SetterResult = Result<Result<(), ()>>;

impl OutgoingRequest {
    fn target(&self) -> String {
        let method = match &self.method {
            Method::Get => "GET",
            Method::Head => "HEAD",
            Method::Post => "POST",
            Method::Put => "PUT",
            Method::Delete => "DELETE",
            Method::Connect => "CONNECT",
            Method::Options => "OPTIONS",
            Method::Trace => "TRACE",
            Method::Patch => "PATCH",
            Method::Other(name) => name,
        };
        let scheme = match &self.scheme {
            Some(Scheme::Http) => "http",
            Some(Scheme::Https) | None => "https",
            Some(Scheme::Other(name)) => name,
        };
        // The slash is always written, so that no path can become part of the host name.
        let path = self.path.as_deref().unwrap_or_default();
        let path = path.strip_prefix('/').unwrap_or(path);
        format!("{method} {scheme}://{}/{path}", self.authority.as_deref().unwrap_or_default())
    }
}

impl Guest {
    pub(in crate::component::sandbox) fn write_body(
        &mut self,
        buffer: u64,
        bytes: Vec<u8>,
    ) -> Result<StreamOutcome<()>> {
        self.check_body(self.http.buffered + bytes.len() as u64)?;
        let Some(buffer) = self.http.buffers.get_mut(&buffer).filter(|buffer| !buffer.is_finished) else {
            return Ok(Err(None));
        };
        self.http.buffered += bytes.len() as u64;
        buffer.bytes.extend(bytes);
        let length = buffer.bytes.len() as u64;
        if !self.is_first_release && buffer.declared_length.is_some_and(|declared| length > declared) {
            return Ok(Err(Some(StreamFailure::Http(ErrorCode::HttpRequestBodySize(Some(length))))));
        }
        Ok(Ok(()))
    }

    /// Fails a request whose body is bad, before any of it is sent.
    fn fail_body(&mut self, buffer: u64, error: ErrorCode) {
        if let Some(request) = self.take_buffer(buffer).request {
            self.end_request(request, Err(if self.is_first_release { error } else { ErrorCode::HttpProtocolError }));
        }
    }

    fn change_request(&mut self, this: &This, size: usize, change: impl FnOnce(&mut OutgoingRequest)) -> SetterResult {
        check_name_size(size)?;
        change(self.table.get_mut(this)?);
        Ok(Ok(()))
    }

    fn change_options(
        &mut self,
        this: &Resource<RequestOptions>,
        change: impl FnOnce(&mut RequestOptions),
    ) -> SetterResult {
        change(self.table.get_mut(this)?);
        Ok(Ok(()))
    }
}

impl outgoing_handler::Host for Guest {
    fn handle(
        &mut self,
        this: This,
        options: Option<Resource<RequestOptions>>,
    ) -> Result<Result<Resource<FutureResponse>, ErrorCode>> {
        let options = options.map(|options| self.table.delete(options)).transpose()?.unwrap_or_default();
        let outgoing = self.table.delete(this)?;
        let number =
            self.http.last_request.checked_add(1).ok_or_else(|| past_fixed_limit(u32::MAX as usize, "requests"))?;
        if let Some(buffer) = outgoing.buffer {
            let Some(buffer) = self.http.buffers.get_mut(&buffer) else {
                return Ok(Err(ErrorCode::HttpProtocolError));
            };
            buffer.request = Some(number);
        } else if !self.is_first_release && !matches!(&*header(&outgoing.headers, "content-length"), "" | "0") {
            return Ok(Err(ErrorCode::HttpRequestBodySize(Some(0))));
        }
        self.http.last_request = number;
        let target = outgoing.target();
        let timeouts = if self.is_first_release { Timeouts::default() } else { options.head };
        let detail = RequestDetail { timeouts, headers: outgoing.headers, trailers: Headers::new() };
        let phase = Phase::Unsent { target, detail, buffer: outgoing.buffer.unwrap_or_default() };
        self.http.requests.insert(number, Request { phase, options, deadline: None, trailers: Ok(Headers::new()) });
        let future = self.push(FutureResponse(Some(number)))?;
        self.send_if_complete(number, false)?;
        Ok(Ok(future))
    }
}

impl HostOutgoingRequest for Guest {
    fn new(&mut self, headers: Resource<Fields>) -> Result<This> {
        let headers = self.table.delete(headers)?.entries;
        self.push(OutgoingRequest {
            method: Method::Get,
            scheme: None,
            authority: None,
            path: None,
            headers,
            buffer: None,
        })
    }

    fn body(&mut self, this: This) -> Result<Result<Resource<OutgoingBody>, ()>> {
        let request = self.table.get_mut(&this)?;
        if request.buffer.is_some() {
            return Ok(Err(()));
        }
        self.http.last_buffer += 1;
        let buffer = *request.buffer.insert(self.http.last_buffer);
        let declared_length = header(&request.headers, "content-length").parse().ok();
        self.http.buffers.insert(buffer, BodyBuffer { declared_length, ..BodyBuffer::default() });
        self.push(OutgoingBody { buffer, has_stream: false }).map(Ok)
    }

    fn method(&mut self, this: This) -> Result<Method> {
        Ok(self.table.get(&this)?.method.clone())
    }

    fn set_method(&mut self, this: This, method: Method) -> SetterResult {
        if let Method::Other(name) = &method {
            check_name_size(name.len())?;
            if http::Method::try_from(name.as_str()).is_err() {
                return Ok(Err(()));
            }
        }
        self.change_request(&this, 0, |request| request.method = method)
    }

    fn path_with_query(&mut self, this: This) -> Result<Option<String>> {
        Ok(self.table.get(&this)?.path.clone())
    }

    fn set_path_with_query(&mut self, this: This, path: Option<String>) -> SetterResult {
        self.change_request(&this, path.as_ref().map_or(0, String::len), |request| request.path = path)
    }

    fn scheme(&mut self, this: This) -> Result<Option<Scheme>> {
        Ok(self.table.get(&this)?.scheme.clone())
    }

    fn set_scheme(&mut self, this: This, scheme: Option<Scheme>) -> SetterResult {
        let size = if let Some(Scheme::Other(name)) = &scheme { name.len() } else { 0 };
        self.change_request(&this, size, |request| request.scheme = scheme)
    }

    fn authority(&mut self, this: This) -> Result<Option<String>> {
        Ok(self.table.get(&this)?.authority.clone())
    }

    fn set_authority(&mut self, this: This, authority: Option<String>) -> SetterResult {
        self.change_request(&this, authority.as_ref().map_or(0, String::len), |request| request.authority = authority)
    }

    fn headers(&mut self, this: This) -> Result<Resource<Fields>> {
        self.immutable_fields(self.table.get(&this)?.headers.clone())
    }

    fn drop(&mut self, this: This) -> Result<()> {
        if let Some(buffer) = self.table.delete(this)?.buffer {
            self.take_buffer(buffer);
        }
        Ok(())
    }
}

impl HostOutgoingBody for Guest {
    fn write(&mut self, this: Resource<OutgoingBody>) -> Result<Result<Resource<Output>, ()>> {
        let body = self.table.get_mut(&this)?;
        let buffer = body.buffer;
        if std::mem::replace(&mut body.has_stream, true) {
            Ok(Err(()))
        } else {
            self.push(Output::Body { buffer }).map(Ok)
        }
    }

    fn finish(
        &mut self,
        this: Resource<OutgoingBody>,
        trailers: Option<Resource<Fields>>,
    ) -> Result<Result<(), ErrorCode>> {
        let trailers = trailers.map(|trailers| self.table.delete(trailers)).transpose()?.unwrap_or_default();
        let number = self.table.delete(this)?.buffer;
        let Some(buffer) = self.http.buffers.get_mut(&number) else { return Ok(Ok(())) };
        let length = buffer.bytes.len() as u64;
        let error = if buffer.declared_length.is_some_and(|declared| declared != length) {
            ErrorCode::HttpRequestBodySize(Some(length))
        } else if self.is_first_release && !trailers.entries.is_empty() {
            ErrorCode::HttpRequestTrailerSectionSize(None)
        } else {
            buffer.is_finished = true;
            buffer.trailers = trailers.entries;
            return buffer.request.map_or(Ok(()), |request| self.send_if_complete(request, false)).map(Ok);
        };
        self.fail_body(number, error.clone());
        Ok(Err(error))
    }

    fn drop(&mut self, this: Resource<OutgoingBody>) -> Result<()> {
        let buffer = self.table.delete(this)?.buffer;
        self.fail_body(buffer, ErrorCode::HttpProtocolError);
        Ok(())
    }
}

impl HostRequestOptions for Guest {
    fn new(&mut self) -> Result<Resource<RequestOptions>> {
        self.push(RequestOptions::default())
    }

    fn connect_timeout(&mut self, this: Resource<RequestOptions>) -> Result<Option<u64>> {
        Ok(self.table.get(&this)?.head.connect)
    }

    fn set_connect_timeout(&mut self, this: Resource<RequestOptions>, timeout: Option<u64>) -> SetterResult {
        self.change_options(&this, |options| options.head.connect = timeout)
    }

    fn first_byte_timeout(&mut self, this: Resource<RequestOptions>) -> Result<Option<u64>> {
        Ok(self.table.get(&this)?.head.first_byte)
    }

    fn set_first_byte_timeout(&mut self, this: Resource<RequestOptions>, timeout: Option<u64>) -> SetterResult {
        self.change_options(&this, |options| options.head.first_byte = timeout)
    }

    fn between_bytes_timeout(&mut self, this: Resource<RequestOptions>) -> Result<Option<u64>> {
        Ok(self.table.get(&this)?.between_bytes)
    }

    fn set_between_bytes_timeout(&mut self, this: Resource<RequestOptions>, timeout: Option<u64>) -> SetterResult {
        self.change_options(&this, |options| options.between_bytes = timeout)
    }

    fn drop(&mut self, this: Resource<RequestOptions>) -> Result<()> {
        self.discard(this)
    }
}
