//! `wasi:http` for clients. A request is buffered whole, so that all of it is approved and recorded before any is sent.

mod fields;
mod request;
mod response;
mod server;

use std::collections::BTreeMap;

use verbatim_format::http::{Headers, RequestDetail};
use verbatim_format::{Answer, Call, Code, Op, Status, Wait};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::Guest;
use super::bindings::wasi::http::types::{self, DnsErrorPayload, ErrorCode};
use super::io::StreamFailure;

pub use self::fields::Fields;
pub use self::request::{OutgoingBody, OutgoingRequest, RequestOptions};
pub use self::response::{FutureResponse, FutureTrailers, IncomingBody, IncomingResponse};

#[derive(Default)]
pub(super) struct HttpState {
    buffers: BTreeMap<u64, BodyBuffer>,
    last_buffer: u64,
    /// The total size of all buffered bodies.
    buffered: u64,
    requests: BTreeMap<u32, Request>,
    last_request: u32,
}

/// A request's body while the guest writes it.
#[derive(Default)]
struct BodyBuffer {
    bytes: Vec<u8>,
    declared_length: Option<u64>,
    trailers: Headers,
    is_finished: bool,
    /// The request's number, once the guest has handed the request to the host.
    request: Option<u32>,
}

struct Request {
    phase: Phase,
    options: RequestOptions,
    /// When the wait that is under way times out, on the monotonic clock.
    deadline: Option<u64>,
    /// The response's trailers or its failure, once its body has ended.
    trailers: Result<Headers, ErrorCode>,
}

enum Phase {
    Unsent {
        /// `METHOD url`.
        target: String,
        detail: RequestDetail,
        buffer: u64,
    },
    Open,
    /// The request has ended. This holds its error until the guest has been told of it.
    Finished(Option<ErrorCode>),
}

/// Where WASI leaves a choice of code, it is wasmtime's.
fn error_code(answer: &Answer, is_first_release: bool) -> ErrorCode {
    match answer.code {
        Some(Code::BlockedAddress) => ErrorCode::DestinationIpProhibited,
        Some(Code::NotGranted | Code::NotApproved) => ErrorCode::HttpRequestDenied,
        Some(Code::Dns) => {
            let rcode = (!is_first_release).then(|| "address not available".into());
            ErrorCode::DnsError(DnsErrorPayload { rcode, info_code: None })
        }
        Some(Code::Refused) => ErrorCode::ConnectionRefused,
        Some(Code::Timeout) => ErrorCode::ConnectionTimeout,
        Some(Code::Tls) => ErrorCode::TlsProtocolError,
        Some(Code::Cut) if is_first_release => ErrorCode::HttpResponseIncomplete,
        Some(Code::Abandoned) if !is_first_release => ErrorCode::ConnectionReadTimeout,
        Some(Code::Encoding) => ErrorCode::HttpResponseContentCoding(None),
        _ if answer.status == Status::Denied => ErrorCode::HttpRequestDenied,
        _ => ErrorCode::HttpProtocolError,
    }
}

impl Guest {
    fn phase(&mut self, request: u32) -> Option<&mut Phase> {
        self.http.requests.get_mut(&request).map(|request| &mut request.phase)
    }

    fn end_request(&mut self, request: u32, trailers: Result<Headers, ErrorCode>) {
        if let Some(request) = self.http.requests.get_mut(&request) {
            request.phase = Phase::Finished(trailers.as_ref().err().cloned());
            request.trailers = trailers;
        }
    }

    fn take_buffer(&mut self, buffer: u64) -> BodyBuffer {
        let buffer = self.http.buffers.remove(&buffer).unwrap_or_default();
        self.http.buffered -= buffer.bytes.len() as u64;
        buffer
    }

    /// Sends a request once its body is complete. Some guests wait for the response without finishing the body, so a
    /// body of the expected length also counts as complete then.
    fn send_if_complete(&mut self, number: u32, is_awaited: bool) -> Result<()> {
        let Some(Request { phase: Phase::Unsent { target, detail, buffer }, options, .. }) =
            self.http.requests.get(&number)
        else {
            return Ok(());
        };
        let is_bodiless = target.starts_with("GET ") || target.starts_with("HEAD ");
        let is_complete = self.http.buffers.get(buffer).is_none_or(|body| {
            let expected = body.declared_length.or(is_bodiless.then_some(0));
            body.is_finished || is_awaited && expected == Some(body.bytes.len() as u64)
        });
        if !is_complete {
            return Ok(());
        }
        let call = Call::new(Op::Http { request: number }).target(target.as_str());
        let detail = detail.clone();
        let buffer = *buffer;
        let timeout = options.head_timeout().filter(|_| self.is_first_release);
        let BodyBuffer { bytes, trailers, .. } = self.take_buffer(buffer);
        self.phase(number).into_iter().for_each(|phase| *phase = Phase::Open);
        self.effect(call.detail(RequestDetail { trailers, ..detail }.encode()).data(bytes))?;
        self.set_deadline(number, timeout)
    }

    fn set_deadline(&mut self, request: u32, timeout: Option<u64>) -> Result<()> {
        let deadline = timeout.map(|timeout| self.clock(false).map(|now| now.saturating_add(timeout))).transpose()?;
        self.http.requests.entry(request).and_modify(|request| request.deadline = deadline);
        Ok(())
    }

    /// Ends a request that has waited past its deadline.
    fn check_deadline(&mut self, request: u32) -> Result<()> {
        if let Some(deadline) = self.http.requests.get(&request).and_then(|request| request.deadline)
            && self.clock(false)? >= deadline
        {
            self.effect(Call::new(Op::Abandon { request }))?;
            self.end_request(request, Err(ErrorCode::ConnectionReadTimeout));
        }
        Ok(())
    }

    /// Returns what a poll of the request must wait for, which is nothing if the request has ended.
    pub(super) fn waits_for(&mut self, request: u32, wait: Wait) -> Result<Vec<Wait>> {
        self.send_if_complete(request, true)?;
        Ok(match self.http.requests.get(&request) {
            Some(Request { phase: Phase::Unsent { .. }, .. }) => vec![Wait::Until(u64::MAX)],
            Some(Request { phase: Phase::Open, deadline, .. }) => {
                [wait].into_iter().chain(deadline.map(Wait::Until)).collect()
            }
            Some(Request { phase: Phase::Finished(_), .. }) | None => Vec::new(),
        })
    }

    /// Ends a request once the guest has dropped its last handle to it.
    fn abandon(&mut self, request: u32) -> Result<()> {
        match self.http.requests.remove(&request).map(|request| request.phase) {
            Some(Phase::Open) => drop(self.effect(Call::new(Op::Abandon { request }))?),
            Some(Phase::Unsent { buffer, .. }) => drop(self.take_buffer(buffer)),
            Some(Phase::Finished(_)) | None => {}
        }
        Ok(())
    }
}

impl types::Host for Guest {
    fn http_error_code(&mut self, failure: Resource<StreamFailure>) -> Result<Option<ErrorCode>> {
        Ok(if let StreamFailure::Http(code) = self.table.get(&failure)? { Some(code.clone()) } else { None })
    }
}
