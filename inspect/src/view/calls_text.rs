//! The short text of a journal's calls, which is committed beside it for people to review.
//!
//! Stored texts must agree with their journals in every later release. So this shares nothing with the other views, and
//! any change to what it prints needs a new [`FORM`], with the old one kept.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use verbatim_format::http::{Headers, header};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Code, Digest, Journal, Op, ReadError, Step};
use verbatim_providers::{Block, Ending, Opaque, OpaqueKind, ReplyView, RequestView, Role, StopReason};

use crate::exact_json;
use crate::exchange::Exchange;

/// The number of the form, as a journal's settings give it.
pub const FORM: &str = "1";
/// How the first line of every form begins.
pub const HEADING: &str = "# Verbatim calls, form ";
/// The most characters that are shown of a part of a model call.
const MAX_PART: usize = 4000;
/// The same for any other body.
const MAX_BODY: usize = 300;
const MAX_MCP_MESSAGE: u64 = 16 << 20;
/// The options that identify a user or a conversation, besides those whose names end in `_id`.
const IDENTIFYING_OPTIONS: [&str; 6] =
    ["container", "conversation", "metadata", "prompt_cache_key", "safety_identifier", "user"];

/// A label and its text.
type Part = (String, String);

/// The text for a journal. It ends in a line feed, and holds no other control character.
pub fn calls_text(journal: &Journal) -> Result<String, ReadError> {
    let mut writer = TextWriter { text: format!("{HEADING}{FORM}\n"), ..TextWriter::default() };
    for number in 1..=journal.step_count() {
        let step = journal.step(number)?;
        match step.intent.call.op {
            Op::Exchange => writer.exchange(&Exchange::read(journal, &step)?),
            Op::Mcp { from_server: false } => writer.mcp(journal, &step)?,
            _ => {}
        }
    }
    Ok(writer.text)
}

#[derive(Default)]
struct TextWriter {
    text: String,
    /// Those of the last model call.
    options: Vec<Part>,
    tools: Vec<Part>,
    /// The digest of every start of a conversation so far.
    conversations: HashSet<Digest>,
    /// The tool that each call's id stands for.
    tool_names: HashMap<String, String>,
}

impl TextWriter {
    fn line(&mut self, line: &str) {
        // Editors and commit hooks remove spaces at the end of a line.
        self.text.push_str(inert_line(line).trim_end());
        self.text.push('\n');
    }

    fn part(&mut self, label: &str, text: &str, limit: usize) {
        let (shown, rest) = text.split_at(text.char_indices().nth(limit).map_or(text.len(), |(end, _)| end));
        if shown.contains('\n') {
            self.line(&format!("  {label}:"));
            shown.split('\n').for_each(|line| self.line(&format!("    | {line}")));
        } else {
            self.line(&format!("  {label}: {shown}"));
        }
        if !rest.is_empty() {
            self.line(&format!("    and {}", summary(rest.as_bytes())));
        }
    }

    fn parts(&mut self, parts: &[Part]) {
        parts.iter().for_each(|(label, text)| self.part(label, text, MAX_PART));
    }

    fn exchange(&mut self, exchange: &Exchange) {
        self.line("");
        self.line(&exchange.target);
        match exchange.model() {
            Some(model) => {
                let conversation = self.model_request(&model.request);
                self.status(exchange);
                model.reply.iter().for_each(|reply| self.model_reply(reply, conversation));
            }
            None => {
                self.body("request", &exchange.headers, &exchange.body);
                self.status(exchange);
                exchange.head.iter().for_each(|head| self.body("response", &head.headers, &exchange.response));
            }
        }
    }

    fn status(&mut self, exchange: &Exchange) {
        let is_cut = exchange.answer.as_ref().is_none_or(|answer| answer.has_code(Code::Cut));
        self.line(&match &exchange.head {
            Some(head) => format!("  -> {}{}", head.status, if is_cut { ", cut short" } else { "" }),
            None => "  -> no response".into(),
        });
    }

    fn body(&mut self, label: &str, headers: &Headers, body: &[u8]) {
        // Each multipart body has a random boundary.
        let is_multipart = header(headers, "content-type").to_ascii_lowercase().starts_with("multipart/");
        match str::from_utf8(body) {
            Ok("") => {}
            _ if is_multipart => self.line(&format!("  {label}: multipart, {}", count(body.len() as u64, "byte"))),
            Ok(text) => self.part(label, &compact(text), MAX_BODY),
            Err(_) => self.line(&format!("  {label}: {}", summary(body))),
        }
    }

