//! Puts the messages between one client and one server on the record.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use verbatim_egress::credentials::KnownCredentials;
use verbatim_egress::scrub::Scrubber;
use verbatim_egress::{begin_masked, commit, finish_masked};
use verbatim_format::{Answer, Call, Code, Declaration, Op, Origin, Role, Status, WriteError, Writer};

use super::{KeyPath, Link, Message, Packet, server_name};
use crate::component::session::Caller;
use crate::process::{begin_process, exit_answer};

/// An id or a token, which may be of any length, by its hash.
type Key = blake3::Hash;

/// Records a step for each request and notification of a connection, beneath a process step.
pub(crate) struct MessageRecorder<'a> {
    writer: &'a Arc<Writer>,
    scrubber: Box<dyn Fn() -> Scrubber + Send + Sync + 'a>,
    component: u32,
    step: u64,
    /// Tells the connections apart where several share the process step.
    detail: String,
    /// The steps of unanswered requests, by whether the server sent them and their id.
    open: HashMap<(bool, Key), u64>,
    /// The client's requests that the server is working on, with their progress tokens.
    working: BTreeMap<u64, Option<Key>>,
    has_client_ended: bool,
    requests: u64,
}

impl<'a> MessageRecorder<'a> {
    /// For a connection that is a process step of its own, which [`Self::end`] finishes.
    pub fn begin(
        writer: &'a Arc<Writer>,
        parent: Option<u64>,
        component: u32,
        secrets: &'a KnownCredentials,
        words: &[String],
    ) -> Result<Self, WriteError> {
        let step = begin_process(writer, parent, component, words, "", secrets)?;
        Ok(Self::beneath(writer, Caller { step, component }, String::new(), || secrets.scrubber()))
    }

    /// For a connection of a contained process. It ends with [`Self::end_messages`].
    pub fn beneath(
        writer: &'a Arc<Writer>,
        process: Caller,
        detail: String,
        scrubber: impl Fn() -> Scrubber + Send + Sync + 'a,
    ) -> Self {
        Self {
            writer,
            scrubber: Box::new(scrubber),
            component: process.component,
            step: process.step,
            detail,
            open: HashMap::new(),
            working: BTreeMap::new(),
            has_client_ended: false,
            requests: 0,
        }
    }

    /// Gives the step of each message in the line. `also` knows secrets that the session does not.
    pub fn record(&mut self, line: &[u8], from_server: bool, also: &Scrubber) -> Result<Vec<Caller>, WriteError> {
        let component = self.component;
        let record = |message| Ok(Caller { step: self.record_one(message, from_server, also)?, component });
        Message::split(line).0.iter().map(record).collect()
    }

    fn record_one(&mut self, message: &Message, from_server: bool, also: &Scrubber) -> Result<u64, WriteError> {
        let scrubber = (self.scrubber)().and(also);
        let id = key(message, Message::ID).unwrap_or(Key::from_bytes([0; 32]));
        if message.is_response()
            && let Some(step) = self.open.remove(&(!from_server, id))
        {
            self.working.remove(&step);
            finish_masked(self.writer, step, Answer { data: message.bytes.to_vec(), ..outcome(message) }, &scrubber)?;
            return Ok(step);
        }
        let target = message.method().into_iter().chain(message.subject()).collect::<Vec<_>>().join(" ");
        let call = Call {
            op: Op::Mcp { from_server },
            target: target.as_bytes(),
            detail: self.detail.as_bytes(),
            data: message.bytes,
        };
        let parent = if from_server { self.cause_of(message) } else { None };
        let step = begin_masked(self.writer, parent.or(Some(self.step)), self.component, &call, &scrubber)?;
        if !message.is_request() {
            if message.method() == Some("notifications/cancelled")
                && let Some(cancelled) =
                    key(message, Message::CANCELLED_ID).and_then(|id| self.open.get(&(from_server, id)))
            {
                self.working.remove(cancelled);
            }
            self.writer.finish(step, &Answer::default())?;
            return Ok(step);
        }
        if let Some(earlier) = self.open.insert((from_server, id), step) {
            self.working.remove(&earlier);
            self.writer.finish(earlier, &Answer::incomplete(Code::Abandoned, "its id was used again"))?;
        }
        self.requests += u64::from(!from_server);
        // A subscription stays open for good, and what comes through it has other causes.
        if !from_server && message.method() != Some("subscriptions/listen") {
            self.working.insert(step, key(message, Message::OFFERED_TOKEN));
        }
        Ok(step)
    }

