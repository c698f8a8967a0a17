//! Reads the messages of a model call from a span, in each of the forms that the conventions have given them.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use verbatim_providers::{Api, Block, Message, Role, ToolCall, ToolResult, parse_json};

use super::read::Occurrence;
use crate::import::row::{items, read_messages, text, text_or_json};

/// What a model was sent, and what it answered.
#[derive(Default)]
pub struct Content {
    pub input: Vec<Message>,
    pub output: Vec<Message>,
}

/// Structured values are often written as JSON in a text.
fn structured(value: &Value) -> Value {
    let parsed = value.as_str().and_then(|text| parse_json(text.as_bytes()).ok());
    parsed.filter(|parsed| parsed.is_array() || parsed.is_object()).unwrap_or_else(|| value.clone())
}

fn block_of(part: &Value) -> Block {
    let id = text(&part["id"]).into();
    match text(&part["type"]) {
        "text" => Block::Text(text_or_json(&part["content"])),
        "tool_call" => Block::ToolCall(ToolCall {
            id,
            name: text(&part["name"]).into(),
            arguments: text_or_json(&part["arguments"]),
        }),
        "tool_call_response" => {
            let content = text_or_json(part.get("response").unwrap_or(&part["result"]));
            Block::ToolResult(ToolResult { id, content, is_error: false })
        }
        kind => {
            let is_reasoning = matches!(kind, "reasoning" | "thinking");
            let item = if is_reasoning { json!({"reasoning_content": part["content"]}) } else { part.clone() };
            Block::Opaque(json!({"api": Api::OpenAiChat, "item": item}).to_string())
        }
    }
}

/// Reads a list of messages. Today's have `parts`, and the older ones are as OpenAI's chat API has them.
fn messages_of(list: &Value, default_role: &str) -> Vec<Message> {
    let read = |message: &Value| {
        let role = message["role"].as_str().unwrap_or(default_role);
        if let Some(parts) = message["parts"].as_array() {
            let role = match role {
                "system" | "developer" => Role::System,
                "assistant" | "model" => Role::Assistant,
                _ => Role::User,
            };
            return vec![Message { role, blocks: parts.iter().map(block_of).collect() }];
        }
        let calls = structured(&message["tool_calls"]);
        let calls = items(&calls).iter().map(|call| {
            let function = call.get("function").unwrap_or(call);
            let function = json!({"name": function["name"], "arguments": text_or_json(&function["arguments"])});
            json!({"id": call["id"], "type": "function", "function": function})
        });
        let content = &message["content"];
        let content =
            if content.is_array() || content.is_null() { content.clone() } else { text_or_json(content).into() };
        let call_id = message.get("tool_call_id").unwrap_or(&message["id"]);
        let mut chat = json!({"role": role, "content": content});
        if role == "tool" {
            chat["tool_call_id"] = call_id.clone();
        } else if calls.len() > 0 {
            chat["tool_calls"] = calls.collect();
        }
        read_messages(Api::OpenAiChat, &json!({"messages": [chat]}))
    };
    match structured(list) {
        Value::Array(messages) => messages.iter().flat_map(read).collect(),
        Value::String(content) => read(&json!({"content": content})),
        Value::Null => Vec::new(),
        message => read(&message),
    }
}

/// Gathers attributes such as `PREFIX0.role` and `PREFIX0.tool_calls.1.name` into a list of objects.
fn indexed(attributes: &Value, prefix: &str) -> Vec<Value> {
    let mut entries: BTreeMap<u64, Value> = BTreeMap::new();
    for (key, value) in attributes.as_object().into_iter().flatten() {
        if let Some((index, name)) = key.strip_prefix(prefix).and_then(|rest| rest.split_once('.'))
            && let Ok(index) = index.parse()
        {
            entries.entry(index).or_default()[name] = value.clone();
        }
    }
    entries.into_values().collect()
}

fn indexed_messages(attributes: &Value, prefix: &str) -> Value {
    let with_calls = |mut message: Value| {
        let calls = indexed(&message, "tool_calls.");
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        message
    };
    indexed(attributes, prefix).into_iter().map(with_calls).collect()
}

impl Content {
    /// The first form that holds anything counts, since some instrumentations write two.
    pub fn of(attributes: &Value, events: &[&Occurrence]) -> Self {
        let holders = || std::iter::once(attributes).chain(events.iter().map(|event| &event.attributes));
        let attribute = |name: &str| holders().find_map(|holder| holder.get(name)).cloned().unwrap_or_default();
        let of_events = Self::of_events(&attributes["events"], events);
        let first = |current: &str, of_events: Vec<Message>, old: &str, role: &str| {
            let forms = [
                messages_of(&attribute(current), role),
                of_events,
                messages_of(&indexed_messages(attributes, &format!("{old}.")), role),
                messages_of(&attribute(old), role),
            ];
            forms.into_iter().find(|messages| !messages.is_empty()).unwrap_or_default()
        };
        let blocks: Vec<_> = match structured(&attribute("gen_ai.system_instructions")) {
            Value::String(text) => vec![Block::Text(text)],
            parts => items(&parts).iter().map(block_of).collect(),
        };
        let mut input = Vec::from_iter((!blocks.is_empty()).then_some(Message { role: Role::System, blocks }));
        input.extend(first("gen_ai.input.messages", of_events.input, "gen_ai.prompt", "user"));
        Self { input, output: first("gen_ai.output.messages", of_events.output, "gen_ai.completion", "assistant") }
    }

    /// Reads the form in which each message is an event. pydantic-ai lists those in an attribute.
    fn of_events(listed: &Value, events: &[&Occurrence]) -> Self {
        let listed = structured(listed);
        let listed = items(&listed).iter().map(|event| (text(&event["event.name"]), event.clone()));
        let events = events.iter().map(|event| {
            let mut bodies = [&event.body, &event.attributes["gen_ai.event.content"]].into_iter().map(structured);
            (&*event.name, bodies.find(|body| !body.is_null()).unwrap_or_else(|| event.attributes.clone()))
        });
        let mut content = Self::default();
        for (name, body) in events.chain(listed) {
            if name == "gen_ai.choice" {
                content.output.extend(messages_of(&body["message"], "assistant"));
            } else if let Some(role) = name.strip_prefix("gen_ai.").and_then(|name| name.strip_suffix(".message")) {
                content.input.extend(messages_of(&body, role));
            }
        }
        content
    }
}
