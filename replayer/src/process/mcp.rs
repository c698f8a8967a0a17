//! Answers an MCP client from the journal, in place of the recorded server.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;
use verbatim_egress::scrub::Scrubber;
use verbatim_format::{Answer, Code, Kind, ReadError};
use verbatim_inspect::json_diff::differences;
use verbatim_recorder::mcp::{Hello, INTERNAL_ERROR, KeyPath, Message, Outbox, Packet, error_response, server_name};

use super::index::{identity, is_timing, masked_words};
use super::miss::{MAX_DIFFERENCES, Miss};
use super::request::Request;
use super::{State, servers};

const SUBSCRIPTION_IN_NOTICE: KeyPath = &["params", "_meta", "io.modelcontextprotocol/subscriptionId"];
const SUBSCRIPTION_IN_RESULT: KeyPath = &["result", "_meta", "io.modelcontextprotocol/subscriptionId"];

/// A message without the ids and tokens that a client chooses anew in each run.
pub(crate) fn content_of(mut message: Value) -> Value {
    let remove = |value: Option<&mut Value>, keys: &[&str]| {
        let fields = value.and_then(Value::as_object_mut);
        fields.is_some_and(|fields| {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
            fields.is_empty()
        })
    };
    // Having an id is what tells a request from a notification.
    if let Some(id) = message.get_mut("id") {
        *id = "any id".into();
    }
    if remove(message.pointer_mut("/params/_meta"), &["progressToken", "traceparent", "tracestate", "baggage"])
        && remove(message.get_mut("params"), &["_meta"])
    {
        remove(Some(&mut message), &["params"]);
    }
    message
}

enum Action {
    /// Sends the server's message of this step. If it is a request, the later actions wait for the response.
    SendRecorded(u64),
    Send(Vec<u8>),
    /// The server ended here, with this status.
    End(u8),
}

type ActionQueue = VecDeque<Action>;

pub(crate) struct Connection {
    server: usize,
    /// Its number among the live connections.
    number: usize,
    out: Outbox,
    /// Maps each recorded id to the live client's id. `tokens` does the same for progress tokens.
    ids: HashMap<String, String>,
    tokens: HashMap<String, String>,
    /// The server's open requests by id. Each has its step, if its response was recorded, and the actions that wait for
    /// it.
    asked: HashMap<String, (Option<u64>, ActionQueue)>,
}

impl Connection {
    /// Fails with the explanation if no such server was recorded.
    pub fn open(state: &mut State, hello: &Hello, scrubber: &Scrubber, out: Outbox) -> Result<Self, String> {
        let Some(server) = servers::find(&state.index, &mut state.tape, hello, scrubber) else {
            let words = &masked_words(&hello.words, scrubber);
            let identity = identity(words, &state.tape);
            let servers = state.index.servers.iter();
            let compared =
                servers.map(|server| (server.step, differences(&server.identity, &identity, MAX_DIFFERENCES)));
            let call = format!("starting the MCP server {}", server_name(words));
            return Err(state.tape.miss(Miss::nearest(&call, compared)));
        };
        out.send(Packet::Welcome(false));
        let number = state.tape.order.connect();
        let mut connection =
            Self { server, number, out, ids: HashMap::new(), tokens: HashMap::new(), asked: HashMap::new() };
        let greeting = state.index.servers[server].greetings.pop_front().unwrap_or_default();
        connection.play(state, greeting.into_iter().map(Action::SendRecorded).collect());
        Ok(connection)
    }

