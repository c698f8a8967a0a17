//! Building a request. Any authority and path are taken, so that a bad one is refused on the record.

use verbatim_format::http::{Headers, encode_headers, header};
use verbatim_format::{Call, Op};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Fields, FutureResponse, Outbox, Phase, Request};
use crate::component::handler::Stop;
use crate::component::sandbox::bindings::wasi::http::outgoing_handler;
use crate::component::sandbox::bindings::wasi::http::types::{
    ErrorCode, HostOutgoingBody, HostOutgoingRequest, HostRequestOptions, Method, Scheme,
};
use crate::component::sandbox::io::{Output, Transfer};
use crate::component::sandbox::{Guest, check_label};

pub struct OutgoingRequest {
    method: Method,
    scheme: Option<Scheme>,
    authority: Option<String>,
    path: Option<String>,
    headers: Headers,
    outbox: Option<u64>,
}

pub struct OutgoingBody {
    outbox: u64,
    has_stream: bool,
}

/// In nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct RequestOptions {
    connect: Option<u64>,
    first_byte: Option<u64>,
    pub(super) between_bytes: Option<u64>,
}

impl RequestOptions {
    /// The host has a time-out of its own for connecting; the guest's only adds to the wait for the response.
    pub(super) fn head_timeout(&self) -> Option<u64> {
        self.first_byte.map(|first_byte| first_byte.saturating_add(self.connect.unwrap_or_default()))
    }
}

type This = Resource<OutgoingRequest>;
type Set = Result<Result<(), ()>>;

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
        // With the slash, no path can become part of the host.
        let path = self.path.as_deref().unwrap_or_default();
        let path = path.strip_prefix('/').unwrap_or(path);
        format!("{method} {scheme}://{}/{path}", self.authority.as_deref().unwrap_or_default())
    }
}

impl Guest {
    pub(in crate::component::sandbox) fn write_body(&mut self, outbox: u64, bytes: Vec<u8>) -> Result<Transfer<()>> {
        self.check_body(self.requests.buffered + bytes.len() as u64)?;
        let Some(outbox) = self.requests.outboxes.get_mut(&outbox).filter(|outbox| !outbox.is_finished) else {
            return Ok(Err(None));
        };
        self.requests.buffered += bytes.len() as u64;
        outbox.bytes.extend(bytes);
        Ok(Ok(()))
    }

    /// Nothing of a request with a bad body is sent.
    fn fail_body(&mut self, outbox: u64, error: ErrorCode) {
        if let Some(request) = self.take_outbox(outbox).request {
            self.end_request(request, Some(error));
        }
    }

    fn change_request(&mut self, this: &This, size: usize, change: impl FnOnce(&mut OutgoingRequest)) -> Set {
        check_label(size)?;
        change(self.table.get_mut(this)?);
        Ok(Ok(()))
    }

    fn change_options(&mut self, this: &Resource<RequestOptions>, change: impl FnOnce(&mut RequestOptions)) -> Set {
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
        let number = self.requests.last_request.checked_add(1).ok_or(Stop::Handles)?;
        if let Some(outbox) = outgoing.outbox {
            let Some(outbox) = self.requests.outboxes.get_mut(&outbox) else {
                return Ok(Err(ErrorCode::HttpProtocolError));
            };
            outbox.request = Some(number);
        }
        self.requests.last_request = number;
        let headers = encode_headers(outgoing.headers.iter().map(|(name, value)| (name.as_str(), value.as_slice())));
        let call = Call::new(Op::Http { request: number }).target(outgoing.target()).detail(headers);
        let phase = Phase::Unsent { call, outbox: outgoing.outbox.unwrap_or_default() };
        self.requests.requests.insert(number, Request { phase, options, deadline: None });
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
            outbox: None,
        })
    }

    fn body(&mut self, this: This) -> Result<Result<Resource<OutgoingBody>, ()>> {
        let request = self.table.get_mut(&this)?;
        if request.outbox.is_some() {
            return Ok(Err(()));
        }
        self.requests.last_outbox += 1;
        let outbox = *request.outbox.insert(self.requests.last_outbox);
        let declared_length = header(&request.headers, "content-length").parse().ok();
        self.requests.outboxes.insert(outbox, Outbox { declared_length, ..Outbox::default() });
        self.push(OutgoingBody { outbox, has_stream: false }).map(Ok)
    }

    fn method(&mut self, this: This) -> Result<Method> {
        Ok(self.table.get(&this)?.method.clone())
    }

    fn set_method(&mut self, this: This, method: Method) -> Set {
        if let Method::Other(name) = &method {
            check_label(name.len())?;
            if http::Method::try_from(name.as_str()).is_err() {
                return Ok(Err(()));
            }
        }
        self.change_request(&this, 0, |request| request.method = method)
    }

    fn path_with_query(&mut self, this: This) -> Result<Option<String>> {
        Ok(self.table.get(&this)?.path.clone())
    }

    fn set_path_with_query(&mut self, this: This, path: Option<String>) -> Set {
        self.change_request(&this, path.as_ref().map_or(0, String::len), |request| request.path = path)
    }

    fn scheme(&mut self, this: This) -> Result<Option<Scheme>> {
        Ok(self.table.get(&this)?.scheme.clone())
    }

    fn set_scheme(&mut self, this: This, scheme: Option<Scheme>) -> Set {
        let size = if let Some(Scheme::Other(name)) = &scheme { name.len() } else { 0 };
        self.change_request(&this, size, |request| request.scheme = scheme)
    }

    fn authority(&mut self, this: This) -> Result<Option<String>> {
        Ok(self.table.get(&this)?.authority.clone())
    }

    fn set_authority(&mut self, this: This, authority: Option<String>) -> Set {
        self.change_request(&this, authority.as_ref().map_or(0, String::len), |request| request.authority = authority)
    }

    fn headers(&mut self, this: This) -> Result<Resource<Fields>> {
        self.push(Fields::immutable(self.table.get(&this)?.headers.clone()))
    }

    fn drop(&mut self, this: This) -> Result<()> {
        if let Some(outbox) = self.table.delete(this)?.outbox {
            self.take_outbox(outbox);
        }
        Ok(())
    }
}

