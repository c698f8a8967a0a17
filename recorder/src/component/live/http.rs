//! A component's requests, from the grant to the outcome. The transfer itself runs in the background.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;
use verbatim_egress::hosts;
use verbatim_egress::net::Request;
use verbatim_format::http::{decode_headers, split_target};
use verbatim_format::{Answer, Body, Call, Code, FactKind, Gate, Op, Status, Wait, WriteError};

use super::transfer::{Errand, Transfer};
use super::{LiveHandler, Outcome, excerpt, secrets};
use crate::component::handler::Stop;

/// Each may hold a connection and a body.
const MAX_OPEN_REQUESTS: usize = 256;

/// The URL is parsed here, once: what is checked is what is sent.
fn parse(call: &Call) -> Result<Request, String> {
    let target = String::from_utf8_lossy(&call.target);
    let (method, url) = split_target(&target);
    // The parser would drop some of these, and so send what was not asked for.
    if url.contains(char::is_control) {
        return Err("the URL holds a control character".into());
    }
    // It would also take the start of the path for the host.
    if url.split_once("://").is_none_or(|(_, rest)| rest.starts_with(['/', '\\'])) {
        return Err("the URL has no host".into());
    }
    let url = Url::parse(url).map_err(|error| format!("the URL is not valid: {error}"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL with a user name is never sent; use an authorization header".into());
    }
    let method =
        method.parse().ok().filter(|method| method != http::Method::CONNECT).ok_or("tunnels are never opened")?;
    let header =
        |(name, value): (String, Vec<u8>)| Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?));
    let headers: Option<HeaderMap> = decode_headers(&call.detail).into_iter().map(header).collect();
    Ok(Request { method, url, headers: headers.ok_or("a header is not valid")?, body: call.data.clone().into() })
}

impl LiveHandler {
    pub(super) fn send(&mut self, step: u64, number: u32, call: &Call) -> Outcome {
        let refused = |why| Answer::denied(Code::NotGranted, why);
        let mut request = parse(call).map_err(refused)?;
        let route = hosts::route(self.reach(), request.method.as_str(), &request.url).map_err(refused)?;
        if self.transfers.len() >= MAX_OPEN_REQUESTS {
            return Err(self.stopped(Stop::Handles, Status::Denied));
        }
        let asked = format!("{} {}", request.method, request.url);
        let used = secrets::insert(self.member(), route, &mut request);
        self.approve(step, Gate::Http, || {
            let secrets: String = used.iter().map(|fact| format!(", with the secret {fact}")).collect();
            let [asked, headers, body] = [asked.as_bytes(), &call.detail, &call.data].map(excerpt);
            format!("send this request{secrets}\n{asked}\n{headers}\n{body}")
        })?;
        used.iter().try_for_each(|fact| self.writer().fact(step, FactKind::Secret, fact.as_bytes()))?;
        self.writer().commit()?;
        let errand = Errand { session: self.session.clone(), step, route, limits: self.reach().limits };
        self.transfers.insert(number, errand.start(request));
        Ok(Answer::default())
    }

    pub(super) fn response(&mut self, request: u32) -> Answer {
        self.transfers.get_mut(&request).map_or_else(Transfer::lost, Transfer::response)
    }

    pub(super) fn receive(&mut self, request: u32, length: u64, block: bool) -> Outcome {
        if block {
            self.poll(&[Wait::Receive(request)], true)?;
        }
        Ok(self.transfers.get_mut(&request).map_or_else(Transfer::lost, |transfer| transfer.receive(length as usize)))
    }

    pub(super) fn poll(&mut self, waits: &[Wait], block: bool) -> Outcome {
        let (runtime, clock, transfers) = (&self.session.services().runtime, self.clock, &mut self.transfers);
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
