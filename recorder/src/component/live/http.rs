//! A component's requests, from the grant to the outcome. The transfer itself runs in the background.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use verbatim_egress::{BodyLimit, Destinations, Question, RecordAs, Request, Sender};
use verbatim_format::http::{RequestDetail, encode_fields};
use verbatim_format::{Answer, Body, Call, Code, Gate, Op, Status, Wait, WriteError};

use super::transfer::Transfer;
use super::{EffectResult, LiveHandler, excerpt};
use crate::component::builtin::gets_decoded_responses;
use crate::component::handler::{Stop, fixed_limit_answer};

/// Each open request may hold a connection and a body.
const MAX_OPEN_REQUESTS: usize = 256;

fn describe(Question { request, secrets }: Question, call: &Call) -> String {
    let secrets: String = secrets.iter().map(|fact| format!(", with the secret {fact}")).collect();
    let target = format!("{} {}", request.method, request.url);
    let detail = RequestDetail::decode(&call.detail);
    let headers = encode_fields(&detail.headers);
    let [target, headers, body] = [target.as_bytes(), &headers, &call.data].map(excerpt);
    let mut description = format!("send this request{secrets}\n{target}\n{headers}\n{body}");
    // Trailers get an excerpt of their own, so that long headers cannot hide them.
    if !detail.trailers.is_empty() {
        description.push_str("\n\nand these trailers:\n");
        description.push_str(excerpt(&encode_fields(&detail.trailers)).trim_end_matches('\n'));
    }
    description
}

impl LiveHandler {
    pub(super) fn send(&mut self, step: u64, number: u32, call: &Call) -> EffectResult {
        let request = Request::of_call(call).map_err(|reason| Answer::denied(Code::NotGranted, reason))?;
        let limits = &self.enforced().limits;
        let sender = Sender {
            destinations: Destinations::Granted(self.enforced()),
            secrets: &self.loaded().secrets,
            scrubber: &self.session.workload().scrubber,
            body_limit: Some(BodyLimit { bytes: limits.body, answer: Stop::Body.answer(Status::Error, limits) }),
            approve: Some(&|question| self.approve(step, Gate::Http, || describe(question, call))),
        };
        let authorized = sender.authorize(request)?;
        if self.transfers.len() >= MAX_OPEN_REQUESTS {
            return Err(fixed_limit_answer(Status::Denied, MAX_OPEN_REQUESTS, "open requests").into());
        }
        let services = self.session.services();
        let decodes = gets_decoded_responses(self.loaded().program.digest);
        let record = RecordAs::Facts { writer: self.session.writer(), step, decodes };
        let exchange = services.runtime.block_on(authorized.commit(record))?;
        let transfer = Transfer::start(step, exchange, services);
        self.transfers.insert(number, transfer);
        Ok(Answer::default())
    }

    pub(super) fn response(&mut self, request: u32) -> Answer {
        self.transfers.get_mut(&request).map_or_else(Transfer::lost, Transfer::response)
    }

    pub(super) fn receive(&mut self, request: u32, length: u64, block: bool) -> EffectResult {
        if block {
            self.poll(&[Wait::Receive(request)], true)?;
        }
        Ok(self.transfers.get_mut(&request).map_or_else(Transfer::lost, |transfer| transfer.receive(length as usize)))
    }

    pub(super) fn poll(&mut self, waits: &[Wait], block: bool) -> EffectResult {
        let runtime = &self.session.services().runtime;
        let clock = self.clock;
        let transfers = &mut self.transfers;
        let mut ready = |context: &mut Context| {
            let now = clock.now();
            let mut is_ready = |wait: &Wait| match wait {
                Wait::Until(when) => *when <= now,
                Wait::Response(request) => {
                    transfers.get_mut(request).is_none_or(|transfer| transfer.has_response(context))
                }
                Wait::Receive(request) => transfers.get_mut(request).is_none_or(|transfer| transfer.has_bytes(context)),
            };
            (0..).zip(waits).filter(|(_, wait)| is_ready(wait)).map(|(position, _)| position).collect::<Vec<u64>>()
        };
        let at_once = ready(&mut Context::from_waker(Waker::noop()));
        if !block || !at_once.is_empty() {
            return Ok(Answer::ready(at_once));
        }
        let timers = waits.iter().filter_map(|wait| if let Wait::Until(when) = wait { Some(*when) } else { None });
        let sleep = Duration::from_nanos(timers.min().unwrap_or(u64::MAX).saturating_sub(clock.now()));
        let waited = self.budget.wait(runtime, async {
            let mut timer = std::pin::pin!(tokio::time::sleep(sleep));
            poll_fn(|context| {
                let is_due = timer.as_mut().poll(context).is_ready();
                let ready = ready(context);
                if is_due || !ready.is_empty() { Poll::Ready(ready) } else { Poll::Pending }
            })
            .await
        });
        waited.map(Answer::ready).map_err(|stop| self.stopped(stop, Status::Incomplete))
    }

    /// Keeps a request's own step in line with what the component has been told of it.
    pub(super) fn follow_transfer(&mut self, op: &Op, answer: &Answer, data: Body) -> Result<(), WriteError> {
        let (request, is_over) = match *op {
            _ if Stop::of(answer).is_some() => return Ok(()),
            Op::Http { request } => {
                self.transfers.insert(request, Transfer::refused(answer.clone()));
                return Ok(());
            }
            Op::Response { request } => (request, !answer.is_ok()),
            Op::Receive { request, .. } => (request, !answer.is_ok() || answer.is_end()),
            Op::Abandon { request } => (request, true),
            _ => return Ok(()),
        };
        if let Some(step) = self.transfers.get(&request).and_then(Transfer::step).filter(|_| !data.is_empty()) {
            self.writer().chunk_stored(step, data)?;
        }
        if is_over && let Some(transfer) = self.transfers.remove(&request) {
            transfer.finish(&self.session, None)?;
        }
        Ok(())
    }

    pub(super) fn end_transfers(&mut self, stop: Option<Stop>) -> Result<(), WriteError> {
        std::mem::take(&mut self.transfers).into_values().try_for_each(|transfer| transfer.finish(&self.session, stop))
    }
}
