//! `wasi:http` for clients. A request is buffered whole, so that all of it is approved and recorded before any is sent.

mod fields;
mod request;
mod response;
mod server;

use std::collections::BTreeMap;

use verbatim_format::{Answer, Call, Code, Op, Status, Wait};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::Guest;
use super::bindings::wasi::http::types::{self, DnsErrorPayload, ErrorCode};
use super::io::Failure;

pub use self::fields::Fields;
pub use self::request::{OutgoingBody, OutgoingRequest, RequestOptions};
pub use self::response::{FutureResponse, FutureTrailers, IncomingBody, IncomingResponse};

#[derive(Default)]
pub(super) struct State {
    outboxes: BTreeMap<u64, Outbox>,
    last_outbox: u64,
    /// Bytes in all outboxes.
    buffered: u64,
    requests: BTreeMap<u32, Request>,
    last_request: u32,
}

/// A request's body while the guest writes it.
#[derive(Default)]
struct Outbox {
    bytes: Vec<u8>,
    declared_length: Option<u64>,
    is_finished: bool,
    /// Once the request is handed to the host.
    request: Option<u32>,
}

struct Request {
    phase: Phase,
    options: RequestOptions,
    /// When the wait that is under way times out, on the monotonic clock.
    deadline: Option<u64>,
}

enum Phase {
    Unsent {
        call: Call,
        outbox: u64,
    },
    Open,
    /// With the error, until the guest has been told of it.
    Over(Option<ErrorCode>),
}

fn error_code(answer: &Answer) -> ErrorCode {
    match answer.code {
        Some(Code::BlockedAddress) => ErrorCode::DestinationIpProhibited,
        Some(Code::NotGranted | Code::NotApproved) => ErrorCode::HttpRequestDenied,
        Some(Code::Dns) => ErrorCode::DnsError(DnsErrorPayload { rcode: None, info_code: None }),
        Some(Code::Refused) => ErrorCode::ConnectionRefused,
        Some(Code::Timeout) => ErrorCode::ConnectionTimeout,
        Some(Code::Tls) => ErrorCode::TlsProtocolError,
        Some(Code::Cut) => ErrorCode::HttpResponseIncomplete,
        Some(Code::Encoding) => ErrorCode::HttpResponseContentCoding(None),
        _ if answer.status == Status::Denied => ErrorCode::HttpRequestDenied,
        _ => ErrorCode::HttpProtocolError,
    }
}

impl Guest {
    fn phase(&mut self, request: u32) -> Option<&mut Phase> {
        self.requests.requests.get_mut(&request).map(|request| &mut request.phase)
    }

    fn end_request(&mut self, request: u32, error: Option<ErrorCode>) {
        if let Some(phase) = self.phase(request) {
            *phase = Phase::Over(error);
        }
    }

    fn take_outbox(&mut self, outbox: u64) -> Outbox {
        let outbox = self.requests.outboxes.remove(&outbox).unwrap_or_default();
        self.requests.buffered -= outbox.bytes.len() as u64;
        outbox
    }

    /// Some guests wait for the response without ever finishing a body that is complete, or that a GET does not have.
    fn send_if_complete(&mut self, number: u32, is_awaited: bool) -> Result<()> {
        let Some(Request { phase: Phase::Unsent { call, outbox }, options, .. }) = self.requests.requests.get(&number)
        else {
            return Ok(());
        };
        let is_bodiless = call.target.starts_with(b"GET ") || call.target.starts_with(b"HEAD ");
        let is_complete = self.requests.outboxes.get(outbox).is_none_or(|body| {
            let expected = body.declared_length.or(is_bodiless.then_some(0));
            body.is_finished || is_awaited && expected == Some(body.bytes.len() as u64)
        });
        if !is_complete {
            return Ok(());
        }
        let (call, outbox, timeout) = (call.clone(), *outbox, options.head_timeout());
        let body = self.take_outbox(outbox).bytes;
        self.phase(number).into_iter().for_each(|phase| *phase = Phase::Open);
        self.effect(call.data(body))?;
        self.set_deadline(number, timeout)
    }

    fn set_deadline(&mut self, request: u32, timeout: Option<u64>) -> Result<()> {
        let deadline = timeout.map(|timeout| self.clock(false).map(|now| now.saturating_add(timeout))).transpose()?;
        self.requests.requests.entry(request).and_modify(|request| request.deadline = deadline);
        Ok(())
    }

    /// Ends a request that has waited past its deadline.
    fn check_deadline(&mut self, request: u32) -> Result<()> {
        if let Some(deadline) = self.requests.requests.get(&request).and_then(|request| request.deadline)
            && self.clock(false)? >= deadline
        {
            self.effect(Call::new(Op::Abandon { request }))?;
            self.end_request(request, Some(ErrorCode::ConnectionReadTimeout));
        }
        Ok(())
    }

    /// Empty if there is nothing to wait for.
    pub(super) fn waits_for(&mut self, request: u32, wait: Wait) -> Result<Vec<Wait>> {
        self.send_if_complete(request, true)?;
        Ok(match self.requests.requests.get(&request) {
            Some(Request { phase: Phase::Unsent { .. }, .. }) => vec![Wait::Until(u64::MAX)],
            Some(Request { phase: Phase::Open, deadline, .. }) => {
                [wait].into_iter().chain(deadline.map(Wait::Until)).collect()
            }
            Some(Request { phase: Phase::Over(_), .. }) | None => Vec::new(),
        })
    }

    /// The guest has dropped its last way to a request.
    fn abandon(&mut self, request: u32) -> Result<()> {
        match self.requests.requests.remove(&request).map(|request| request.phase) {
            Some(Phase::Open) => drop(self.effect(Call::new(Op::Abandon { request }))?),
            Some(Phase::Unsent { outbox, .. }) => drop(self.take_outbox(outbox)),
            Some(Phase::Over(_)) | None => {}
        }
        Ok(())
    }
}

impl types::Host for Guest {
    fn http_error_code(&mut self, failure: Resource<Failure>) -> Result<Option<ErrorCode>> {
        Ok(if let Failure::Http(code) = self.table.get(&failure)? { Some(code.clone()) } else { None })
    }
}
