//! Reads a reply, streamed or not, into one neutral view.

use std::mem::take;

use serde::Serialize;
use serde_json::Value;

use super::aws_events::{self, FrameSplitter};
use super::error::{error_message, is_error, is_transient};
use super::json::{parse_json, parse_object};
use super::table::{row, rows};
use super::{Api, Block, Event, EventSplitter, Reply, StopReason, ToolCall};

/// How much of a body that is not understood goes into an error message.
const EXCERPT_BYTES: usize = 500;

/// New text for live display.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delta {
    /// More of the answer.
    Text(String),
    /// More of the model's reasoning.
    Reasoning(String),
}

/// How the bytes of a reply ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The provider finished its answer. [`Reply::stop`] says why.
    Complete,
    /// The bytes stop before the answer does.
    Incomplete,
    /// The provider's own error message without the status, or the reason why the bytes are not a reply.
    Error(String),
}

/// Why a model that has not finished should be asked to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Interruption {
    /// The provider paused a long turn, and goes on when the reply is sent back.
    Paused,
    /// The provider dropped a tool call that it could not read.
    MalformedCall,
}

impl Interruption {
    /// Reads a provider's reason for a stop. Gateways pass these on under other APIs, some with a prefix.
    pub(super) fn named(reason: &str) -> Option<Self> {
        match reason.rsplit(' ').next()?.to_ascii_lowercase().as_str() {
            "pause_turn" => Some(Self::Paused),
            "malformed_function_call" | "unexpected_tool_call" | "malformed_tool_use" => Some(Self::MalformedCall),
            _ => None,
        }
    }
}

/// The neutral view of a response from any API.
#[derive(Clone, Debug, PartialEq)]
pub struct ReplyView {
    /// Everything that arrived, except tool calls that were cut short.
    pub reply: Reply,
    /// Whether the reply is complete.
    pub ending: Ending,
    /// The tool calls that were cut short, as far as they came. They are for showing, and must never be run.
    pub cut_calls: Vec<ToolCall>,
    /// The provider's id for the reply. Every poll of a reply that is made in the background gives the same one.
    pub id: Option<String>,
    /// Whether the provider is still making the reply in the background.
    pub is_pending: bool,
    /// Why the model should be asked to go on, if it should.
    pub interruption: Option<Interruption>,
    /// Whether a response with a good status ended in an error that passes, such as an overload.
    pub has_transient_error: bool,
}

/// One API's way of putting a reply together.
pub(super) trait Assembler: Send + Sync {
    /// Takes one event of a stream, and gives the ending if it is the last.
    fn event(&mut self, kind: &str, event: &Value, deltas: &mut Vec<Delta>) -> Option<Ending>;

    /// Takes a reply that was not streamed, and the bytes that it was parsed from.
    /// Returns `None` if the body is not a reply of this API.
    fn body(&mut self, body: &Value, source: &[u8]) -> Option<Ending>;

    /// Takes what can be read of a reply that was not streamed as events and was cut short.
    fn cut_body(&mut self, _source: &[u8]) {}

    /// Takes only the usage from a body or an event, since a call that fails is paid for too.
    fn note_usage(&mut self, value: &Value);

    /// Whether the provider is still making the reply in the background.
    fn is_pending(&self) -> bool {
        false
    }

    /// Why the model should be asked to go on, if it should.
    fn interruption(&self) -> Option<Interruption> {
        None
    }

    /// The ending of a stream that stopped between events, with or without OpenAI's `[DONE]`.
    fn ending_at_close(&self, _saw_done: bool) -> Ending {
        Ending::Incomplete
    }

    /// Gives the reply, and adds the calls that are not whole to `cut_calls`.
    fn finish(self: Box<Self>, cut_calls: &mut Vec<ToolCall>) -> Reply;
}

/// Reads a decoded response body as it arrives. How the bytes are split makes no difference.
pub struct ReplyReader {
    api: Api,
    succeeded: bool,
    streamed: bool,
    splitter: EventSplitter,
    /// It takes the place of `splitter` for Amazon's binary stream.
    frames: Option<FrameSplitter>,
    body: Vec<u8>,
    assembler: Box<dyn Assembler>,
    ending: Option<Ending>,
    id: Option<String>,
    has_transient_error: bool,
}

