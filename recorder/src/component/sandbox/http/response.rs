//! Reads responses. A request is owned by its future, then its response, its body and its trailers in turn.
//! Dropping the owner ends it.

use verbatim_format::http::{Headers, decode_headers};
use verbatim_format::{Call, Op};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::{Fields, Phase, error_code};
use crate::component::sandbox::Guest;
use crate::component::sandbox::bindings::wasi::http::types::{
    ErrorCode, HostFutureIncomingResponse, HostFutureTrailers, HostIncomingBody, HostIncomingResponse,
};
use crate::component::sandbox::io::{CHUNK, Input, Pollable, StreamFailure, StreamOutcome};

pub struct FutureResponse(pub(super) Option<u32>);

pub struct IncomingResponse {
    status: u16,
    headers: Headers,
    request: Option<u32>,
}

pub struct IncomingBody {
    request: u32,
    has_stream: bool,
}

pub struct FutureTrailers {
    /// None once the request is over.
    request: Option<u32>,
    is_taken: bool,
}

/// The result of a future: `None` if it is not ready, `Err(())` if it was already taken, or else its value.
type FutureResult<T> = Result<Option<Result<Result<T, ErrorCode>, ()>>>;

impl Guest {
    fn renew_deadline(&mut self, request: u32) -> Result<()> {
        let timeout = self.http.requests.get(&request).and_then(|request| request.options.between_bytes);
        self.set_deadline(request, timeout)
    }

    pub(in crate::component::sandbox) fn receive(
        &mut self,
        request: u32,
        length: u64,
        block: bool,
    ) -> Result<StreamOutcome<Vec<u8>>> {
        match self.phase(request) {
            Some(Phase::Open) => {}
            Some(Phase::Finished(error)) => return Ok(Err(error.take().map(StreamFailure::Http))),
            Some(Phase::Unsent { .. }) | None => return Ok(Err(None)),
        }
        let has_deadline = self.http.requests[&request].deadline.is_some();
        if block && has_deadline {
            self.wait(&[Pollable::Receive(request)], true)?;
        }
        let answer = self.effect(Call::new(Op::Receive { request, length, block: block && !has_deadline }))?;
        if !answer.is_ok() {
            self.end_request(request, Err(error_code(&answer, self.is_first_release)));
        } else if answer.is_end() {
            self.end_request(request, Ok(decode_headers(&answer.detail)));
        } else if !answer.data.is_empty() {
            self.renew_deadline(request)?;
        } else if length > 0 {
            self.check_deadline(request)?;
        }
        let is_finished = matches!(self.phase(request), Some(Phase::Finished(_)));
        if answer.data.is_empty() && is_finished { self.receive(request, length, block) } else { Ok(Ok(answer.data)) }
    }

    /// Discards what has come of a body that the guest has left for its trailers. Returns whether the body has ended.
    pub(in crate::component::sandbox) fn skip_body(&mut self, request: u32) -> Result<bool> {
        // A failure is kept with the request, and its trailers report it.
        let _ = self.receive(request, CHUNK, false)?;
        Ok(!matches!(self.phase(request), Some(Phase::Open)))
    }

    fn response(&mut self, request: u32) -> Result<Option<Result<IncomingResponse, ErrorCode>>> {
        self.send_if_complete(request, true)?;
        if matches!(self.phase(request), Some(Phase::Open)) {
            let answer = self.effect(Call::new(Op::Response { request }))?;
            if !answer.is_ok() {
                self.end_request(request, Err(error_code(&answer, self.is_first_release)));
            } else if let Some(status) = answer.http_status() {
                self.renew_deadline(request)?;
                let headers = decode_headers(&answer.detail);
                return Ok(Some(Ok(IncomingResponse { status: status as u16, headers, request: Some(request) })));
            } else {
                self.check_deadline(request)?;
            }
        }
        let Some(Phase::Finished(error)) = self.phase(request) else { return Ok(None) };
        let error = error.take().unwrap_or(ErrorCode::HttpProtocolError);
        self.abandon(request)?;
        Ok(Some(Err(error)))
    }
}

