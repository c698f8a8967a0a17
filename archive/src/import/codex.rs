//! Codex's rollouts. They hold items of OpenAI's Responses API, and events that mostly repeat those items for display.

use serde_json::{Value, json};
use verbatim_providers::{Api, Block, Reply, Role, Usage, parse_json, read_reply, read_request};

use super::formats::{Format, Layout};
use super::transcript::{RecordReader, RowContent, TranscriptRow, text_of};

pub const FORMAT: Format = Format {
    name: "codex",
    description: "a Codex rollout",
    api: Some(Api::OpenAiResponses),
    recognises: |_, record| CodexReader::recognises(record),
    layout: Layout::Transcript(|| Box::new(CodexReader::default())),
};

/// The prefixes of messages that the program writes in the user's name.
const GENERATED_PREFIXES: [&str; 7] = [
    "# AGENTS.md instructions",
    "<environment_context>",
    "<user_instructions>",
    "<user_shell_command>",
    "<turn_aborted>",
    "<subagent_notification>",
    "<skill>",
];

#[derive(Default)]
struct CodexReader {
    model: Option<String>,
    /// The last running total of tokens. Codex repeats a count whenever the rate limits change.
    total: Value,
}

/// A command's output says how it ended, in its first lines or in JSON.
fn has_failed(output: &str) -> bool {
    let head = output.lines().take_while(|line| *line != "Output:").take(5);
    let mut codes =
        head.filter_map(|line| line.strip_prefix("Process exited with code ").or(line.strip_prefix("Exit code: ")));
    match codes.next() {
        Some(code) => code != "0",
        None => {
            parse_json(output.as_bytes()).is_ok_and(|json| json["metadata"]["exit_code"].as_i64().unwrap_or(0) != 0)
        }
    }
}

impl RecordReader for CodexReader {
    fn read(&mut self, record: &Value) -> TranscriptRow {
        let payload = &record["payload"];
        let names: Vec<_> = [&record["type"], &payload["type"]].into_iter().filter_map(Value::as_str).collect();
        let meaning = match names[..] {
            ["turn_context", ..] => {
                self.model = payload["model"].as_str().map(Into::into).or(self.model.take());
                None
            }
            ["event_msg", "token_count"] => self.usage(&payload["info"]),
            ["response_item", kind] => self.item(kind, payload),
            [kind] if payload.is_null() => self.item(kind, record),
            _ => None,
        };
        let kind = if names.is_empty() { "no type".into() } else { names.join(" ") };
        TranscriptRow { kind, subagent: None, meaning: meaning.unwrap_or(RowContent::None) }
    }
}

impl CodexReader {
    fn recognises(record: &Value) -> bool {
        let is_wrapped = matches!(record["type"].as_str(), Some("session_meta" | "response_item"));
        // Early releases wrote the items bare.
        (is_wrapped && record["payload"].is_object()) || record["record_type"] == "state"
    }

    fn usage(&mut self, info: &Value) -> Option<RowContent> {
        let last = info.get("last_token_usage")?;
        let total = info.get("total_token_usage")?;
        let as_sent = json!({"output": [], "usage": {
            "input_tokens": last["input_tokens"],
            "output_tokens": last["output_tokens"],
            "input_tokens_details": {"cached_tokens": last["cached_input_tokens"]},
            "output_tokens_details": {"reasoning_tokens": last["reasoning_output_tokens"]},
        }});
        let usage =
            read_reply(Api::OpenAiResponses, 200, "application/json", as_sent.to_string().as_bytes()).reply.usage?;
        let is_new = std::mem::replace(&mut self.total, total.clone()) != *total;
        (is_new && usage != Usage::default()).then_some(RowContent::Usage(usage))
    }

    fn item(&self, kind: &str, item: &Value) -> Option<RowContent> {
        if !matches!(kind, "message" | "reasoning") && !kind.ends_with("_call") && !kind.ends_with("_output") {
            return None;
        }
        let request = read_request(Api::OpenAiResponses, json!({"input": [item]}).to_string().as_bytes()).ok()?;
        let mut message = request.request.messages.into_iter().next().filter(|message| !message.blocks.is_empty())?;
        if message.role == Role::Assistant {
            let reply = Reply { blocks: message.blocks, model: self.model.clone(), ..Reply::default() };
            return Some(RowContent::Output { id: None, reply, error: None });
        }
        for block in &mut message.blocks {
            if let Block::ToolResult(result) = block {
                result.is_error |= has_failed(&result.content);
            }
        }
        let text = text_of(&message);
        let is_prompt =
            message.role == Role::User && !GENERATED_PREFIXES.iter().any(|note| text.trim_start().starts_with(note));
        Some(RowContent::Input { message, is_prompt })
    }
}