    pub fn receive(&mut self, state: &mut State, line: &[u8], scrubber: &Scrubber) {
        let (messages, is_batch) = Message::split(line);
        let mut queue = ActionQueue::new();
        let mut answers = Vec::new();
        let mut afterwards = ActionQueue::new();
        for message in &messages {
            let id = message.raw(Message::ID).filter(|_| message.is_request());
            let method = message.method().unwrap_or_default();
            let server = &state.index.servers[self.server];
            let request = Request { headers: None, body: message.bytes };
            if message.is_response()
                && let Some((step, waiting)) = message.key(Message::ID).and_then(|id| self.asked.remove(&id))
            {
                if let Some(route) = step.map(|step| server.route_of_answer(self.server, step)) {
                    // The tape records a miss. The client is not told, because a response gets no reply.
                    let _ = state.tape.take(&route, request, scrubber);
                }
                self.play(state, waiting);
            } else if is_timing(method) {
                answers.extend(id.map(|id| format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#).into_bytes()));
            } else {
                let route = server.route(self.server, method.split(' ').next().unwrap_or_default());
                let answer = state.tape.take(&route, request, scrubber).and_then(|step| {
                    state.tape.order.add_made(self.number, step);
                    let read = self.answer(state, step, message, &mut queue, &mut afterwards);
                    state.tape.checked(step, read).ok_or_else(|| format!("step {step} of the journal cannot be read"))
                });
                let refusal = |cause| id.map(|id| error_response(id, INTERNAL_ERROR, &format!("verbatim: {cause}")));
                answers.extend(answer.unwrap_or_else(refusal));
            }
        }
        queue.extend(Message::join(answers, is_batch).map(Action::Send));
        queue.extend(afterwards);
        self.play(state, queue);
    }

    /// Gives the response to `live`, and adds what the server said before and after it.
    fn answer(
        &mut self,
        state: &State,
        number: u64,
        live: &Message,
        before: &mut ActionQueue,
        after: &mut ActionQueue,
    ) -> Result<Option<Vec<u8>>, ReadError> {
        let journal = &state.journal;
        let step = journal.step(number)?;
        let request = journal.read(step.intent.call.data)?;
        let request = Message::new(&request);
        let label = |place| Some((request.key(place)?, live.raw(place)?.to_owned()));
        self.tokens.extend(label(Message::OFFERED_TOKEN));
        if live.method() == Some("subscriptions/listen") {
            self.ids.extend(label(Message::ID));
        }
        let is_message =
            |step: &u64| journal.outline(*step).is_some_and(|step| step.kind == Kind::Mcp && step.is_proven);
        before.extend(journal.children(Some(number)).into_iter().filter(is_message).map(Action::SendRecorded));
        let later = state.index.afterwards.get(&number).into_iter().flatten().copied().map(Action::SendRecorded);
        if live.method() == Some("subscriptions/listen") {
            before.extend(later)
        } else {
            after.extend(later)
        }

        let Some(id) = live.raw(Message::ID).filter(|_| live.is_request()) else { return Ok(None) };
        let Some(answer) = step.answer() else {
            return Ok(Some(error_response(id, INTERNAL_ERROR, "verbatim: the recording stopped before the answer")));
        };
        if answer.has_code(Code::ServerEnded) {
            let process = journal.step(step.intent.parent.unwrap_or_default())?;
            after.push_back(Action::End(
                process.answer().and_then(Answer::exit_status).map_or(1, |status| status as u8),
            ));
        }
        let response = journal.read(answer.data)?;
        Ok((!response.is_empty())
            .then(|| Message::new(&response).with(&[(Message::ID, id), (SUBSCRIPTION_IN_RESULT, id)])))
    }

    fn play(&mut self, state: &mut State, mut queue: ActionQueue) {
        while let Some(action) = queue.pop_front() {
            match action {
                Action::Send(line) => self.out.send(Packet::Server(line)),
                Action::End(status) => self.out.send(Packet::ServerEnded(status)),
                Action::SendRecorded(step) => {
                    let said = self.send_recorded(state, step, &mut queue);
                    state.tape.checked(step, said);
                }
            }
        }
    }

    /// Sends the server's message of step `number`. If it is a request, the actions in `rest` are set aside until the
    /// response comes.
    fn send_recorded(&mut self, state: &State, number: u64, rest: &mut ActionQueue) -> Result<(), ReadError> {
        let step = state.journal.step(number)?;
        let bytes = state.journal.read(step.intent.call.data)?;
        let message = Message::new(&bytes);
        if message.method() == Some("ping") {
            return Ok(());
        }
        if let Some(id) = message.key(Message::ID).filter(|_| message.is_request()) {
            let was_answered = step.answer().is_some_and(|answer| !answer.data.is_empty());
            let waiting = if was_answered { (Some(number), std::mem::take(rest)) } else { (None, ActionQueue::new()) };
            // Requests from two recorded connections may share an id, so what waited for the earlier one is kept.
            if let Some((_, earlier)) = self.asked.insert(id, waiting) {
                rest.extend(earlier);
            }
        }
        let labels = [(Message::PROGRESS_TOKEN, &self.tokens), (SUBSCRIPTION_IN_NOTICE, &self.ids)];
        let live =
            labels.into_iter().filter_map(|(place, live)| Some((place, live.get(&message.key(place)?)?.as_str())));
        self.out.send(Packet::Server(message.with(&live.collect::<Vec<_>>())));
        Ok(())
    }
}
