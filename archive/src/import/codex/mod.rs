//! Codex's rollouts. They hold items of OpenAI's Responses API, and events that mostly repeat those items for display.

mod calls;
mod fork;
mod script;

use std::path::Path;

use serde_json::{Value, json};
use verbatim_format::{ContextKind, os};
use verbatim_providers::{Api, Block, Message, Reply, Role, Usage, read_reply};

use self::calls::Calls;
use self::fork::CopiedHistory;
use super::formats::{Format, Identity, Layout, Neighbours, TranscriptLayout};
use super::row::{Event, RecordReader, Row, items, kind_of, prompt_of, read_messages, tagged, text, texts_of, time_of};

pub const FORMAT: Format = Format {
    name: "codex",
    description: "a Codex rollout",
    api: Some(Api::OpenAiResponses),
    recognises: |_, record| {
        let is_wrapped = matches!(text(&record["type"]), "session_meta" | "response_item");
        // Early releases wrote the items bare.
        (is_wrapped && record["payload"].is_object()) || record["record_type"] == "state"
    },
    layout: Layout::Transcript(TranscriptLayout {
        new_reader: || Box::new(CodexReader::default()),
        identify: |_, record| {
            let meta = &record["payload"];
            Identity { id: text(&meta["id"]).into(), parent: parent_of(meta).map(String::from), call: None }
        },
        neighbours: |path, _| vec![neighbours(path)],
    }),
};

/// The id of the thread that started a subagent.
fn parent_of(meta: &Value) -> Option<&str> {
    meta["parent_thread_id"].as_str().or(meta["source"]["subagent"]["thread_spawn"]["parent_thread_id"].as_str())
}

/// A subagent's rollout is filed like any other, under `YEAR/MONTH/DAY` of the day on which it began.
fn neighbours(path: &Path) -> Neighbours {
    let is_number =
        |folder: &&Path| folder.file_name().is_some_and(|name| name.to_string_lossy().parse::<u16>().is_ok());
    let folder = os::folder_of(path);
    match folder.ancestors().take_while(is_number).nth(2) {
        Some(year) => Neighbours { folder: os::folder_of(year).into(), depth: 4, prefix: "rollout-" },
        None => Neighbours { folder: folder.into(), depth: 1, prefix: "rollout-" },
    }
}

#[derive(Default)]
struct CodexReader {
    has_meta: bool,
    subagent: Option<String>,
    copied: CopiedHistory,
    model: Option<String>,
    /// The last running total of tokens. Codex repeats a count whenever the rate limits change.
    total: Value,
    /// Whether the next new total tells nothing new: its reply had a usage record, or it is the total of a fork's
    /// parent.
    is_counted: bool,
    calls: Calls,
}

impl RecordReader for CodexReader {
    fn read(&mut self, record: &Value) -> Row {
        let payload = &record["payload"];
        let mut kind = kind_of(&[&record["type"], &payload["type"]]);
        let events = if self.copied.includes(record) {
            kind = format!("inherited {kind}");
            if let Some(total) = payload["info"].get("total_token_usage") {
                self.total = total.clone();
            }
            Vec::new()
        } else {
            self.events(record)
        };
        Row { kind, time: time_of(record), subagent: self.subagent.clone(), events }
    }
}

fn usage_of(tokens: &Value) -> Option<Usage> {
    let as_sent = json!({"output": [], "usage": {
        "input_tokens": tokens["input_tokens"],
        "output_tokens": tokens["output_tokens"],
        "input_tokens_details": {"cached_tokens": tokens["cached_input_tokens"]},
        "output_tokens_details": {"reasoning_tokens": tokens["reasoning_output_tokens"]},
    }});
    let reply = read_reply(Api::OpenAiResponses, 200, "application/json", as_sent.to_string().as_bytes()).reply;
    reply.usage.filter(|usage| *usage != Usage::default())
}

