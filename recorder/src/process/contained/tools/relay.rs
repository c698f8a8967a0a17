//! Carries and records the messages between one client and one instance of a contained server.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio_util::sync::CancellationToken;
use verbatim_egress::scrub::Scrubber;
use verbatim_egress::{MaskedCall, commit};
use verbatim_format::{Answer, Call, Code, Gate, Op};

use super::gate::Passage;
use super::socket::MAX_BATCH;
use super::{Tools, charge};
use crate::component::live::excerpt;
use crate::component::session::Caller;
use crate::mcp::{
    INTERNAL_ERROR, Link, MAX_UNANSWERED, MESSAGE_COST, Message, MessageRecorder, Outbox, Packet, error_response,
    read_line, write_line,
};
use crate::process::contained::party::ContainedProcess;

/// The longest line from a server.
const MAX_LINE: u64 = 16 << 20;
/// While a question is up, this many bytes of later lines are read to see whether they cancel its request.
const MAX_LOOKAHEAD: usize = 1 << 20;
const BARRED: &str = "this server's calls need approval, so each must be a plain JSON-RPC request on a line of its own";

pub(super) struct Relay<'a> {
    tools: &'a Tools,
    server: &'a ContainedProcess,
    recorder: Mutex<MessageRecorder<'a>>,
    to_client: Outbox,
    /// It is cancelled when the client has gone, or the server.
    over: CancellationToken,
}

/// The client's side of a link, with the packets that were read ahead.
struct Client {
    link: Link,
    ahead: VecDeque<Packet>,
}

impl Client {
    fn has_room(&self) -> bool {
        self.ahead.iter().map(Packet::size).sum::<usize>() < MAX_LOOKAHEAD
    }
}

impl<'a> Relay<'a> {
    pub fn new(
        tools: &'a Tools,
        server: &'a Arc<ContainedProcess>,
        to_client: Outbox,
        over: CancellationToken,
    ) -> Self {
        let recorder = MessageRecorder::beneath(&server.writer, server.caller, String::new(), || server.scrubber());
        Self { tools, server, recorder: recorder.into(), to_client, over }
    }

    /// Records a line, and counts it towards the `journal` limit of its sender.
    fn record(&self, line: &[u8], from_server: bool) -> Result<Vec<Caller>> {
        let count = Message::count(line);
        ensure!(count <= MAX_BATCH, "a batch has more than {MAX_BATCH} messages");
        let size = line.len() + MESSAGE_COST * count;
        if from_server { charge(self.server, size) } else { self.tools.charge_agent(size) }?;
        let mut recorder = self.recorder.lock().unwrap();
        ensure!(recorder.unanswered() < MAX_UNANSWERED, "{MAX_UNANSWERED} requests have no answer");
        Ok(recorder.record(line, from_server, &Scrubber::default())?)
    }

    /// Passes the client's lines to the server, each once it is durable. Returns when the client has gone.
    pub async fn pass_requests(&self, link: Link, input: pipe::Sender) -> Result<()> {
        let mut client = Client { link, ahead: VecDeque::new() };
        let mut input = Some(input);
        loop {
            let packet = match client.ahead.pop_front() {
                None => self.over.run_until_cancelled(client.link.next()).await.flatten(),
                ahead => ahead,
            };
            let line = match packet.filter(|_| !self.over.is_cancelled()) {
                Some(Packet::Client(line)) => line,
                Some(Packet::ClientEnded) => {
                    self.recorder.lock().unwrap().client_ended();
                    input = None;
                    continue;
                }
                _ => return Ok(()),
            };
            if !self.admit(&line, &mut client).await? {
                self.over.run_until_cancelled(self.to_client.room()).await;
                continue;
            }
            commit(&self.server.writer).await?;
            if let Some(input) = &mut input {
                // A server that has closed its input ends next, and its requests are then recorded as unanswered.
                self.over.run_until_cancelled(write_line(input, line)).await;
            }
        }
    }

