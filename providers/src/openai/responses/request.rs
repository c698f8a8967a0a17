//! Writes and reads requests of the Responses API.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::API;
use crate::history::{drop_stray_annotations, drop_trailing_reasoning};
use crate::json::{Lenient, Object, first_of};
use crate::request::{encode_tools, opaque_item, read_content, read_role, read_tool_result, role_name};
use crate::{Block, Message, Request, Role, ToolCall, opaque};

pub(super) fn encode(request: &Request, body: &mut Object) -> Result<(), String> {
    // The provider keeps nothing, so reasoning has to travel with the conversation.
    body.entry("store").or_insert(false.into());
    let encrypted_reasoning = Value::from("reasoning.encrypted_content");
    if let Value::Array(include) = body.entry("include").or_insert(json!([]))
        && !include.contains(&encrypted_reasoning)
    {
        include.push(encrypted_reasoning);
    }
    // Unlike the other APIs, this one would make every parameter required unless `strict` is off.
    encode_tools(
        &request.tools,
        body,
        |tool, schema| json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": schema, "strict": false}),
    )?;
    let mut input = Vec::new();
    for message in &request.messages {
        encode_message(message, &mut input)?;
    }
    body.insert("input".into(), input.into());
    Ok(())
}

/// The API refuses a message with no content, and reasoning without the item that follows it.
pub(super) fn repair_answer(blocks: &mut Vec<Block>, _is_last: bool) {
    drop_stray_annotations(blocks, is_phase_label, |next| matches!(next, Block::Text(_)));
    drop_trailing_reasoning(blocks);
}

fn is_phase_label(item: &Value) -> bool {
    item["type"].is_null() && item["phase"].is_string()
}

fn encode_message(message: &Message, input: &mut Vec<Value>) -> Result<(), String> {
    let text_type = if message.role == Role::Assistant { "output_text" } else { "input_text" };
    let mut items: Vec<Value> = Vec::new();
    let empty_message = || json!({"type": "message", "role": role_name(message.role), "content": []});
    let add_part = |items: &mut Vec<Value>, part: Value| {
        if items.last().is_none_or(|last| last["type"] != "message") {
            items.push(empty_message());
        }
        if let Some(Value::Array(content)) = items.last_mut().and_then(|last| last.get_mut("content")) {
            content.push(part);
        }
    };
    for block in &message.blocks {
        match block {
            Block::Text(text) => add_part(&mut items, json!({"type": text_type, "text": text})),
            Block::ToolCall(ToolCall { id, name, arguments }) => {
                items.push(json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}));
            }
            Block::ToolResult(result) => {
                items.push(json!({"type": "function_call_output", "call_id": result.id, "output": result.content}));
            }
            Block::Opaque(block) => match opaque_item(API, block)? {
                Some(part) if part["type"].text().starts_with("input_") => add_part(&mut items, part),
                Some(fields) if is_phase_label(&fields) => {
                    let mut item = empty_message();
                    item["phase"] = fields["phase"].clone();
                    items.push(item);
                }
                item => items.extend(item),
            },
        }
    }
    input.extend(items);
    Ok(())
}

/// The input is a flat list of items. Those of one turn are gathered into one message.
pub(super) fn read(body: &Value) -> Vec<Message> {
    let mut messages = Vec::new();
    let instructions = read_content(API, &body["instructions"]);
    if !instructions.is_empty() {
        messages.push(Message { role: Role::System, blocks: instructions });
    }
    if body["input"].is_string() {
        messages.push(Message { role: Role::User, blocks: read_content(API, &body["input"]) });
    }
    let mut open_role = None;
    let mut provider_calls = HashSet::new();
    for item in body["input"].items() {
        let is_output = item["type"].text().ends_with("_output");
        let call_id = item["call_id"].text();
        if !is_output && !call_id.is_empty() && read_call(item).is_none() {
            provider_calls.insert(call_id);
        }
        let is_result = is_output && item["execution"] != "server" && !provider_calls.contains(call_id);
        let (role, blocks) = if is_result {
            (Role::User, read_result(item))
        } else {
            (item.get("role").map_or(Role::Assistant, read_role), read_item(item))
        };
        let gathers = is_result || role == Role::Assistant;
        match messages.last_mut() {
            Some(last) if gathers && open_role == Some(role) => last.blocks.extend(blocks),
            _ => messages.push(Message { role, blocks }),
        }
        open_role = gathers.then_some(role);
    }
    messages
}

fn read_result(item: &Value) -> Vec<Block> {
    let output = first_of(item, &["output", "tools"]);
    let is_content = matches!(item["type"].text(), "function_call_output" | "custom_tool_call_output");
    let is_screenshot = output["type"] == "computer_screenshot";
    let output = if is_content || is_screenshot { output } else { &output.text_or_json().into() };
    read_tool_result(API, first_of(item, &["call_id", "id"]), output, item["status"] == "failed")
}

pub(super) fn read_item(item: &Value) -> Vec<Block> {
    if let Some(call) = read_call(item) {
        return vec![Block::ToolCall(call)];
    }
    if item["type"] != "message" && !(item["type"].is_null() && item["role"].is_string()) {
        return vec![opaque::wrap(API, item)];
    }
    let mut blocks = read_content(API, &item["content"]);
    // Some models label a message as commentary or answer, and need the label back. It becomes an opaque block just
    // before the text.
    if item["phase"].is_string() && !blocks.is_empty() {
        blocks.insert(0, opaque::wrap(API, &json!({"phase": item["phase"]})));
    }
    blocks
}

/// Reads an item if it is a call that the client runs. A tool that is built into the API is named by its type.
pub(super) fn read_call(item: &Value) -> Option<ToolCall> {
    let kind = item["type"].text().strip_suffix("_call")?;
    let runs_at_client = match kind {
        "function" | "custom_tool" | "local_shell" | "apply_patch" | "computer" => true,
        "shell" => !item["environment"]["type"].text().starts_with("container"),
        _ => item["execution"] == "client",
    };
    runs_at_client.then(|| ToolCall {
        id: first_of(item, &["call_id", "id"]).text().into(),
        name: item["name"].as_str().unwrap_or(kind).into(),
        arguments: first_of(item, &["arguments", "input", "action", "actions", "operation"]).text_or_json(),
    })
}
