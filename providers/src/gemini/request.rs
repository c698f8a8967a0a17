//! Writes and reads requests of the Gemini API.

use std::collections::HashMap;
use std::mem::take;

use serde_json::{Value, json};

use super::fields::{camel_case, field, listed};
use super::opaque::TOOL_METADATA_KEYS;
use super::parts::{MADE_UP_ID_PREFIX, PartReader};
use super::{API, WRAPPER_KEY};
use crate::history::{drop_stray_annotations, holds};
use crate::json::{Lenient, Object};
use crate::request::{arguments_object, encode_tools, opaque_item};
use crate::{Block, Message, Request, Role, ToolCall, ToolResult, opaque};

/// The options that are fields of the request itself. Any other belongs in `generationConfig`.
const REQUEST_OPTIONS: [&str; 8] = [
    "cachedContent",
    "labels",
    "modelArmorConfig",
    "safetySettings",
    "serviceTier",
    "store",
    "systemInstruction",
    "toolConfig",
];

/// Google documents this signature for a call that has none, such as one that another model made.
const STAND_IN_SIGNATURE: &str = "skip_thought_signature_validator";

/// The API refuses an answer whose first call has no signature.
pub(super) fn repair_answer(blocks: &mut Vec<Block>, _is_last: bool) {
    drop_stray_annotations(blocks, is_bare_signature, |next| matches!(next, Block::Text(_) | Block::ToolCall(_)));
    if let Some(first) = blocks.iter().position(|block| matches!(block, Block::ToolCall(_)))
        && !blocks[..first].last().is_some_and(|before| holds(before, is_bare_signature))
    {
        blocks.insert(first, opaque::wrap(API, &json!({"thoughtSignature": STAND_IN_SIGNATURE})));
    }
}

fn is_bare_signature(item: &Value) -> bool {
    item.as_object().is_some_and(|fields| fields.keys().eq(["thoughtSignature"]))
}

pub(super) fn encode(request: &Request, body: &mut Object) -> Result<(), String> {
    let mut generation = Object::new();
    for (key, value) in take(body) {
        match (camel_case(&key), value) {
            // The URL says both.
            (key, _) if key == "model" || key == "stream" => {}
            (key, Value::Object(more)) if key == "generationConfig" => generation.extend(more),
            (key, value) if REQUEST_OPTIONS.contains(&key.as_str()) => drop(body.insert(key, value)),
            (key, value) => drop(generation.insert(key, value)),
        }
    }
    if !generation.is_empty() {
        body.insert("generationConfig".into(), generation.into());
    }
    // The field `parameters` takes only a subset of OpenAPI's schemas.
    encode_tools(
        &request.tools,
        body,
        |tool, schema| json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": schema}),
    )?;
    if let Some(tools) = body.get_mut("tools") {
        *tools = json!([{"functionDeclarations": tools.take()}]);
    }
    let mut system = Vec::new();
    let mut contents = Vec::new();
    let mut calls = HashMap::new();
    for message in &request.messages {
        let parts = encode_parts(&message.blocks, &mut calls)?;
        match message.role {
            Role::System => system.extend(parts),
            _ if parts.is_empty() => {}
            Role::User => contents.push(json!({"role": "user", "parts": parts})),
            Role::Assistant => contents.push(json!({"role": "model", "parts": parts})),
        }
    }
    if !system.is_empty() && body.insert("systemInstruction".into(), json!({"parts": system})).is_some() {
        return Err(
            "the option `systemInstruction` would replace the system message; remove it from the options".into()
        );
    }
    body.insert("contents".into(), contents.into());
    Ok(())
}

