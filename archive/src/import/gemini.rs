//! Gemini CLI's transcripts. A header is followed by messages, and a message is written again whenever it gains
//! tokens, calls or results. Older releases kept the header and the messages in one JSON object.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use verbatim_format::{ContextKind, Status, Writer, os};
use verbatim_providers::{Api, Block, Message, Reply, Role, ToolCall, ToolResult, parse_json, read_reply};

use super::counts::Counts;
use super::formats::{Document, Documents, Format, Identity, Layout, Neighbours, NotImportable, TranscriptLayout};
use super::row::{
    CallResult, Event, RecordReader, Row, items, kind_of, prompt_of, read_messages, results_of, text, texts_of, time_of,
};
use super::transcript_writer::TranscriptWriter;

pub const FORMAT: Format = Format {
    name: "gemini-cli",
    description: "a Gemini CLI transcript",
    api: Some(Api::Gemini),
    recognises: |_, record| is_header(record) && record.get("messages").is_none(),
    layout: Layout::Transcript(TranscriptLayout {
        new_reader: || Box::new(GeminiReader::default()),
        identify,
        neighbours: |path, id| {
            let is_plain = !id.is_empty() && id.chars().all(|letter| letter.is_alphanumeric() || "-_".contains(letter));
            Vec::from_iter(is_plain.then(|| Neighbours { folder: os::folder_of(path).join(id), depth: 1, prefix: "" }))
        },
    }),
};

pub const DOCUMENT_FORMAT: Format = Format {
    recognises: |line, record| is_header(record) || line.starts_with(b"\"projectHash\""),
    layout: Layout::Document(|text| Ok(Documents::one(GeminiDocument::parse(text)?))),
    ..FORMAT
};

/// The prefixes of notes that the program writes in the user's name.
const NOTES: [&str; 2] = ["<hook_context>", "System: "];

/// What follows this in a prompt is the files that the user named with `@`.
const REFERENCED_FILES: &str = "--- Content from referenced files ---";

fn is_header(record: &Value) -> bool {
    record["sessionId"].is_string() && record["projectHash"].is_string()
}

/// A subagent's file is in a folder that is named after its parent.
fn identify(path: &Path, header: &Value) -> Identity {
    let folder = path.parent().and_then(Path::file_name).filter(|_| header["kind"] == "subagent");
    Identity {
        id: text(&header["sessionId"]).into(),
        parent: folder.map(|name| name.to_string_lossy().into()),
        call: None,
    }
}

#[derive(Default)]
struct GeminiReader {
    subagent: Option<String>,
    /// The ids of the messages that have been read, and of those whose tokens have been counted.
    seen: HashSet<String>,
    counted: HashSet<String>,
    /// The calls that have begun and ended, by the id of their message and their own.
    begun: HashSet<(String, String)>,
    ended: HashSet<(String, String)>,
    /// The ids of the calls whose results have been given to the conversation.
    answered: HashSet<String>,
}

fn read_content(role: &str, parts: &Value) -> Option<Message> {
    read_messages(Api::Gemini, &json!({"contents": [{"role": role, "parts": parts}]})).into_iter().next()
}

impl RecordReader for GeminiReader {
    fn read(&mut self, record: &Value) -> Row {
        let mut kind = kind_of(&[&record["type"]]);
        let events = if is_header(record) {
            kind = "header".into();
            self.subagent = (record["kind"] == "subagent").then(|| text(&record["sessionId"]).into());
            vec![Event::Note]
        } else if let Some(Value::Object(fields)) = record.get("$set") {
            kind = "$set".into();
            let snapshot = items(&record["$set"]["messages"]).iter().flat_map(|message| self.message(message));
            let is_routine = fields.keys().all(|key| key == "lastUpdated");
            snapshot.chain(is_routine.then_some(Event::Note)).collect()
        } else if let Some(name) = ["$patch", "$rewindTo"].into_iter().find(|name| record.get(name).is_some()) {
            kind = name.into();
            Vec::new()
        } else {
            self.message(record)
        };
        let time = items(&record["toolCalls"]).iter().map(time_of).chain([time_of(record)]).max().flatten();
        Row { kind, time, subagent: self.subagent.clone(), events }
    }
}

