//! Assembles a reply of the Gemini API. A whole reply and each chunk of a stream have the same shape.

use serde_json::{Value, json};

use super::API;
use super::fields::listed;
use super::opaque::TOOL_METADATA_KEYS;
use super::parts::PartReader;
use crate::error::{error_message, is_error};
use crate::json::{Lenient, Object, append, overlay, parse_json};
use crate::reply::Assembler;
use crate::{Delta, Ending, Interruption, Reply, StopReason, ToolCall, Usage, opaque};

/// The most steps in the path of a streamed argument.
const MAX_ARGUMENT_DEPTH: usize = 64;

/// Assembles the first candidate.
#[derive(Default)]
pub(super) struct ContentAssembler {
    parts: Vec<Object>,
    /// The fields of the candidate that show a tool which ran at the provider.
    tool_metadata: Object,
    finish_reason: Option<String>,
    /// Why the prompt was blocked, if it was.
    prompt_feedback: Option<Value>,
    model: Option<String>,
    usage: Object,
}

/// Code Assist wraps each reply.
fn unwrapped(chunk: &Value) -> &Value {
    chunk.get("response").unwrap_or(chunk)
}

impl Assembler for ContentAssembler {
    /// No chunk is known to be the last, since usage may follow the finish reason.
    fn event(&mut self, _kind: &str, chunk: &Value, deltas: &mut Vec<Delta>) -> Option<Ending> {
        self.note_usage(chunk);
        let chunk = unwrapped(chunk);
        if let Some(model) = chunk["modelVersion"].as_str() {
            self.model = Some(model.into());
        }
        if !chunk["promptFeedback"]["blockReason"].is_null() {
            self.prompt_feedback = Some(json!({"promptFeedback": chunk["promptFeedback"]}));
        }
        let candidate = listed(&chunk["candidates"]).iter().find(|candidate| candidate["index"].count() == 0)?;
        for part in listed(&candidate["content"]["parts"]) {
            let text = part["text"].text().into();
            deltas.push(if part["thought"] == true { Delta::Reasoning(text) } else { Delta::Text(text) });
            self.add_part(part);
        }
        for key in TOOL_METADATA_KEYS {
            if candidate[key].as_object().is_some_and(|fields| !fields.is_empty())
                && let Value::Object(known) = self.tool_metadata.entry(key).or_insert(json!({}))
            {
                overlay(known, &candidate[key]);
            }
        }
        if !matches!(candidate["finishReason"].text(), "" | "FINISH_REASON_UNSPECIFIED") {
            self.finish_reason = Some(candidate["finishReason"].text().into());
        }
        None
    }

    /// Without `alt=sse`, a stream is one JSON array of chunks.
    fn body(&mut self, body: &Value, _source: &[u8]) -> Option<Ending> {
        let is_chunk = |chunk: &Value| {
            is_error(chunk)
                || ["candidates", "promptFeedback", "usageMetadata"].iter().any(|key| !unwrapped(chunk)[key].is_null())
        };
        listed(body).iter().find(|chunk| is_chunk(chunk))?;
        for chunk in listed(body) {
            self.event("", chunk, &mut Vec::new());
            if is_error(chunk) {
                return Some(Ending::Error(error_message(chunk).unwrap_or_else(|| chunk["error"].text_or_json())));
            }
        }
        if body.is_object() {
            self.finish_reason.get_or_insert_default();
        }
        Some(self.ending_at_close(false))
    }

    fn cut_body(&mut self, source: &[u8]) {
        let mut rest = source.trim_ascii_start().strip_prefix(b"[");
        while let Some(bytes) = rest {
            let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<serde::de::IgnoredAny>();
            let Some(Ok(_)) = values.next() else { return };
            let (chunk, after) = bytes.split_at(values.byte_offset());
            self.event("", &parse_json(chunk).unwrap_or_default(), &mut Vec::new());
            rest = after.trim_ascii_start().strip_prefix(b",");
        }
    }

    fn note_usage(&mut self, chunk: &Value) {
        let usage = &unwrapped(chunk)["usageMetadata"];
        // Vertex AI's early chunks have the field, but no counts in it.
        if ["promptTokenCount", "candidatesTokenCount", "totalTokenCount"].iter().any(|key| !usage[key].is_null()) {
            overlay(&mut self.usage, usage);
        }
    }

    fn ending_at_close(&self, _saw_done: bool) -> Ending {
        if self.finish_reason.is_some() || self.prompt_feedback.is_some() {
            Ending::Complete
        } else {
            Ending::Incomplete
        }
    }

    fn interruption(&self) -> Option<Interruption> {
        Interruption::named(self.finish_reason.as_deref()?)
    }