impl HostOutgoingBody for Guest {
    fn write(&mut self, this: Resource<OutgoingBody>) -> Result<Result<Resource<Output>, ()>> {
        let body = self.table.get_mut(&this)?;
        let outbox = body.outbox;
        if std::mem::replace(&mut body.has_stream, true) {
            Ok(Err(()))
        } else {
            self.push(Output::Body { outbox }).map(Ok)
        }
    }

    fn finish(
        &mut self,
        this: Resource<OutgoingBody>,
        trailers: Option<Resource<Fields>>,
    ) -> Result<Result<(), ErrorCode>> {
        let trailers = trailers.map(|trailers| self.table.delete(trailers)).transpose()?.unwrap_or_default();
        let number = self.table.delete(this)?.outbox;
        let Some(outbox) = self.requests.outboxes.get_mut(&number) else { return Ok(Ok(())) };
        let length = outbox.bytes.len() as u64;
        let error = if outbox.declared_length.is_some_and(|declared| declared != length) {
            ErrorCode::HttpRequestBodySize(Some(length))
        } else if !trailers.entries.is_empty() {
            ErrorCode::HttpRequestTrailerSectionSize(None)
        } else {
            outbox.is_finished = true;
            return outbox.request.map_or(Ok(()), |request| self.send_if_complete(request, false)).map(Ok);
        };
        self.fail_body(number, error.clone());
        Ok(Err(error))
    }

    fn drop(&mut self, this: Resource<OutgoingBody>) -> Result<()> {
        let outbox = self.table.delete(this)?.outbox;
        self.fail_body(outbox, ErrorCode::HttpProtocolError);
        Ok(())
    }
}

impl HostRequestOptions for Guest {
    fn new(&mut self) -> Result<Resource<RequestOptions>> {
        self.push(RequestOptions::default())
    }

    fn connect_timeout(&mut self, this: Resource<RequestOptions>) -> Result<Option<u64>> {
        Ok(self.table.get(&this)?.connect)
    }

    fn set_connect_timeout(&mut self, this: Resource<RequestOptions>, timeout: Option<u64>) -> Set {
        self.change_options(&this, |options| options.connect = timeout)
    }

    fn first_byte_timeout(&mut self, this: Resource<RequestOptions>) -> Result<Option<u64>> {
        Ok(self.table.get(&this)?.first_byte)
    }

    fn set_first_byte_timeout(&mut self, this: Resource<RequestOptions>, timeout: Option<u64>) -> Set {
        self.change_options(&this, |options| options.first_byte = timeout)
    }

    fn between_bytes_timeout(&mut self, this: Resource<RequestOptions>) -> Result<Option<u64>> {
        Ok(self.table.get(&this)?.between_bytes)
    }

    fn set_between_bytes_timeout(&mut self, this: Resource<RequestOptions>, timeout: Option<u64>) -> Set {
        self.change_options(&this, |options| options.between_bytes = timeout)
    }

    fn drop(&mut self, this: Resource<RequestOptions>) -> Result<()> {
        self.discard(this)
    }
}
