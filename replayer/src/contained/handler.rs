//! Answers a replayed command's network and tools socket from the tape.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio_util::sync::CancellationToken;
use verbatim_egress::Request;
use verbatim_format::Journal;
use verbatim_recorder::mcp::{Hello, Link, Packet};
use verbatim_recorder::process::contained::network::{NetworkHandler, Refusal};
use verbatim_recorder::process::contained::tools::ToolsHandler;
use verbatim_recorder::process::gateway::Responder;

use super::requests::Found;
use super::response;
use super::tape::Tape;
use crate::process::exchange::hold;

const NOT_RECORDED: &str = "the journal has no answer to this request";

/// The tape of a replay, as the sandbox's handlers share it.
pub(super) struct Replayer {
    pub journal: Arc<Journal>,
    pub tape: Mutex<Tape>,
}

impl Replayer {
    async fn answer(&self, request: Request, refusal: Option<Refusal>, out: Responder) {
        let found = self.tape.lock().unwrap().requests.take(&request);
        let path = request.url.path();
        match (found, refusal) {
            (Found::Recorded(step), refusal) => self.send(step, &request, refusal, out).await,
            (_, Some(refusal)) => out.fail(refusal.status, path, &refusal.reason).await,
            (Found::Background, None) => out.fail(403, path, NOT_RECORDED).await,
            (Found::Nothing | Found::AfterCut, None) => out.fail(400, path, NOT_RECORDED).await,
        }
    }

    /// Sends the answer of a step. `refusal` is what the network would have said of the request.
    pub async fn send(&self, step: u64, request: &Request, refusal: Option<Refusal>, out: Responder) {
        let timing = self.tape.lock().unwrap().requests.timing_of(step);
        if let Some((calls, took)) = timing {
            hold(took, &out, || self.tape.lock().unwrap().requests.awaits(calls.clone())).await;
            self.tape.lock().unwrap().requests.note_awaited(calls);
        }
        let renames = self.tape.lock().unwrap().requests.renames().clone();
        let sent = response::send(&self.journal, step, request, refusal, &renames, out).await;
        self.tape.lock().unwrap().requests.checked(step, sent);
    }
}

impl NetworkHandler for Replayer {
    async fn request(&self, request: Request, out: Responder) {
        self.answer(request, None, out).await;
    }

    async fn refused_request(&self, request: Request, refusal: Refusal, out: Responder) {
        self.answer(request, Some(refusal), out).await;
    }

    fn refused_connection(&self, attempt: &str, _: &str) {
        self.tape.lock().unwrap().requests.note_attempt(attempt.into());
    }

    fn refused_lookup(&self, name: &str) {
        self.tape.lock().unwrap().requests.note_lookup(name);
    }
}

impl ToolsHandler for Replayer {
    async fn join(self: Arc<Self>, hello: Hello, mut link: Link, _: CancellationToken) -> Result<()> {
        let mut connection = self.tape.lock().unwrap().connect(&hello, link.out.clone())?;
        while let Some(Packet::Client(line)) = link.next().await {
            self.tape.lock().unwrap().tools.receive(&mut connection, &line);
            link.out.room().await;
        }
        link.out.send(Packet::ServerEnded(0));
        Ok(())
    }

    fn refused(&self, cause: &str) {
        self.tape.lock().unwrap().requests.note_attempt(cause.into());
    }
}