    fn finish(self: Box<Self>, cut_calls: &mut Vec<ToolCall>) -> Reply {
        let stop = match self.finish_reason.as_deref().unwrap_or_default() {
            _ if self.prompt_feedback.is_some() => StopReason::Refusal,
            "STOP" | "" => StopReason::End,
            "MAX_TOKENS" => StopReason::Length,
            reason => match reason.trim_start_matches("IMAGE_") {
                "SAFETY" | "RECITATION" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII" | "MODEL_ARMOR" => {
                    StopReason::Refusal
                }
                _ => StopReason::Other,
            },
        };
        // Newer models list a use of the provider's tool as a part too, and it must count once.
        let lists_tools = self.parts.iter().any(|part| part.contains_key("toolCall"));
        let mut reader = PartReader::default();
        let mut blocks = Vec::new();
        for part in self.parts.into_iter().map(Value::Object) {
            if part["functionCall"]["willContinue"] == true {
                cut_calls.push(reader.read_call(&part["functionCall"]));
            } else {
                blocks.extend(reader.read(&part));
            }
        }
        let metadata = self.tool_metadata.into_iter().filter(|_| !lists_tools).map(|(key, value)| json!({key: value}));
        blocks.extend(metadata.chain(self.prompt_feedback).map(|item| opaque::wrap(API, &item)));
        let usage = if self.usage.is_empty() { None } else { Some(read_usage(&self.usage.into())) };
        Reply { blocks, stop, model: self.model, usage }
    }
}

impl ContentAssembler {
    fn add_part(&mut self, part: &Value) {
        let Some(fields) = part.as_object() else { return };
        let is_thought = |part: &Object| part.get("thought").is_some_and(|thought| *thought == true);
        let is_open = |part: &Object| part.get("functionCall").is_some_and(|call| call["willContinue"] == true);
        let call = &part["functionCall"];
        match (self.parts.last_mut(), part["text"].as_str()) {
            // A signature closes the text that it covers.
            (Some(last), Some(text))
                if last.contains_key("text")
                    && !last.contains_key("thoughtSignature")
                    && is_thought(last) == is_thought(fields) =>
            {
                append(last, "text", text);
                last.extend(fields.iter().filter(|(key, _)| *key != "text").map(|(key, it)| (key.clone(), it.clone())));
            }
            (Some(last), _) if is_open(last) && call.is_object() && call["name"].text().is_empty() => {
                last["functionCall"]["willContinue"] = call["willContinue"].clone();
                if let Some(signature) = fields.get("thoughtSignature") {
                    last.insert("thoughtSignature".into(), signature.clone());
                }
            }
            _ => self.parts.push(fields.clone()),
        }
        for fragment in listed(&call["partialArgs"]) {
            let whole = self.parts.last_mut().and_then(|last| last.get_mut("functionCall")?.as_object_mut());
            let Some(whole) = whole else { return };
            add_argument(whole.entry("args").or_insert(json!({})), fragment);
        }
    }
}

/// Vertex AI can stream a call's arguments, as values or parts of strings at paths such as `$.stops[0].name`.
fn add_argument(arguments: &mut Value, fragment: &Value) {
    let path = fragment["jsonPath"].text().trim_start_matches('$');
    let mut place = arguments;
    for step in path.split(['.', '[']).filter(|step| !step.is_empty()).take(MAX_ARGUMENT_DEPTH) {
        let index = step.strip_suffix(']').and_then(|digits| digits.parse::<usize>().ok());
        if place.is_null() {
            *place = if index.is_some() { json!([]) } else { json!({}) };
        }
        place = match (place, index) {
            (Value::Array(items), Some(index)) => {
                let index = index.min(items.len());
                items.resize(items.len().max(index + 1), Value::Null);
                &mut items[index]
            }
            (Value::Object(fields), None) => {
                fields.entry(step.trim_end_matches(']').trim_matches(['\'', '"'])).or_insert(Value::Null)
            }
            _ => return,
        };
    }
    let value = ["stringValue", "numberValue", "boolValue"].iter().find_map(|key| fragment.get(key));
    match (place, value) {
        (Value::String(text), Some(Value::String(more))) => text.push_str(more),
        (place, Some(value)) => *place = value.clone(),
        (_, None) => {}
    }
}

/// The API counts thoughts, and what its own tools gave the model, apart from the rest.
fn read_usage(usage: &Value) -> Usage {
    let reasoning_tokens = usage["thoughtsTokenCount"].count();
    Usage {
        input_tokens: usage["promptTokenCount"].count().saturating_add(usage["toolUsePromptTokenCount"].count()),
        output_tokens: usage["candidatesTokenCount"].count().saturating_add(reasoning_tokens),
        cached_tokens: usage["cachedContentTokenCount"].count(),
        reasoning_tokens,
    }
}