    /// Records a client's line, and says whether it may be passed on. If not, it is answered in the server's place.
    async fn admit(&self, line: &[u8], client: &mut Client) -> Result<bool> {
        let is_gated = self.server.grants.approve.contains(&Gate::Call);
        let refusal = match if is_gated { Passage::of(line) } else { Passage::Free } {
            Passage::Free => return self.record(line, false).map(|_| true),
            Passage::Asked => {
                let request = self.record(line, false)?[0];
                let Some(refusal) = self.approve(line, request, client).await? else { return Ok(true) };
                self.recorder.lock().unwrap().refuse(request.step, &refusal)?;
                refusal
            }
            Passage::Barred => {
                self.tools.charge_agent(line.len() + MESSAGE_COST)?;
                let call = Call { op: Op::Mcp { from_server: false }, target: &[][..], detail: &[][..], data: line };
                let refusal = Answer::denied(Code::BadRequest, BARRED);
                self.server.record_refusal(None, MaskedCall::new(&call, &self.server.scrubber()), refusal.clone());
                refusal
            }
        };
        let (messages, is_batch) = Message::split(line);
        let ids = messages.iter().filter(|message| message.is_request()).filter_map(|message| message.raw(Message::ID));
        let answers = ids.map(|id| error_response(id, INTERNAL_ERROR, &refusal.text())).collect();
        Message::join(answers, is_batch).into_iter().for_each(|line| self.to_client.send(Packet::Server(line)));
        Ok(false)
    }

    /// Asks about a request until the client cancels it, and gives the refusal if it is not approved.
    async fn approve(&self, line: &[u8], request: Caller, client: &mut Client) -> Result<Option<Answer>> {
        let (question, id) = self.question(&Message::new(line));
        self.tools.charge_agent(question.len() + MESSAGE_COST)?;
        let withdrawn = self.over.child_token();
        let cancels = |packet: &Packet| {
            let Packet::Client(line) = packet else { return false };
            Message::split(line).0.iter().any(|message| {
                message.method() == Some("notifications/cancelled") && message.key(Message::CANCELLED_ID) == id
            })
        };
        if client.ahead.iter().any(cancels) {
            withdrawn.cancel();
        }
        let asking = self.tools.approve(request, &self.server.name, Gate::Call, question, withdrawn.clone());
        let mut asking = std::pin::pin!(asking);
        loop {
            tokio::select! {
                refusal = &mut asking => return refusal,
                packet = client.link.next(), if !withdrawn.is_cancelled() && client.has_room() => {
                    if packet.as_ref().is_none_or(cancels) {
                        withdrawn.cancel();
                    }
                    client.ahead.extend(packet);
                }
            }
        }
    }

    /// Also gives the request's id. The question is recorded, so it shows the request as the journal has it.
    fn question(&self, request: &Message) -> (String, Option<String>) {
        let scrubber = self.server.scrubber();
        let subject = request.subject().or(request.method()).unwrap_or_default();
        let [subject, bytes] = [subject.as_bytes(), request.bytes].map(|text| excerpt(&scrubber.mask(text).bytes));
        (format!("call {}.{subject}\n{bytes}", self.server.name), request.key(Message::ID))
    }

    /// Passes the server's lines to the client, no faster than it takes them. Returns at the end of the server's output.
    pub async fn pass_responses(&self, output: pipe::Receiver, gone: &CancellationToken) -> Result<()> {
        let mut output = BufReader::with_capacity(64 << 10, output);
        let limit = self.server.grants.limits.body.min(MAX_LINE) as usize;
        while let Some(line) = read_line(&mut output, limit).await? {
            self.record(&line, true)?;
            self.send(Packet::Server(line), gone).await;
        }
        Ok(())
    }

    /// Passes the server's standard error to the client's. It is not recorded.
    pub async fn pass_log(&self, mut log: pipe::Receiver, gone: &CancellationToken) {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = log.read(&mut buffer).await {
            self.send(Packet::Log(buffer[..length].into()), gone).await;
        }
    }

    async fn send(&self, packet: Packet, gone: &CancellationToken) {
        if gone.run_until_cancelled(self.to_client.room()).await.is_some() {
            self.to_client.send(packet);
        }
    }

    /// Ends the requests that have no answer. `status` is the server's.
    pub fn end(self, status: Option<u8>) -> Result<()> {
        Ok(self.recorder.into_inner().unwrap().end_messages(status)?)
    }
}