    /// Gives the digest of the conversation.
    fn model_request(&mut self, view: &RequestView) -> Digest {
        let options = options_of(view);
        if options != self.options {
            self.parts(&options);
            self.options = options;
        }
        let tools = tools_of(view);
        if tools != self.tools {
            self.parts(&tools);
            if tools.is_empty() {
                self.line("  no tools");
            }
            self.tools = tools;
        }
        let mut parts = Vec::new();
        for message in &view.request.messages {
            parts.extend(message.blocks.iter().filter_map(|block| self.part_of(message.role, block)));
        }
        let mut conversation = Digest::of(b"");
        let mut repeated = 0;
        for part in &parts {
            repeated += usize::from(!self.extend(&mut conversation, part));
        }
        let repeated = repeated.min(parts.len().saturating_sub(1));
        if repeated > 0 {
            self.line(&format!("  ({} as before)", count(repeated as u64, "part")));
        }
        self.parts(&parts[repeated..]);
        conversation
    }

    fn model_reply(&mut self, view: &ReplyView, mut conversation: Digest) {
        for block in &view.reply.blocks {
            let Some(part) = self.part_of(Role::Assistant, block) else { continue };
            self.extend(&mut conversation, &part);
            self.parts(&[part]);
        }
        match (&view.ending, view.reply.stop) {
            (Ending::Error(_), _) => self.line("  (an error)"),
            (Ending::Incomplete, _) => self.line("  (unfinished)"),
            (Ending::Complete, StopReason::Length) => self.line("  (stopped at the token limit)"),
            (Ending::Complete, StopReason::Refusal) => self.line("  (a refusal)"),
            (Ending::Complete, _) => {}
        }
    }

    /// Adds a part to a conversation, and tells whether no earlier one went so.
    fn extend(&mut self, conversation: &mut Digest, (label, text): &Part) -> bool {
        *conversation = Digest::of(format!("{conversation}{label}\n{text}").as_bytes());
        self.conversations.insert(*conversation)
    }

    fn part_of(&mut self, role: Role, block: &Block) -> Option<Part> {
        let speaker = match role {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
        };
        Some(match block {
            Block::Text(text) => (speaker.into(), text.clone()),
            Block::ToolCall(call) => {
                self.tool_names.insert(call.id.clone(), call.name.clone());
                (format!("call {}", call.name), compact(&call.arguments))
            }
            Block::ToolResult(result) => {
                let name = self.tool_names.get(&result.id).map_or("a tool", String::as_str);
                (format!("{} of {name}", if result.is_error { "error" } else { "result" }), result.content.clone())
            }
            Block::Opaque(text) => match Opaque::parse(text)?.kind {
                OpaqueKind::Media { media_type, size } => {
                    let size = size.map(|size| format!(", {}", count(size, "byte"))).unwrap_or_default();
                    (format!("{speaker} attaches"), format!("{media_type}{size}"))
                }
                OpaqueKind::ProviderTool { name } => ("provider's tool".into(), name),
                _ => return None,
            },
        })
    }

    fn mcp(&mut self, journal: &Journal, step: &Step) -> Result<(), ReadError> {
        let target = journal.read_text(step.intent.call.target, MAX_PART as u64)?;
        if target == "ping" || target.starts_with("notifications/") {
            return Ok(());
        }
        self.line("");
        self.line(&format!("MCP {target}"));
        let response = step.answer().map(|answer| answer.data).unwrap_or_default();
        for (body, key) in [(step.intent.call.data, "params"), (response, "result"), (response, "error")] {
            let message = exact_json::parse(&journal.read_part_marked(body, 0, MAX_MCP_MESSAGE)?);
            let Some(mut value) = message.and_then(|mut message| message.get_mut(key).map(Value::take)) else {
                continue;
            };
            if let Some(fields) = value.as_object_mut() {
                fields.remove("_meta");
            }
            self.part(key, &sorted(value), MAX_BODY);
        }
        Ok(())
    }
}

fn options_of(view: &RequestView) -> Vec<Part> {
    let mut options: Vec<Part> = match exact_json::parse(view.request.options.as_bytes()) {
        Some(Value::Object(fields)) => fields
            .into_iter()
            .filter(|(key, _)| !key.ends_with("_id") && !IDENTIFYING_OPTIONS.contains(&key.as_str()))
            .map(|(key, value)| (format!("option {key}"), sorted(value)))
            .collect(),
        _ => Vec::new(),
    };
    options.sort();
    options.insert(0, ("model".into(), view.model.clone().unwrap_or_default()));
    options
}

fn tools_of(view: &RequestView) -> Vec<Part> {
    let mut parts = Vec::new();
    for tool in &view.request.tools {
        parts.push((format!("tool {}", tool.name), tool.description.clone()));
        parts.push((format!("parameters of {}", tool.name), compact(&tool.parameters)));
    }
    parts
}

/// JSON in one spelling, and any other text as it is.
fn compact(text: &str) -> String {
    exact_json::parse(text.as_bytes()).map_or_else(|| text.into(), sorted)
}

fn sorted(mut value: Value) -> String {
    value.sort_all_objects();
    value.to_string()
}

/// Stands for bytes that are not shown, and changes when they do.
fn summary(bytes: &[u8]) -> String {
    format!("{} with the digest {}", count(bytes.len() as u64, "byte"), &Digest::of(bytes).to_string()[..8])
}
