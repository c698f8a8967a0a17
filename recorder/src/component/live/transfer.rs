//! One request on its way: looked up once, sent to a checked address, and its response scrubbed of secrets.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use http::{HeaderValue, Method, header};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use verbatim_egress::addresses::is_blocked;
use verbatim_egress::hosts::Route;
use verbatim_egress::net::{NetError, Request, Response};
use verbatim_format::http::{Head, header};
use verbatim_format::{Answer, Code, FactKind, Limits, Status, WriteError};
use verbatim_providers::decode_content;

use crate::component::handler::Stop;
use crate::component::session::Session;

/// The response is read no further ahead of the component than this, and a few pieces.
const READ_AHEAD: usize = 1 << 20;

enum Event {
    Head(Head),
    Bytes(Vec<u8>),
    End(Answer),
}

#[derive(Default)]
pub(super) struct Transfer {
    /// None if the request's outcome is on the record already.
    step: Option<u64>,
    running: Option<(AbortOnDropHandle<()>, mpsc::Receiver<Event>)>,
    head: Option<Head>,
    unread: VecDeque<u8>,
    end: Option<Answer>,
    /// The component has heard that it failed.
    is_failure_told: bool,
}

impl Transfer {
    pub fn refused(answer: Answer) -> Self {
        Self { end: Some(answer), ..Self::default() }
    }

    /// One that another session made.
    pub fn recorded(step: u64, head: Option<Head>, body: Vec<u8>, end: Answer) -> Self {
        Self { step: Some(step), head, unread: body.into(), end: Some(end), ..Self::default() }
    }

    pub fn lost() -> Answer {
        Answer::error(Code::Cut, "the request is over")
    }

    pub fn step(&self) -> Option<u64> {
        self.step
    }

    fn take_in(&mut self, context: &mut Context) {
        while self.unread.len() < READ_AHEAD
            && let Some((_, events)) = &mut self.running
            && let Poll::Ready(Some(event)) = events.poll_recv(context)
        {
            match event {
                Event::Head(head) => self.head = Some(head),
                Event::Bytes(bytes) => self.unread.extend(bytes),
                Event::End(answer) => self.end = Some(answer),
            }
        }
    }

    pub fn has_response(&mut self, context: &mut Context) -> bool {
        self.take_in(context);
        self.head.is_some() || self.end.is_some()
    }

    pub fn has_bytes(&mut self, context: &mut Context) -> bool {
        self.take_in(context);
        !self.unread.is_empty() || self.end.is_some()
    }

    /// A refusal is recorded once, on the request's own step; to those who ask after it, it is an error.
    fn failure(&mut self) -> Option<Answer> {
        let end = self.end.as_ref().filter(|end| !end.is_ok() && self.unread.is_empty())?;
        self.is_failure_told = true;
        Some(Answer { status: Status::Error, ..end.clone() }.with_http_status(None))
    }

    pub fn response(&mut self) -> Answer {
        self.take_in(&mut Context::from_waker(Waker::noop()));
        match &self.head {
            Some(head) => Answer { detail: head.encoded_headers(), ..Answer::http(head.status) },
            None => self.failure().unwrap_or_default(),
        }
    }

    pub fn receive(&mut self, length: usize) -> Answer {
        self.take_in(&mut Context::from_waker(Waker::noop()));
        if let Some(failure) = self.failure() {
            return failure;
        }
        let mut bytes = vec![0; length.min(self.unread.len())];
        std::io::Read::read_exact(&mut self.unread, &mut bytes).expect("that many are there");
        Answer::bytes(bytes, self.unread.is_empty() && self.end.as_ref().is_some_and(Answer::is_ok))
    }

    pub fn finish(mut self, session: &Session, stop: Option<Stop>) -> Result<(), WriteError> {
        let Some(step) = self.step else { return Ok(()) };
        if let Some((task, _)) = &mut self.running {
            // Once the task is gone, nothing can be dialled without its fact.
            task.abort();
            let _ = session.services().runtime.block_on(task);
            self.take_in(&mut Context::from_waker(Waker::noop()));
        }
        let answer = match (self.end, stop) {
            (Some(end), _) if !end.is_ok() && (self.is_failure_told || self.head.is_none()) => end,
            (_, Some(stop)) => Answer::incomplete(stop.code(), "its component was stopped"),
            _ if self.head.is_some() => Answer::default(),
            _ => Answer::incomplete(Code::Abandoned, "the component did not wait for the response"),
        };
        session.writer().finish(step, &answer.with_http_status(self.head.map(|head| head.status))).map(drop)
    }
}

