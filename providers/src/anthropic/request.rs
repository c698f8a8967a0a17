//! Writes and reads requests of the Messages API.

use serde_json::{Value, json};

use super::API;
use crate::history::drop_trailing_reasoning;
use crate::json::{Lenient, Object};
use crate::request::{
    arguments_object, encode_tools, opaque_item, read_content, read_part, read_role, read_tool_result, role_name,
};
use crate::{Block, Message, Request, Role, ToolCall};

/// The API requires a limit. Thinking counts towards it, so its budget is added.
const DEFAULT_MAX_TOKENS: u64 = 8192;

pub(super) fn encode(request: &Request, body: &mut Object) -> Result<(), String> {
    let thinking_budget = body.get("thinking").map_or(0, |thinking| thinking["budget_tokens"].count());
    body.entry("max_tokens").or_insert(DEFAULT_MAX_TOKENS.saturating_add(thinking_budget).into());
    encode_tools(
        &request.tools,
        body,
        |tool, schema| json!({"name": tool.name, "description": tool.description, "input_schema": schema}),
    )?;
    let mut system = Vec::new();
    let mut messages = Vec::new();
    for message in &request.messages {
        let mut content = Vec::new();
        for block in &message.blocks {
            content.extend(encode_block(block)?);
        }
        if message.role == Role::User {
            // The API wants tool results before anything else.
            content.sort_by_key(|block| block["type"] != "tool_result");
        }
        if message.role == Role::System {
            system.extend(content);
        } else if !content.is_empty() {
            messages.push(json!({"role": role_name(message.role), "content": content}));
        }
    }
    if !system.is_empty() && body.insert("system".into(), system.into()).is_some() {
        return Err("the option `system` would replace the system message; remove it from the options".into());
    }
    body.insert("messages".into(), messages.into());
    Ok(())
}

/// The API refuses a message that ends in reasoning, and white space where the model is to go on.
pub(super) fn repair_answer(blocks: &mut Vec<Block>, is_last: bool) {
    drop_trailing_reasoning(blocks);
    if is_last && let Some(Block::Text(text)) = blocks.last_mut() {
        text.truncate(text.trim_end().len());
    }
}

fn encode_block(block: &Block) -> Result<Option<Value>, String> {
    Ok(match block {
        // The API refuses a text block that is blank.
        Block::Text(text) if text.trim().is_empty() => None,
        Block::Text(text) => Some(json!({"type": "text", "text": text})),
        Block::ToolCall(ToolCall { id, name, arguments }) => {
            Some(json!({"type": "tool_use", "id": id, "name": name, "input": arguments_object(arguments)}))
        }
        Block::ToolResult(result) => Some(
            json!({"type": "tool_result", "tool_use_id": result.id, "content": result.content, "is_error": result.is_error}),
        ),
        // The API does not take back a block that it marked as cut short.
        Block::Opaque(block) => opaque_item(API, block)?.filter(|item| !item["type"].text().starts_with("incomplete_")),
    })
}

pub(super) fn read(body: &Value) -> Result<Vec<Message>, String> {
    let mut messages = Vec::new();
    let system = read_content(API, &body["system"]);
    if !system.is_empty() {
        messages.push(Message { role: Role::System, blocks: system });
    }
    for message in body["messages"].as_array().ok_or("the request has no list of messages")? {
        let blocks = match &message["content"] {
            Value::Array(blocks) => blocks.iter().flat_map(read_block).collect(),
            text => read_content(API, text),
        };
        messages.push(Message { role: read_role(&message["role"]), blocks });
    }
    Ok(messages)
}

fn read_block(block: &Value) -> Vec<Block> {
    match block["type"].text() {
        "tool_use" => vec![Block::ToolCall(read_call(block))],
        "tool_result" => {
            let is_error = block["is_error"] == true || block["status"] == "failed";
            read_tool_result(API, &block["tool_use_id"], &block["content"], is_error)
        }
        _ => read_part(API, block).into_iter().collect(),
    }
}

pub(super) fn read_call(block: &Value) -> ToolCall {
    ToolCall {
        id: block["id"].text().into(),
        name: block["name"].text().into(),
        arguments: block["input"].text_or_json(),
    }
}
