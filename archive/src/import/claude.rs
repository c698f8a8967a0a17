//! Claude Code's transcripts. A row holds a message of Anthropic's API, or one block of a reply with all of its usage.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use verbatim_format::Digest;
use verbatim_providers::{Api, Message, Reply, Usage, read_reply, read_request};

use super::formats::{Format, Layout};
use super::transcript::{RecordReader, RowContent, TranscriptRow, text_of};

pub const FORMAT: Format = Format {
    name: "claude-code",
    description: "a Claude Code transcript",
    api: Some(Api::Anthropic),
    recognises: |_, record| ClaudeReader::recognises(record),
    layout: Layout::Transcript(|| Box::new(ClaudeReader::default())),
};

/// The prefixes of messages that the program writes in the user's name.
const GENERATED_PREFIXES: [&str; 7] = [
    "<command-name>",
    "<command-message>",
    "<local-command-",
    "<bash-stdout>",
    "<system-reminder>",
    "<task-notification>",
    "[Request interrupted",
];

#[derive(Default)]
struct ClaudeReader {
    /// The rows read so far. A resumed session writes earlier rows again.
    seen: HashSet<Digest>,
    /// The usage that has been counted so far, by the reply's id.
    counted: HashMap<String, Usage>,
}

fn read_message(message: &Value) -> Option<Message> {
    let request = read_request(Api::Anthropic, json!({"messages": [message]}).to_string().as_bytes()).ok()?;
    request.request.messages.into_iter().next()
}

impl RecordReader for ClaudeReader {
    fn read(&mut self, record: &Value) -> TranscriptRow {
        let names: Vec<_> = ["type", "subtype"].iter().filter_map(|key| record[key].as_str()).collect();
        let mut kind = if names.is_empty() { "no type".into() } else { names.join(" ") };
        let subagent = (record["isSidechain"] == true).then(|| record["agentId"].as_str().unwrap_or_default().into());
        let mut message = Self::recognises(record).then(|| read_message(&record["message"])).flatten();
        if let Some((content, id)) = message.as_ref().zip(record["uuid"].as_str())
            && !self.seen.insert(Digest::of(json!([id, content]).to_string().as_bytes()))
        {
            (kind, message) = (format!("repeated {kind}"), None);
        }
        let meaning = match message {
            Some(message) if record["type"] == "assistant" => self.output(record, message),
            Some(message) => {
                let text = text_of(&message);
                let is_generated = record["isMeta"] == true
                    || record["isCompactSummary"] == true
                    || GENERATED_PREFIXES.iter().any(|note| text.trim_start().starts_with(note));
                RowContent::Input { message, is_prompt: !is_generated }
            }
            None => RowContent::None,
        };
        TranscriptRow { kind, subagent, meaning }
    }
}

impl ClaudeReader {
    fn recognises(record: &Value) -> bool {
        matches!(record["type"].as_str(), Some("user" | "assistant")) && record["message"]["role"] == record["type"]
    }

    fn output(&mut self, record: &Value, message: Message) -> RowContent {
        let source = &record["message"];
        let id = [&source["id"], &record["requestId"]].into_iter().find_map(Value::as_str).map(String::from);
        if record["isApiErrorMessage"] == true {
            return RowContent::Output { id, reply: Reply::default(), error: Some(text_of(&message)) };
        }
        if source["model"] == "<synthetic>" {
            return RowContent::None;
        }
        let mut reply = read_reply(Api::Anthropic, 200, "application/json", source.to_string().as_bytes()).reply;
        // A row is written once its block is whole, though the reply may not have stopped.
        reply.blocks = message.blocks;
        if let Some((id, usage)) = id.clone().zip(reply.usage.as_mut()) {
            let counted = self.counted.entry(id).or_default();
            *usage = usage.combine(*counted, u64::saturating_sub);
            *counted = counted.combine(*usage, u64::saturating_add);
        }
        RowContent::Output { id, reply, error: None }
    }
}