impl CodexReader {
    fn events(&mut self, record: &Value) -> Vec<Event> {
        let payload = &record["payload"];
        match (text(&record["type"]), text(&payload["type"])) {
            ("session_meta", _) if !self.has_meta => self.meta(payload),
            ("turn_context", _) => {
                self.model = payload["model"].as_str().map(Into::into).or(self.model.take());
                self.calls.set_policy(payload);
                vec![Event::Note]
            }
            ("token_usage_record", _) => {
                let usage = usage_of(&payload["usage"]);
                self.is_counted = usage.is_some();
                usage.map(Event::Usage).into_iter().collect()
            }
            ("event_msg", "token_count") => vec![self.token_count(&payload["info"]).map_or(Event::Note, Event::Usage)],
            ("event_msg", "task_complete") if payload["error"].is_object() => {
                let error = Some(text(&payload["error"]["message"]).into());
                let reply = Reply { model: self.model.clone(), ..Reply::default() };
                vec![Event::Output { id: Some(text(&payload["turn_id"]).into()), reply, error }]
            }
            ("event_msg", "task_started" | "task_complete" | "user_message" | "agent_message" | "agent_reasoning") => {
                vec![Event::Note]
            }
            ("event_msg", _) => self.calls.event(payload),
            ("response_item", kind) => self.item(kind, payload),
            (kind, _) if payload.is_null() => self.item(kind, record),
            _ => Vec::new(),
        }
    }

    fn meta(&mut self, meta: &Value) -> Vec<Event> {
        self.has_meta = true;
        self.copied = CopiedHistory::of(meta);
        self.is_counted = meta["history_base"].is_object();
        self.calls.has_command_events = meta["history_mode"] == "paginated";
        if parent_of(meta).is_some() || meta["source"].get("subagent").is_some() {
            let names = [&meta["agent_path"], &meta["agent_nickname"], &meta["id"]];
            self.subagent = Some(names.into_iter().find_map(Value::as_str).unwrap_or_default().into());
        }
        vec![
            Event::Context(ContextKind::Folder, text(&meta["cwd"]).into()),
            Event::Context(ContextKind::Commit, text(&meta["git"]["commit_hash"]).into()),
            Event::Note,
        ]
    }

    fn token_count(&mut self, info: &Value) -> Option<Usage> {
        let total = info.get("total_token_usage")?;
        let is_new = std::mem::replace(&mut self.total, total.clone()) != *total;
        usage_of(&info["last_token_usage"]).filter(|_| is_new && !self.is_counted)
    }

    fn item(&mut self, kind: &str, item: &Value) -> Vec<Event> {
        if kind == "agent_message" {
            let texts = items(&item["content"]).iter().filter_map(|part| part["text"].as_str());
            let blocks = texts.map(|text| Block::Text(text.into())).collect();
            return vec![Event::Input(Message { role: Role::User, blocks })];
        }
        if kind == "additional_tools" {
            return vec![Event::Note];
        }
        if !matches!(kind, "message" | "reasoning") && !kind.ends_with("_call") && !kind.ends_with("_output") {
            return Vec::new();
        }
        let message = read_messages(Api::OpenAiResponses, &json!({"input": [item]})).into_iter().next();
        let Some(mut message) = message.filter(|message| !message.blocks.is_empty()) else { return Vec::new() };
        if message.role == Role::Assistant {
            self.is_counted = false;
            let reply = Reply { blocks: message.blocks, model: self.model.clone(), ..Reply::default() };
            let nested: Vec<_> = reply.tool_calls().into_iter().flat_map(|call| self.calls.begin(call)).collect();
            return std::iter::once(Event::Output { id: None, reply, error: None }).chain(nested).collect();
        }
        let mut events = Vec::new();
        for block in &mut message.blocks {
            if let Block::ToolResult(result) = block {
                events.push(Event::Result(self.calls.end(result)));
            }
        }
        events.extend(prompt(item, &message));
        events.push(Event::Input(message));
        events
    }
}

fn prompt(item: &Value, message: &Message) -> Option<Event> {
    if message.role != Role::User {
        return None;
    }
    if let Some(shell) = texts_of(message).find(|text| text.starts_with("<user_shell_command>")) {
        return Some(Event::Prompt(format!("!{}", tagged(shell, "command")?)));
    }
    // Newer releases say who wrote each part.
    let sources = items(&item["internal_chat_message_metadata_passthrough"]["content_item_metadata"]);
    let is_generated = |position: usize| sources.get(position).is_some_and(|it| it["provenance"]["type"] == "harness");
    let parts = items(&item["content"]).iter().enumerate().filter(|(position, _)| !is_generated(*position));
    let texts = parts.filter_map(|(_, part)| part["text"].as_str()).chain(item["content"].as_str());
    prompt_of(texts)
}
