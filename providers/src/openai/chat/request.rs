//! Writes and reads requests of the Chat Completions API.

use serde_json::{Value, json};

use super::API;
use crate::json::{Lenient, Object, first_of};
use crate::request::{encode_tools, opaque_item, read_content, read_role, read_tool_result, role_name};
use crate::{Block, Message, Request, Role, ToolCall, opaque};

/// The fields in which providers send reasoning, and want it back.
const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "reasoning", "reasoning_details"];

pub(super) fn encode(request: &Request, body: &mut Object) -> Result<(), String> {
    if let Value::Object(stream_options) = body.entry("stream_options").or_insert(json!({})) {
        stream_options.entry("include_usage").or_insert(true.into());
    }
    encode_tools(
        &request.tools,
        body,
        |tool, schema| json!({"type": "function", "function": {"name": tool.name, "description": tool.description, "parameters": schema}}),
    )?;
    let mut messages = Vec::new();
    for message in &request.messages {
        encode_message(message, &mut messages)?;
    }
    body.insert("messages".into(), messages.into());
    Ok(())
}

/// Tool results become messages of their own. They go first, as they must follow the calls directly.
fn encode_message(message: &Message, messages: &mut Vec<Value>) -> Result<(), String> {
    let mut encoded = json!({"role": role_name(message.role)});
    let mut parts = Vec::new();
    let mut calls = Vec::new();
    let mut extra_content = None;
    for block in &message.blocks {
        match block {
            Block::Text(text) => parts.push(json!({"type": "text", "text": text})),
            Block::ToolCall(ToolCall { id, name, arguments }) => {
                let mut call =
                    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
                if let Some(extra_content) = extra_content.take() {
                    call["extra_content"] = extra_content;
                }
                calls.push(call);
            }
            Block::ToolResult(result) => {
                messages.push(json!({"role": "tool", "tool_call_id": result.id, "content": result.content}));
            }
            Block::Opaque(block) => match opaque_item(API, block)? {
                Some(part) if part["type"].is_string() => parts.push(part),
                // Other fields, such as citations, are the provider's report and have no place in a request.
                Some(fields) => {
                    extra_content = fields.get("extra_content").cloned();
                    for name in REASONING_FIELDS.into_iter().filter(|name| !fields[name].is_null()) {
                        encoded[name] = fields[name].clone();
                    }
                }
                None => {}
            },
        }
    }
    if parts.is_empty() && calls.is_empty() {
        return Ok(());
    }
    // Every compatible server takes a string; not all take a list.
    encoded["content"] = match parts.as_slice() {
        [] => Value::Null,
        [only] if only["type"] == "text" => only["text"].clone(),
        _ => parts.into(),
    };
    if !calls.is_empty() {
        encoded["tool_calls"] = calls.into();
    }
    messages.push(encoded);
    Ok(())
}

pub(super) fn read(body: &Value) -> Result<Vec<Message>, String> {
    let mut messages: Vec<Message> = Vec::new();
    let mut after_result = false;
    for message in body["messages"].as_array().ok_or("the request has no list of messages")? {
        let is_result = matches!(message["role"].text(), "tool" | "function");
        if is_result {
            let blocks = read_tool_result(API, &message["tool_call_id"], &message["content"], false);
            match messages.last_mut() {
                Some(results) if after_result => results.blocks.extend(blocks),
                _ => messages.push(Message { role: Role::User, blocks }),
            }
        } else {
            let mut blocks = read_all_but_calls(message);
            for call in calls_of(message) {
                blocks.extend(read_extra_content(call));
                blocks.push(Block::ToolCall(read_call(call)));
            }
            messages.push(Message { role: read_role(&message["role"]), blocks });
        }
        after_result = is_result;
    }
    Ok(messages)
}

pub(super) fn read_all_but_calls(message: &Value) -> Vec<Block> {
    let is_filled = |name: &&str| !message[name].text().is_empty() || !message[name].items().is_empty();
    let reasoning: Object =
        REASONING_FIELDS.into_iter().filter(is_filled).map(|name| (name.into(), message[name].clone())).collect();
    let mut blocks = Vec::new();
    if !reasoning.is_empty() {
        blocks.push(opaque::wrap(API, &reasoning.into()));
    }
    for tool in message["executed_tools"].items() {
        blocks.push(opaque::wrap(API, &json!({"executed_tools": [tool]})));
    }
    blocks.extend(read_content(API, &message["content"]));
    blocks.extend(read_content(API, &message["refusal"]));
    blocks.extend(message["images"].items().iter().map(|image| opaque::wrap(API, image)));
    if is_filled(&"annotations") {
        blocks.push(opaque::wrap(API, &json!({"annotations": message["annotations"]})));
    }
    blocks
}

/// The tool calls of a message or a delta, with the older `function_call`.
pub(super) fn calls_of(message: &Value) -> impl Iterator<Item = &Value> {
    message["tool_calls"].items().iter().chain(message.get("function_call").filter(|call| call.is_object()))
}

pub(super) fn read_call(call: &Value) -> ToolCall {
    let function = [&call["function"], &call["custom"]].into_iter().find(|it| it.is_object()).unwrap_or(call);
    ToolCall {
        id: call["id"].text().into(),
        name: function["name"].text().into(),
        arguments: first_of(function, &["arguments", "input"]).text_or_json(),
    }
}

/// Gemini puts the signature of its reasoning on the tool call. It becomes an opaque block just before the call.
pub(super) fn read_extra_content(call: &Value) -> Option<Block> {
    call["extra_content"].is_object().then(|| opaque::wrap(API, &json!({"extra_content": call["extra_content"]})))
}