    /// The request that a server's own message belongs to. Progress names it; any other message goes with the newest.
    fn cause_of(&self, message: &Message) -> Option<u64> {
        let token = key(message, Message::PROGRESS_TOKEN);
        let mut newest_first = self.working.iter().rev();
        newest_first.find(|(_, offered)| token.is_none() || **offered == token).map(|(step, _)| *step)
    }

    /// Ends the step of a client's request that is not passed on, unless the server has answered it unasked.
    pub fn refuse(&mut self, step: u64, refusal: &Answer) -> Result<(), WriteError> {
        self.working.remove(&step);
        match self.open.extract_if(|_, open| *open == step).next() {
            Some(_) => self.writer.finish(step, refusal).map(drop),
            None => Ok(()),
        }
    }

    /// How many requests have no answer yet.
    pub fn unanswered(&self) -> usize {
        self.open.len()
    }

    pub fn client_ended(&mut self) {
        self.has_client_ended = true;
    }

    /// `status` is None if the server's end was not seen. Gives the number of the client's requests.
    pub fn end(mut self, status: Option<u8>) -> Result<u64, WriteError> {
        self.end_messages(status)?;
        let unseen = || Answer::incomplete(Code::Abandoned, "the server's end was not seen");
        self.writer.finish(self.step, &status.map_or_else(unseen, exit_answer))?;
        Ok(self.requests)
    }

    /// Ends the requests that have no answer.
    pub fn end_messages(&mut self, status: Option<u8>) -> Result<(), WriteError> {
        let mut unanswered: Vec<_> = self.open.drain().map(|(_, step)| step).collect();
        unanswered.sort_unstable();
        for step in unanswered {
            let (code, message) = match status {
                Some(_) if !self.has_client_ended && self.working.contains_key(&step) => {
                    (Code::ServerEnded, "the server ended before it answered")
                }
                _ => (Code::Abandoned, "the connection ended with no answer to it"),
            };
            self.writer.finish(step, &Answer::incomplete(code, message))?;
        }
        Ok(())
    }
}

fn key(message: &Message, keys: KeyPath) -> Option<Key> {
    message.key(keys).map(|key| blake3::hash(key.as_bytes()))
}

fn outcome(response: &Message) -> Answer {
    let failed = |code| Answer { status: Status::Error, code: Some(code), ..Answer::default() };
    if !response.value["error"].is_null() {
        failed(Code::Protocol)
    } else if response.value["result"]["isError"] == true {
        failed(Code::Tool)
    } else {
        Answer::default()
    }
}

/// Records a link to an outside server, and gives the number of the client's requests.
pub(super) async fn relay(
    writer: &Arc<Writer>,
    parent: Option<u64>,
    secrets: &KnownCredentials,
    words: &[String],
    mut link: Link,
) -> Result<u64, WriteError> {
    let out = link.out.clone();
    let name = secrets.scrubber().scrub_text(&server_name(words));
    let component = writer.declare(Declaration::outside(&name, Role::Server, Origin::Observed))?;
    let mut recorder = MessageRecorder::begin(writer, parent, component, secrets, words)?;
    commit(writer).await?;
    out.send(Packet::Welcome(true));
    while let Some(packet) = link.next().await {
        match &packet {
            Packet::Client(line) => {
                recorder.record(line, false, &Scrubber::default())?;
                commit(writer).await?;
            }
            Packet::Server(line) => drop(recorder.record(line, true, &Scrubber::default())?),
            Packet::ClientEnded => recorder.client_ended(),
            Packet::ServerEnded(status) => {
                let requests = recorder.end(Some(*status))?;
                out.send(packet);
                return Ok(requests);
            }
            _ => continue,
        }
        out.send(packet);
    }
    recorder.end(None)
}
