//! Claude Code's transcripts. A row holds a message of Anthropic's API, or one block of a reply with all of its usage.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Value, json};
use verbatim_format::{ContextKind, Digest, Status, os};
use verbatim_inspect::view::agents::{self, Permission};
use verbatim_providers::{Api, Block, Message, Reply, Role, ToolResult, Usage, parse_json, read_reply};

use super::formats::{Format, Identity, Layout, Neighbours, TranscriptLayout};
use super::row::{
    CallResult, Event, RecordReader, Row, items, kind_of, prompt_of, read_messages, results_of, tagged, text, texts_of,
    time_of,
};

pub const FORMAT: Format = Format {
    name: "claude-code",
    description: "a Claude Code transcript",
    api: Some(Api::Anthropic),
    recognises: |_, record| is_message(record),
    layout: Layout::Transcript(TranscriptLayout {
        new_reader: || Box::new(ClaudeReader::default()),
        identify,
        // Older releases put a subagent's file beside its session's.
        neighbours: |path, id| {
            vec![
                Neighbours { folder: os::folder_of(path).join(id).join("subagents"), depth: 4, prefix: "" },
                Neighbours { folder: os::folder_of(path).into(), depth: 1, prefix: "agent-" },
            ]
        },
    }),
};

/// The kinds of `origin` of a message that nobody typed.
const GENERATED_ORIGINS: [&str; 4] = ["task-notification", "peer", "coordinator", "auto-continuation"];

const MAX_META: u64 = 1 << 20;

pub fn is_message(record: &Value) -> bool {
    let message = &record["message"];
    matches!(text(&record["type"]), "user" | "assistant")
        && message["role"] == record["type"]
        && (message["content"].is_string() || message["content"].is_array())
}

/// Whether it is one of the rows that Claude Code also leaves in files that have no message.
pub fn is_bookkeeping(record: &Value) -> bool {
    matches!(text(&record["type"]), "summary" | "file-history-snapshot")
        || record["type"].is_string() && record["sessionId"].is_string() && record.get("message").is_none()
}

/// A session's file is `ID.jsonl`, and a subagent's is `ID/subagents/agent-AGENT.jsonl` with a `.meta.json` beside it.
fn identify(path: &Path, record: &Value) -> Identity {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split_once(".jsonl").map_or(&*name, |(stem, _)| stem);
    if record["isSidechain"] != true {
        return Identity { id: stem.into(), ..Identity::default() };
    }
    let session_folder = path.ancestors().find(|folder| folder.ends_with("subagents")).and_then(Path::parent);
    let parent = session_folder.and_then(|folder| folder.file_name()?.to_str()).or(record["sessionId"].as_str());
    let meta = Some(path.with_file_name(format!("{stem}.meta.json"))).filter(|meta| meta.is_file());
    let meta = meta.and_then(|meta| io::read_to_string(File::open(meta).ok()?.take(MAX_META)).ok());
    let meta = parse_json(meta.unwrap_or_default().as_bytes()).unwrap_or_default();
    Identity {
        id: record["agentId"].as_str().unwrap_or(stem).into(),
        parent: parent.map(String::from),
        call: meta["toolUseId"].as_str().map(String::from),
    }
}

#[derive(Default)]
struct ClaudeReader {
    /// The rows read so far. A resumed session writes earlier rows again.
    seen: HashSet<Digest>,
    /// The usage that has been counted so far, by the reply's id.
    counted: HashMap<String, Usage>,
    /// The sum of the costs that early releases gave with each reply.
    cost: f64,
}

fn read_message(message: &Value) -> Option<Message> {
    read_messages(Api::Anthropic, &json!({"messages": [message]})).into_iter().next()
}

impl RecordReader for ClaudeReader {
    fn read(&mut self, record: &Value) -> Row {
        let mut kind = kind_of(&[&record["type"], &record["subtype"]]);
        // In a subagent's file, the rows about requests name the agent and are not marked as a sidechain.
        let is_subagent =
            record["isSidechain"] == true || kind.starts_with("api-request") && record["agentId"].is_string();
        let subagent = is_subagent.then(|| text(&record["agentId"]).into());
        let is_said = is_message(record) || record["type"] == "attachment";
        let is_repeated = record["uuid"].as_str().filter(|_| is_said).is_some_and(|id| {
            let content = json!([id, record["message"]["content"], record["attachment"]]);
            !self.seen.insert(Digest::of(content.to_string().as_bytes()))
        });
        let mut events = match text(&record["type"]) {
            _ if is_repeated => {
                kind = format!("repeated {kind}");
                Vec::new()
            }
            "assistant" if is_said => self.output(record),
            "user" if is_said => input(record),
            "attachment" => attachment(record),
            "cost-state" => {
                let cost = record["totalCostUSD"].as_f64().map(cost_event);
                cost.into_iter().chain([Event::Note]).collect()
            }
            "api-request" | "api-request-blob" | "api-request-shape" | "api-request-route" | "last-prompt"
            | "tools-used" => vec![Event::Note],
            _ => Vec::new(),
        };
        events.extend(record["cwd"].as_str().map(|folder| Event::Context(ContextKind::Folder, folder.into())));
        Row { kind, time: time_of(record), subagent, events }
    }
}