impl HostFutureIncomingResponse for Guest {
    fn subscribe(&mut self, this: Resource<FutureResponse>) -> Result<Resource<Pollable>> {
        self.push(self.table.get(&this)?.0.map_or(Pollable::Ready, Pollable::Response))
    }

    fn get(&mut self, this: Resource<FutureResponse>) -> FutureResult<Resource<IncomingResponse>> {
        let Some(request) = self.table.get(&this)?.0 else { return Ok(Some(Err(()))) };
        let Some(response) = self.response(request)? else { return Ok(None) };
        self.table.get_mut(&this)?.0 = None;
        Ok(Some(Ok(match response {
            Ok(response) => Ok(self.push(response)?),
            Err(error) => Err(error),
        })))
    }

    fn drop(&mut self, this: Resource<FutureResponse>) -> Result<()> {
        self.table.delete(this)?.0.map_or(Ok(()), |request| self.abandon(request))
    }
}

impl HostIncomingResponse for Guest {
    fn status(&mut self, this: Resource<IncomingResponse>) -> Result<u16> {
        Ok(self.table.get(&this)?.status)
    }

    fn headers(&mut self, this: Resource<IncomingResponse>) -> Result<Resource<Fields>> {
        self.immutable_fields(self.table.get(&this)?.headers.clone())
    }

    fn consume(&mut self, this: Resource<IncomingResponse>) -> Result<Result<Resource<IncomingBody>, ()>> {
        let Some(request) = self.table.get_mut(&this)?.request.take() else { return Ok(Err(())) };
        self.push(IncomingBody { request, has_stream: false }).map(Ok)
    }

    fn drop(&mut self, this: Resource<IncomingResponse>) -> Result<()> {
        self.table.delete(this)?.request.map_or(Ok(()), |request| self.abandon(request))
    }
}

impl HostIncomingBody for Guest {
    fn stream(&mut self, this: Resource<IncomingBody>) -> Result<Result<Resource<Input>, ()>> {
        let body = self.table.get_mut(&this)?;
        let request = body.request;
        if std::mem::replace(&mut body.has_stream, true) {
            Ok(Err(()))
        } else {
            self.push(Input::Body { request }).map(Ok)
        }
    }

    fn finish(&mut self, this: Resource<IncomingBody>) -> Result<Resource<FutureTrailers>> {
        let request = self.table.delete(this)?.request;
        if self.is_first_release {
            self.abandon(request)?;
        }
        self.push(FutureTrailers { request: (!self.is_first_release).then_some(request), is_taken: false })
    }

    fn drop(&mut self, this: Resource<IncomingBody>) -> Result<()> {
        let request = self.table.delete(this)?.request;
        self.abandon(request)
    }
}

impl HostFutureTrailers for Guest {
    fn subscribe(&mut self, this: Resource<FutureTrailers>) -> Result<Resource<Pollable>> {
        self.push(self.table.get(&this)?.request.map_or(Pollable::Ready, Pollable::Trailers))
    }

    fn get(&mut self, this: Resource<FutureTrailers>) -> FutureResult<Option<Resource<Fields>>> {
        let &FutureTrailers { request, is_taken } = self.table.get(&this)?;
        if is_taken {
            return Ok(Some(Err(())));
        }
        if let Some(request) = request
            && !self.skip_body(request)?
        {
            return Ok(None);
        }
        *self.table.get_mut(&this)? = FutureTrailers { request: None, is_taken: true };
        let ended = request.and_then(|request| self.http.requests.remove(&request));
        Ok(Some(Ok(match ended.map(|request| request.trailers) {
            Some(Err(error)) => Err(error),
            Some(Ok(trailers)) if !trailers.is_empty() => Ok(Some(self.immutable_fields(trailers)?)),
            Some(Ok(_)) | None => Ok(None),
        })))
    }

    fn drop(&mut self, this: Resource<FutureTrailers>) -> Result<()> {
        self.table.delete(this)?.request.map_or(Ok(()), |request| self.abandon(request))
    }
}
