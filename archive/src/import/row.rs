//! What a record of a transcript says, in terms that are the same for every tool.

use serde_json::Value;
use verbatim_format::{ContextKind, Status};
use verbatim_inspect::view::agents::own_words;
use verbatim_providers::{Api, Block, Message, Reply, ToolCall, ToolResult, Usage, read_request};

/// Interprets the records of one file, in order.
pub trait RecordReader {
    fn read(&mut self, record: &Value) -> Row;
}

/// One record. If it has no events, it is kept as an unrecognised step.
#[derive(Default)]
pub struct Row {
    /// The tool's own word for the record.
    pub kind: String,
    /// Microseconds since 1970.
    pub time: Option<i64>,
    /// Which subagent's conversation it is part of.
    pub subagent: Option<String>,
    pub events: Vec<Event>,
}

pub enum Event {
    /// The person typed this. It is ignored in a subagent's conversation, where the parent writes in the user's role.
    Prompt(String),
    /// A message that goes to the model next.
    Input(Message),
    /// A part of a model's reply, with the usage that no earlier part gave. With no id, a reply lasts until the next
    /// input.
    Output { id: Option<String>, reply: Reply, error: Option<String> },
    /// The token usage of the reply just before or just after.
    Usage(Usage),
    /// A call that no reply holds, made by the call with the id `parent` if there is one.
    Call { parent: Option<String>, call: ToolCall },
    /// A call has ended.
    Result(CallResult),
    /// The call with the id `call` started the subagent with the id `subagent`.
    Started { call: String, subagent: String },
    /// A fact about the session. Of several, the first folder and commit count, and the last cost.
    Context(ContextKind, String),
    /// The record only repeats or describes a model call, and is kept with one.
    Note,
}

pub struct CallResult {
    pub id: String,
    pub status: Status,
    pub content: String,
    /// Who answered the agent's permission prompt, if there was one. They declined if the status is `Denied`.
    pub decided_by: Option<String>,
}

impl CallResult {
    pub fn of(result: &ToolResult) -> Self {
        let status = if result.is_error { Status::Error } else { Status::Ok };
        Self { id: result.id.clone(), status, content: result.content.clone(), decided_by: None }
    }
}

impl Row {
    /// The ids of the calls that it begins.
    pub fn call_ids(&self) -> Vec<String> {
        let calls = self.events.iter().flat_map(|event| match event {
            Event::Output { reply, .. } => reply.tool_calls(),
            Event::Call { call, .. } => vec![call],
            _ => Vec::new(),
        });
        calls.map(|call| call.id.clone()).collect()
    }
}

/// The words that name a record's type.
pub fn kind_of(names: &[&Value]) -> String {
    let names: Vec<_> = names.iter().filter_map(|name| name.as_str()).collect();
    if names.is_empty() { "no type".into() } else { names.join(" ") }
}

pub fn time_of(record: &Value) -> Option<i64> {
    let text = record["timestamp"].as_str().or(record["startTime"].as_str())?;
    Some(text.parse::<jiff::Timestamp>().ok()?.as_microsecond())
}

/// The items of a list, or none if it is not one.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A text, or an empty one if it is not one.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A text as it is, and anything else but null as JSON.
pub fn text_or_json(value: &Value) -> String {
    if value.is_string() || value.is_null() { text(value).into() } else { value.to_string() }
}

/// The text between the first `<tag>` and the `</tag>` after it.
pub fn tagged<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{tag}>"))?.1.split_once(&format!("</{tag}>"))?.0.trim())
}

/// The messages of a request's body, as the API's own reader gives them.
pub fn read_messages(api: Api, body: &Value) -> Vec<Message> {
    read_request(api, body.to_string().as_bytes()).map(|view| view.request.messages).unwrap_or_default()
}

pub fn texts_of(message: &Message) -> impl Iterator<Item = &str> {
    message.blocks.iter().filter_map(|block| if let Block::Text(text) = block { Some(&**text) } else { None })
}

pub fn results_of(message: &Message) -> impl Iterator<Item = &ToolResult> {
    message.blocks.iter().filter_map(|block| if let Block::ToolResult(result) = block { Some(result) } else { None })
}

/// The prompt that these texts make, without what an agent or an editor added.
pub fn prompt_of<'a>(texts: impl Iterator<Item = &'a str>) -> Option<Event> {
    // A command that only operates Claude Code, such as `/clear`, asks nothing of the agent.
    let is_local =
        |text: &str| text.starts_with("<command-name>") && tagged(text, "command-args").is_none_or(str::is_empty);
    let typed: Vec<_> = texts.filter(|text| !is_local(text)).map(own_words).filter(|words| !words.is_empty()).collect();
    (!typed.is_empty()).then(|| Event::Prompt(typed.join("\n")))
}