/// Reads a whole response body whose content encoding is already undone.
pub fn read_reply(api: Api, status: u16, content_type: &str, body: &[u8]) -> ReplyView {
    let mut reader = ReplyReader::new(api, status, content_type);
    // The body is fed in slices, so that a long stream's events are not all held at once.
    for piece in body.chunks(64 * 1024) {
        reader.push(piece);
    }
    reader.finish()
}

impl ReplyReader {
    /// A reader for the body of a response that has this status and content type.
    pub fn new(api: Api, status: u16, content_type: &str) -> Self {
        let assembler = (row(api).new_assembler)();
        let succeeded = (200..300).contains(&status);
        let content_type = content_type.trim_start().to_ascii_lowercase();
        let frames = content_type.starts_with(aws_events::CONTENT_TYPE).then(FrameSplitter::default);
        let streamed = succeeded && (frames.is_some() || content_type.starts_with("text/event-stream"));
        let splitter = EventSplitter::new();
        Self {
            api,
            succeeded,
            streamed,
            splitter,
            frames,
            body: Vec::new(),
            assembler,
            ending: None,
            id: None,
            has_transient_error: false,
        }
    }

    /// Takes more of the body, and returns the new text. A reply that is not streamed has no deltas: its text comes
    /// from [`finish`](Self::finish).
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Delta> {
        let mut deltas = Vec::new();
        if !self.streamed {
            self.body.extend_from_slice(bytes);
        } else if self.ending != Some(Ending::Complete) {
            let events = match &mut self.frames {
                Some(frames) => frames.push(bytes),
                None => self.splitter.push(bytes),
            };
            for event in events {
                match self.ending {
                    None => self.ending = self.read_event(&event, &mut deltas),
                    // Providers report what a failed call used after they have reported the failure.
                    Some(Ending::Error(_)) => {
                        self.assembler.note_usage(&parse_json(event.data.as_bytes()).unwrap_or_default());
                    }
                    Some(_) => {}
                }
            }
        }
        deltas.retain(|(Delta::Text(text) | Delta::Reasoning(text))| !text.is_empty());
        deltas
    }

    /// Whether the stream's last event was seen, which may be an error. Only HTTP can tell where other bodies end.
    pub fn is_complete(&self) -> bool {
        self.ending.is_some()
    }

    /// Ends the body, and returns what it held.
    pub fn finish(mut self) -> ReplyView {
        let ending = if self.streamed { self.end_stream() } else { self.end_body() };
        let is_pending = self.assembler.is_pending();
        let interruption = self.assembler.interruption();
        let mut cut_calls = Vec::new();
        let mut reply = self.assembler.finish(&mut cut_calls);
        if ending != Ending::Complete {
            reply.stop = StopReason::Other;
        } else if reply.stop == StopReason::End && !reply.tool_calls().is_empty() {
            reply.stop = StopReason::ToolCalls;
        }
        ReplyView {
            reply,
            ending,
            cut_calls,
            id: self.id,
            is_pending,
            interruption,
            has_transient_error: self.has_transient_error,
        }
    }

    fn note_id(&mut self, value: &Value) {
        if self.id.is_none() {
            let ids = row(self.api).reply_id_pointers.iter().filter_map(|pointer| value.pointer(pointer)?.as_str());
            self.id = ids.map(String::from).find(|id| !id.is_empty());
        }
    }

    /// Passes on the ending that an event or a body caused.
    fn note_error(&mut self, value: &Value, ending: Option<Ending>) -> Option<Ending> {
        self.has_transient_error = matches!(ending, Some(Ending::Error(_))) && is_transient(value);
        ending
    }