/// `calls` has the name of each earlier call by its id, since a result must repeat that name.
fn encode_parts<'a>(blocks: &'a [Block], calls: &mut HashMap<&'a str, &'a str>) -> Result<Vec<Value>, String> {
    let with_id = |id: &str, mut fields: Value| {
        if !id.is_empty() && !id.starts_with(MADE_UP_ID_PREFIX) {
            fields["id"] = id.into();
        }
        fields
    };
    let mut parts = Vec::new();
    let mut signature = None;
    for block in blocks {
        let mut part = match block {
            Block::Text(text) if text.is_empty() => continue,
            Block::Text(text) => json!({"text": text}),
            Block::ToolCall(ToolCall { id, name, arguments }) => {
                calls.insert(id, name);
                json!({"functionCall": with_id(id, json!({"name": name, "args": arguments_object(arguments)}))})
            }
            Block::ToolResult(ToolResult { id, content, is_error }) => {
                let name = calls.get(id.as_str()).ok_or_else(|| format!("the tool result {id:?} answers no call"))?;
                let response = if *is_error { json!({"error": content}) } else { json!({"output": content}) };
                json!({"functionResponse": with_id(id, json!({"name": name, "response": response}))})
            }
            Block::Opaque(block) => {
                let Some(mut item) = opaque_item(API, block)? else { continue };
                if is_bare_signature(&item) {
                    signature = Some(item["thoughtSignature"].take());
                    continue;
                }
                let Value::Object(item) = item else { continue };
                if item.keys().any(|key| key == "promptFeedback" || TOOL_METADATA_KEYS.contains(&key.as_str())) {
                    continue;
                }
                item.into()
            }
        };
        if let Some(signature) = signature.take() {
            part["thoughtSignature"] = signature;
        }
        parts.push(part);
    }
    Ok(parts)
}

/// Takes off Code Assist's wrapping, and lifts the options and the declarations of tools out of their groups.
pub(super) fn normalise(body: &mut Object) {
    if let Some(Value::Object(wrapped)) = body.shift_remove(WRAPPER_KEY) {
        body.extend(wrapped);
    }
    for (key, value) in take(body) {
        match (camel_case(&key), value) {
            (key, Value::Object(options)) if key == "generationConfig" => {
                for (key, value) in options {
                    body.entry(camel_case(&key)).or_insert(value);
                }
            }
            (key, tools) if key == "tools" => {
                drop(body.insert(key, listed(&tools).iter().flat_map(declared).collect()))
            }
            (key, value) => drop(body.insert(key, value)),
        }
    }
}

/// The functions in a group of tools. A tool that is built into the provider is named by its field.
fn declared(group: &Value) -> Vec<Value> {
    let function = |function: &Value| {
        let schemas = [field(function, "parametersJsonSchema"), &function["parameters"]];
        let schema = schemas.into_iter().find(|schema| !schema.is_null());
        json!({"name": function["name"], "description": function["description"], "parameters": schema})
    };
    let tools = group.as_object().into_iter().flatten().flat_map(|(key, value)| match camel_case(key).as_str() {
        "functionDeclarations" => listed(value).iter().map(function).collect(),
        name => vec![json!({"name": name})],
    });
    tools.collect()
}

pub(super) fn read(body: &Value) -> Result<Vec<Message>, String> {
    let mut messages: Vec<Message> = Vec::new();
    let mut reader = PartReader::default();
    let system = read_content(&mut reader, &body["systemInstruction"]);
    if !system.is_empty() {
        messages.push(Message { role: Role::System, blocks: system });
    }
    for content in listed(body.get("contents").ok_or("the request has no list of messages")?) {
        if !matches!(content["role"].text(), "model" | "assistant") {
            messages.push(Message { role: Role::User, blocks: read_content(&mut reader, content) });
            continue;
        }
        // The SDKs keep each chunk of a streamed answer as a message of its own.
        match messages.last_mut().filter(|last| last.role == Role::Assistant) {
            Some(last) => last.blocks.extend(read_content(&mut reader, content)),
            None => {
                reader = PartReader::default();
                messages.push(Message { role: Role::Assistant, blocks: read_content(&mut reader, content) });
            }
        }
    }
    Ok(messages)
}

fn read_content(reader: &mut PartReader, content: &Value) -> Vec<Block> {
    let parts = if content.is_string() { content } else { &content["parts"] };
    listed(parts).iter().flat_map(|part| reader.read(part)).collect()
}