impl GeminiReader {
    fn message(&mut self, record: &Value) -> Vec<Event> {
        let is_new = record["id"].as_str().is_none_or(|id| self.seen.insert(id.into()));
        // The program also writes in the model's name, and then names no model.
        let is_synthetic = record["content"].is_array() && record["model"].is_null() && record["toolCalls"].is_null();
        match text(&record["type"]) {
            "user" if is_new => self.input(record),
            "gemini" if !is_synthetic => self.output(record, is_new),
            _ => Vec::new(),
        }
    }

    fn input(&mut self, record: &Value) -> Vec<Event> {
        let Some(mut message) = read_content("user", &record["content"]) else { return Vec::new() };
        let has_results = results_of(&message).next().is_some();
        message.blocks.retain(|block| !matches!(block, Block::ToolResult(result) if self.answered.remove(&result.id)));
        let mut events: Vec<_> = results_of(&message).map(|result| Event::Result(CallResult::of(result))).collect();
        let context = texts_of(&message).find(|text| text.starts_with("<session_context>"));
        let folder = context.and_then(|text| text.split_once("**Workspace Directories:**\n")?.1.lines().next());
        let folder = folder.and_then(|line| line.trim_start().strip_prefix("- "));
        events.extend(folder.map(|folder| Event::Context(ContextKind::Folder, folder.into())));
        if !has_results {
            let shown = read_content("user", &record["displayContent"]).filter(|shown| !shown.blocks.is_empty());
            let typed = texts_of(shown.as_ref().unwrap_or(&message)).take_while(|text| text.trim() != REFERENCED_FILES);
            events.extend(prompt_of(typed.filter(|text| !NOTES.iter().any(|note| text.starts_with(note)))));
        }
        events.push(if message.blocks.is_empty() { Event::Note } else { Event::Input(message) });
        events
    }

    fn output(&mut self, record: &Value, is_new: bool) -> Vec<Event> {
        let id = text(&record["id"]);
        let mut reply = Reply { model: record["model"].as_str().map(String::from), ..Reply::default() };
        if is_new {
            let thought = |thought: &Value| {
                let text = format!("{}\n{}", text(&thought["subject"]), text(&thought["description"]));
                json!({"text": text.trim(), "thought": true})
            };
            let thoughts = items(&record["thoughts"]).iter().map(thought).collect();
            let contents = [&thoughts, &record["content"]].map(|parts| read_content("model", parts));
            reply.blocks.extend(contents.into_iter().flatten().flat_map(|message| message.blocks));
            reply.blocks.retain(|block| match block {
                Block::Text(text) => !text.is_empty(),
                Block::ToolCall(call) => self.begun.insert((id.into(), call.id.clone())),
                _ => true,
            });
        }
        let tokens = &record["tokens"];
        if tokens.is_object() && self.counted.insert(id.into()) {
            let as_sent = json!({"candidates": [{"content": {"parts": []}, "finishReason": "STOP"}], "usageMetadata": {
                "promptTokenCount": tokens["input"],
                "candidatesTokenCount": tokens["output"],
                "cachedContentTokenCount": tokens["cached"],
                "thoughtsTokenCount": tokens["thoughts"],
                "toolUsePromptTokenCount": tokens["tool"],
            }});
            reply.usage = read_reply(Api::Gemini, 200, "application/json", as_sent.to_string().as_bytes()).reply.usage;
        }
        let mut events = Vec::new();
        let mut results = Vec::new();
        for call in items(&record["toolCalls"]) {
            let call_id = text(&call["id"]);
            let key = (id.to_owned(), call_id.to_owned());
            if self.begun.insert(key.clone()) {
                let arguments = call["args"].to_string();
                reply.blocks.push(Block::ToolCall(ToolCall {
                    id: call_id.into(),
                    name: text(&call["name"]).into(),
                    arguments,
                }));
            }
            if let Some(subagent) = call["agentId"].as_str() {
                events.push(Event::Started { call: call_id.into(), subagent: subagent.into() });
            }
            if let Some(result) = call_result(call).filter(|_| self.ended.insert(key)) {
                let is_error = result.status != Status::Ok;
                results.push(Block::ToolResult(ToolResult {
                    id: call_id.into(),
                    content: result.content.clone(),
                    is_error,
                }));
                self.answered.insert(call_id.into());
                events.push(Event::Result(result));
            }
        }
        let has_news = is_new || !reply.blocks.is_empty() || reply.usage.is_some();
        events
            .insert(0, if has_news { Event::Output { id: Some(id.into()), reply, error: None } } else { Event::Note });
        if !results.is_empty() {
            events.push(Event::Input(Message { role: Role::User, blocks: results }));
        }
        events
    }
}