    fn read_event(&mut self, event: &Event, deltas: &mut Vec<Delta>) -> Option<Ending> {
        let data = event.data.trim();
        if data == "[DONE]" {
            return Some(self.assembler.ending_at_close(true));
        }
        match parse_json(data.as_bytes()) {
            Ok(value) if event.name == "error" || is_error(&value) => {
                self.assembler.note_usage(&value);
                self.note_error(&value, Some(failure(data.as_bytes())))
            }
            Ok(value) => {
                self.note_id(&value);
                let ending = self.assembler.event(value["type"].as_str().unwrap_or(&event.name), &value, deltas);
                self.note_error(&value, ending)
            }
            Err(_) if event.name == "error" => Some(failure(data.as_bytes())),
            Err(_) if data.is_empty() || !carries_content(&event.name) => None,
            // Skipping the event would leave a gap in the text or in a tool call's arguments.
            Err(error) => Some(Ending::Error(format!("an event of the reply is not JSON: {error}"))),
        }
    }

    fn end_stream(&mut self) -> Ending {
        if let Some(ending) = self.ending.take() {
            return ending;
        }
        if let Some(last) = take(&mut self.splitter).finish() {
            if last.data.trim() != "[DONE]" && parse_object(&last.data).is_none() {
                return Ending::Incomplete;
            }
            if let Some(ending) = self.read_event(&last, &mut Vec::new()) {
                return ending;
            }
        }
        self.assembler.ending_at_close(false)
    }

    fn end_body(&mut self) -> Ending {
        let body = take(&mut self.body);
        if !self.succeeded {
            self.assembler.note_usage(&parse_json(&body).unwrap_or_default());
            return failure(&body);
        }
        let understood = match parse_json(&body) {
            Ok(value) if is_about_stored_replies(&value) => Some(Ending::Complete),
            Ok(value) => {
                self.note_id(&value);
                self.assembler.note_usage(&value);
                let ending = self.assembler.body(&value, &body);
                self.note_error(&value, if is_error(&value) { Some(failure(&body)) } else { ending })
            }
            Err(error) if error.is_eof() => {
                self.assembler.cut_body(&body);
                Some(Ending::Incomplete)
            }
            // Some servers give a stream the wrong content type. The SDKs read it as a stream all the same.
            Err(_) if !EventSplitter::new().push(&body).is_empty() => {
                self.streamed = true;
                self.push(&body);
                Some(self.end_stream())
            }
            Err(_) => None,
        };
        understood.unwrap_or_else(|| {
            Ending::Error(format!("the body is not a reply of the {} API: {}", self.api.into_str(), excerpt(&body)))
        })
    }
}

/// Whether an event of this name holds part of a reply in any API. Other events may be skipped if they are damaged.
fn carries_content(event_name: &str) -> bool {
    let mut prefixes = rows().flat_map(|row| row.content_event_prefixes);
    event_name.is_empty() || prefixes.any(|prefix| event_name.starts_with(prefix))
}

/// Whether a body lists stored replies or confirms that one was deleted. It comes from a reply's path, and is no error.
fn is_about_stored_replies(body: &Value) -> bool {
    body["deleted"] == true || (body["object"] == "list" && body["data"].is_array())
}

fn failure(body: &[u8]) -> Ending {
    let message = parse_json(body).ok().and_then(|value| error_message(&value)).unwrap_or_else(|| excerpt(body));
    Ending::Error(if message.is_empty() { "the provider gave no reason".into() } else { message })
}

fn excerpt(body: &[u8]) -> String {
    let body = body.trim_ascii();
    let text = String::from_utf8_lossy(&body[..body.len().min(EXCERPT_BYTES)]);
    if body.len() > EXCERPT_BYTES { format!("{text}…") } else { text.into_owned() }
}

/// Returns the call only if it is whole: the provider `closed` it, or its arguments are a complete JSON object.
pub(super) fn whole_call(mut call: ToolCall, closed: bool, cut_calls: &mut Vec<ToolCall>) -> Option<Block> {
    if !closed && parse_object(&call.arguments).is_none() {
        cut_calls.push(call);
        return None;
    }
    if call.arguments.trim().is_empty() {
        call.arguments = "{}".into();
    }
    Some(Block::ToolCall(call))
}
