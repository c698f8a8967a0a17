//! The response to one request of a component: what has arrived, and what the component has been told of it.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use verbatim_egress::net::Client;
use verbatim_egress::{Exchange, Failure};
use verbatim_format::http::Head;
use verbatim_format::{Answer, Code, Status, WriteError};

use crate::component::handler::Stop;
use crate::component::session::{Services, Session};

/// The response is read no further ahead of the component than this, and a few pieces.
const READ_AHEAD: usize = 1 << 20;

enum Arrival {
    Head(Head),
    Bytes(Vec<u8>),
    End(Answer),
}

#[derive(Default)]
pub(super) struct Transfer {
    /// None if the request's outcome is on the record already.
    step: Option<u64>,
    running: Option<(AbortOnDropHandle<()>, mpsc::Receiver<Arrival>)>,
    head: Option<Head>,
    unread: VecDeque<u8>,
    /// A good end has the trailers as its `detail`.
    end: Option<Answer>,
    /// The component has heard that it failed.
    is_failure_told: bool,
}

impl Transfer {
    pub fn start(step: u64, exchange: Exchange, services: &Services) -> Self {
        let (sender, events) = mpsc::channel(4);
        let client = services.client.clone();
        let task = services.runtime.spawn(async move {
            let end = match download(exchange, &client, &sender).await {
                Ok(trailers) => Answer { detail: trailers, ..Answer::default() },
                Err(Failure::Answer(answer)) => *answer,
                // The component never gets this, since recording its next effect fails too.
                Err(Failure::Journal(error)) => Answer::error(Code::Cut, error.to_string()),
            };
            let _ = sender.send(Arrival::End(end)).await;
        });
        Self { step: Some(step), running: Some((AbortOnDropHandle::new(task), events)), ..Self::default() }
    }

    pub fn refused(answer: Answer) -> Self {
        Self { end: Some(answer), ..Self::default() }
    }

    /// A request that an earlier session made.
    pub fn recorded(step: u64, head: Option<Head>, body: Vec<u8>, end: Answer) -> Self {
        Self { step: Some(step), head, unread: body.into(), end: Some(end), ..Self::default() }
    }

    pub fn lost() -> Answer {
        Answer::error(Code::Cut, "the request is over")
    }

    pub fn step(&self) -> Option<u64> {
        self.step
    }

    fn take_events(&mut self, context: &mut Context) {
        while self.unread.len() < READ_AHEAD
            && let Some((_, events)) = &mut self.running
            && let Poll::Ready(Some(event)) = events.poll_recv(context)
        {
            match event {
                Arrival::Head(head) => self.head = Some(head),
                Arrival::Bytes(bytes) => self.unread.extend(bytes),
                Arrival::End(answer) => self.end = Some(answer),
            }
        }
    }

    pub fn has_response(&mut self, context: &mut Context) -> bool {
        self.take_events(context);
        self.head.is_some() || self.end.is_some()
    }

    pub fn has_bytes(&mut self, context: &mut Context) -> bool {
        self.take_events(context);
        !self.unread.is_empty() || self.end.is_some()
    }

    /// A refusal is recorded once, on the request's own step. Later steps that ask about the request get it as an error.
    fn failure(&mut self) -> Option<Answer> {
        let end = self.end.as_ref().filter(|end| !end.is_ok() && self.unread.is_empty())?;
        self.is_failure_told = true;
        Some(Answer { status: Status::Error, ..end.clone() }.with_http_status(None))
    }

    pub fn response(&mut self) -> Answer {
        self.take_events(&mut Context::from_waker(Waker::noop()));
        match &self.head {
            Some(head) => Answer { detail: head.encoded_headers(), ..Answer::http(head.status) },
            None => self.failure().unwrap_or_default(),
        }
    }

    pub fn receive(&mut self, length: usize) -> Answer {
        self.take_events(&mut Context::from_waker(Waker::noop()));
        if let Some(failure) = self.failure() {
            return failure;
        }
        let mut bytes = vec![0; length.min(self.unread.len())];
        std::io::Read::read_exact(&mut self.unread, &mut bytes).expect("that many are there");
        let end = self.end.as_ref().filter(|end| end.is_ok() && self.unread.is_empty());
        Answer { detail: end.map(|end| end.detail.clone()).unwrap_or_default(), ..Answer::bytes(bytes, end.is_some()) }
    }

    pub fn finish(mut self, session: &Session, stop: Option<Stop>) -> Result<(), WriteError> {
        let Some(step) = self.step else { return Ok(()) };
        if let Some((task, _)) = &mut self.running {
            // Once the task is gone, nothing can be dialled without its fact.
            task.abort();
            let _ = session.services().runtime.block_on(task);
            self.take_events(&mut Context::from_waker(Waker::noop()));
        }
        let answer = match (self.end, stop) {
            (Some(end), _) if !end.is_ok() && (self.is_failure_told || self.head.is_none()) => end,
            (_, Some(stop)) => Answer::incomplete(stop.code(), "its component was stopped"),
            (Some(end), _) if end.is_ok() => end,
            _ if self.head.is_some() => Answer::default(),
            _ => Answer::incomplete(Code::Abandoned, "the component did not wait for the response"),
        };
        session.writer().finish(step, &answer.with_http_status(self.head.map(|head| head.status))).map(drop)
    }
}

/// Runs in the background, and passes the response on as fast as the component takes it. Gives its trailers.
async fn download(mut exchange: Exchange, client: &Client, events: &mpsc::Sender<Arrival>) -> Result<Vec<u8>, Failure> {
    let _ = events.send(Arrival::Head(exchange.send(client).await?)).await;
    while let Some(bytes) = exchange.next().await? {
        let _ = events.send(Arrival::Bytes(bytes)).await;
    }
    Ok(exchange.take_trailers())
}