/// How a call ended, if it has.
fn call_result(call: &Value) -> Option<CallResult> {
    let message = read_content("user", &call["result"]).unwrap_or(Message { role: Role::User, blocks: Vec::new() });
    let contents = results_of(&message).map(|result| &*result.content).chain(texts_of(&message));
    let content = contents.collect::<Vec<_>>().join("\n");
    let error = text(&call["result"][0]["functionResponse"]["response"]["error"]);
    let is_declined = ["User denied execution.", "User did not allow tool call"].iter().any(|end| error.ends_with(end));
    // The shell tool counts any command that ran as a success, and adds its status after the output.
    let output = text(&call["result"][0]["functionResponse"]["response"]["output"]);
    let code = output.lines().rev().take(5).find_map(|line| line.strip_prefix("Exit Code: ")?.parse::<i64>().ok());
    let status = match text(&call["status"]) {
        "success" if call["name"] == "run_shell_command" && code.is_some_and(|code| code != 0) => Status::Error,
        "success" => Status::Ok,
        "error" if error.starts_with("Tool execution denied by policy") => Status::Denied,
        "error" => Status::Error,
        "cancelled" if is_declined => Status::Denied,
        "cancelled" => Status::Incomplete,
        _ => return None,
    };
    let decided_by = (status == Status::Denied && is_declined).then(|| "user".into());
    Some(CallResult { id: text(&call["id"]).into(), status, content, decided_by })
}

/// The header, and then each message.
struct GeminiDocument(Vec<Value>);

impl GeminiDocument {
    fn parse(document: &str) -> Result<Self> {
        let mut header = parse_json(document.as_bytes()).context("the transcript is not valid JSON")?;
        ensure!(is_header(&header), NotImportable::Unknown);
        let messages = header.as_object_mut().and_then(|fields| fields.shift_remove("messages"));
        let Some(Value::Array(messages)) = messages else { bail!(NotImportable::Unknown) };
        // Forks of Gemini CLI write the same file, with their own name as the type of the model's messages.
        let has = |kind: &str| messages.iter().any(|message| message["type"] == kind);
        ensure!(!has("qwen"), NotImportable::OtherTool("a Qwen Code transcript"));
        if !has("gemini") {
            let is_known = |message: &Value| matches!(text(&message["type"]), "user" | "info" | "warning" | "error");
            ensure!(messages.iter().all(is_known), NotImportable::Unknown);
            ensure!(has("user"), NotImportable::Empty);
        }
        Ok(Self(std::iter::once(header).chain(messages).collect()))
    }
}

impl Document for GeminiDocument {
    fn name(&self) -> Option<String> {
        Some(FORMAT.name.into())
    }

    fn time(&self) -> Option<i64> {
        self.0.iter().find_map(time_of)
    }

    fn write(self: Box<Self>, writer: &Writer) -> Result<Counts> {
        let mut reader = GeminiReader::default();
        let mut transcript_writer = TranscriptWriter::new(writer, FORMAT.name);
        for record in self.0 {
            transcript_writer.add(0, None, reader.read(&record), Some(record.to_string().as_bytes()))?;
        }
        Ok(transcript_writer.finish()?)
    }
}