pub(super) struct Errand {
    pub session: Session,
    pub step: u64,
    pub route: Route,
    pub limits: Limits,
}

type Done<T = ()> = Result<T, Box<Answer>>;

fn failed(error: NetError) -> Box<Answer> {
    Answer::error(error.code, error.message).into()
}

impl Errand {
    pub fn start(self, request: Request) -> Transfer {
        let (step, (sender, events)) = (self.step, mpsc::channel(4));
        let task = self.session.services().runtime.clone().spawn(async move {
            let mut end = self.run(request, &sender).await.map_or_else(|failure| *failure, |()| Answer::default());
            end.message = self.session.workload().scrubber.scrub(&end.message);
            let _ = sender.send(Event::End(end)).await;
        });
        Transfer { step: Some(step), running: Some((AbortOnDropHandle::new(task), events)), ..Transfer::default() }
    }

    /// A failure is final for the writer, so it reaches the component's next effect.
    fn fact(&self, kind: FactKind, value: &[u8]) {
        let _ = self.session.writer().fact(self.step, kind, value);
    }

    async fn run(&self, mut request: Request, events: &mpsc::Sender<Event>) -> Done {
        let (client, scrubber) = (&self.session.services().client, &self.session.workload().scrubber);
        let addresses = client.resolve(&request.url).await.map_err(failed)?;
        if self.route == Route::Public && addresses.iter().any(|address| is_blocked(address.ip())) {
            let why = "the host is at a loopback, private or link-local address, which only `local` grants";
            return Err(Answer::denied(Code::BlockedAddress, why).into());
        }
        let has_body = request.method != Method::HEAD;
        if !scrubber.is_empty() {
            request.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let dialling = |address: std::net::SocketAddr| self.fact(FactKind::Address, address.to_string().as_bytes());
        let mut response = client.send(request, &addresses, dialling).await.map_err(failed)?;

        let mut head = response.head.clone();
        let encodings = head.headers.iter().filter(|(name, _)| name == "content-encoding");
        let encoding = encodings.map(|(_, value)| String::from_utf8_lossy(value)).collect::<Vec<_>>().join(",");
        if !scrubber.is_empty() && has_body {
            head.headers.retain(|(name, _)| name != "content-length" && name != "content-encoding");
        }
        if !matches!(&*header(&head.headers, "transfer-encoding").to_ascii_lowercase(), "" | "chunked") {
            return Err(Answer::error(Code::Encoding, "the response has an unknown transfer encoding").into());
        }
        let head = Head::decode(&scrubber.scrub(&head.encode())).unwrap_or_default();
        self.fact(FactKind::Head, &head.encode());
        let _ = events.send(Event::Head(head)).await;

        let (mut stream, mut size, mut compressed) = (scrubber.stream(), 0, Vec::new());
        while let Some(bytes) = self.next(&mut response, &mut size).await? {
            if scrubber.is_empty() || matches!(&*encoding, "" | "identity") {
                let _ = events.send(Event::Bytes(stream.push(&bytes))).await;
            } else {
                compressed.extend_from_slice(&bytes);
            }
        }
        if !compressed.is_empty() {
            // An echo could hide in what the server compressed although it was asked not to.
            let plain = decode_content(&encoding, &compressed, self.limits.body as usize);
            let plain = plain.map_err(|problem| Answer::error(Code::Encoding, problem))?;
            let _ = events.send(Event::Bytes(stream.push(&plain))).await;
        }
        let _ = events.send(Event::Bytes(stream.finish())).await;
        Ok(())
    }

    async fn next(&self, response: &mut Response, size: &mut u64) -> Done<Option<bytes::Bytes>> {
        let bytes = response.next().await.map_err(failed)?;
        *size += bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        if *size > self.limits.body { Err(Stop::Body.answer(Status::Error, &self.limits).into()) } else { Ok(bytes) }
    }
}