/// The program adds up fractions of a cent in binary, so the digits after the tenth mean nothing.
fn cost_event(dollars: f64) -> Event {
    Event::Context(ContextKind::Cost, ((dollars * 1e10).round() / 1e10).to_string())
}

impl ClaudeReader {
    fn output(&mut self, record: &Value) -> Vec<Event> {
        let source = &record["message"];
        let Some(message) = read_message(source) else { return Vec::new() };
        let id = [&source["id"], &record["requestId"]].into_iter().find_map(Value::as_str).map(String::from);
        if record["isApiErrorMessage"] == true {
            let error = texts_of(&message).collect::<Vec<_>>().join("\n");
            return vec![Event::Output { id, reply: Reply::default(), error: Some(error) }];
        }
        if source["model"] == "<synthetic>" {
            return Vec::new();
        }
        let mut reply = read_reply(Api::Anthropic, 200, "application/json", source.to_string().as_bytes()).reply;
        // A row is written once its block is whole, though the reply may not have stopped.
        reply.blocks = message.blocks;
        let is_first_row = id.as_ref().is_none_or(|id| !self.counted.contains_key(id));
        if let Some((id, usage)) = id.clone().zip(reply.usage.as_mut()) {
            let counted = self.counted.entry(id).or_default();
            *usage = usage.combine(*counted, u64::saturating_sub);
            *counted = counted.combine(*usage, u64::saturating_add);
        }
        let mut events = vec![Event::Output { id, reply, error: None }];
        if let Some(cost) = record["costUSD"].as_f64().filter(|_| is_first_row) {
            self.cost += cost;
            events.push(cost_event(self.cost));
        }
        events
    }
}

/// Whether the program marked a row or an attachment as its own work.
fn is_generated(record: &Value) -> bool {
    record["isMeta"] == true
        || record["isCompactSummary"] == true
        || GENERATED_ORIGINS.contains(&text(&record["origin"]["kind"]))
}

fn prompt(message: &Message) -> Option<Event> {
    let first = texts_of(message).next()?.trim_start();
    if first.starts_with("<bash-input>") {
        return Some(Event::Prompt(format!("!{}", tagged(first, "bash-input")?)));
    }
    prompt_of(texts_of(message).filter(|text| !text.starts_with("<teammate-message")))
}

fn input(record: &Value) -> Vec<Event> {
    let Some(message) = read_message(&record["message"]) else { return Vec::new() };
    let mut events = Vec::new();
    for result in results_of(&message) {
        if let Some(subagent) = record["toolUseResult"]["agentId"].as_str() {
            events.push(Event::Started { call: result.id.clone(), subagent: subagent.into() });
        }
        events.push(Event::Result(call_result(record, result)));
    }
    events.extend(prompt(&message).filter(|_| !is_generated(record)));
    events.push(Event::Input(message));
    events
}

fn call_result(record: &Value, result: &ToolResult) -> CallResult {
    let permission = &record["permissionDecision"];
    let plain = CallResult::of(result);
    let denial = text(&record["toolDenialKind"]);
    // Older releases tell a refusal only by its words.
    let (worded, answer) = if result.is_error { agents::outcome(&result.content, true) } else { (Status::Ok, None) };
    let is_declined = denial == "user-rejected" || answer == Some(Permission::Declined);
    let was_asked = text(&permission["source"]).starts_with("user");
    let (status, was_asked) = match text(&permission["decision"]) {
        // The user stopped a call that was running, so it may have had an effect.
        "accept" if is_declined => (Status::Incomplete, was_asked),
        "accept" => (plain.status, was_asked),
        "reject" => (Status::Denied, was_asked),
        _ if is_declined && record["toolDenialBeforeRun"] == false => (Status::Incomplete, false),
        _ if is_declined => (Status::Denied, true),
        _ if denial == "permission-rule" => (Status::Denied, false),
        _ => (worded, false),
    };
    CallResult { status, decided_by: was_asked.then(|| "user".into()), ..plain }
}

/// An attachment is something that the program adds to the next request: a reminder, a file, or a queued prompt.
fn attachment(record: &Value) -> Vec<Event> {
    let attachment = &record["attachment"];
    let mut events = Vec::new();
    let commits = text(&attachment["context"]["gitStatus"]).rsplit_once("\nRecent commits:\n");
    let commit = commits.and_then(|(_, commits)| commits.split_whitespace().next());
    let commit = commit.filter(|commit| commit.bytes().all(|byte| byte.is_ascii_hexdigit()));
    events.extend(commit.map(|commit| Event::Context(ContextKind::Commit, commit.into())));
    let is_typed = attachment["type"] == "queued_command"
        && matches!(text(&attachment["commandMode"]), "prompt" | "")
        && !is_generated(attachment);
    let queued = is_typed.then(|| read_message(&json!({"role": "user", "content": attachment["prompt"]}))).flatten();
    if let Some(message) = queued {
        events.extend(prompt(&message));
        events.push(Event::Input(message));
        return events;
    }
    let rendered = items(&record["rendered"]).iter();
    let rendered = rendered.filter_map(|part| read_message(&json!({"role": "user", "content": part["content"]})));
    let blocks: Vec<Block> = rendered.flat_map(|message| message.blocks).collect();
    if !blocks.is_empty() {
        events.push(Event::Input(Message { role: Role::System, blocks }));
    } else if attachment["type"] == "prompt_snapshot" {
        events.push(Event::Note);
    }
    events
}
