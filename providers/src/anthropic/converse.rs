//! Translates Amazon Bedrock's Converse API, which is the Messages API under other names, so that one reader serves
//! both.

use serde_json::{Value, json};

use crate::json::{Lenient, Object};

/// A request of the Messages API is left as it is.
pub(super) fn translate_request(body: &mut Object) {
    if let Some(system) = body.get_mut("system") {
        translate_blocks(system);
    }
    for message in body.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten() {
        message.get_mut("content").into_iter().for_each(translate_blocks);
    }
    if let Some(Value::Object(options)) = body.shift_remove("inferenceConfig") {
        body.extend(
            options.into_iter().map(|(key, it)| (if key == "maxTokens" { "max_tokens".into() } else { key }, it)),
        );
    }
    let config = body.get_mut("toolConfig").and_then(Value::as_object_mut);
    if let Some(tools) = config.and_then(|config| config.shift_remove("tools")) {
        let tools = tools.items().iter().filter_map(|tool| tool.get("toolSpec").or(tool.get("systemTool")));
        let tools = tools.map(|tool| {
            json!({"name": tool["name"], "description": tool["description"], "input_schema": tool["inputSchema"]["json"]})
        });
        body.insert("tools".into(), tools.collect());
    }
}

/// Returns `None` if the body is not a reply of the Converse API.
pub(super) fn translate_reply(body: &Value) -> Option<Value> {
    let mut content = body["output"]["message"].get("content")?.clone();
    translate_blocks(&mut content);
    Some(json!({"content": content, "stop_reason": body["stopReason"], "usage": usage(&body["usage"])}))
}

/// The events of the Messages API that say the same, or `None` if this is no event of the Converse API.
///
/// Converse does not announce a block of text or reasoning, so `has_begun` says whether a block is known.
pub(super) fn translate_event(kind: &str, event: &Value, has_begun: impl Fn(u64) -> bool) -> Option<Vec<Value>> {
    let index = event["contentBlockIndex"].count();
    let start = |block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    Some(match kind {
        "contentBlockStart" => vec![start(block(&event["start"]).unwrap_or(json!({"type": "text"})))],
        "contentBlockDelta" => {
            let delta = &event["delta"];
            let reasoning = &delta["reasoningContent"];
            let (block_type, delta) = if delta["toolUse"].is_object() {
                ("tool_use", json!({"type": "input_json_delta", "partial_json": delta["toolUse"]["input"]}))
            } else if reasoning.is_object() {
                let delta = json!({"type": "thinking_delta", "thinking": reasoning["text"], "signature": reasoning["signature"]});
                ("thinking", delta)
            } else {
                ("text", json!({"type": "text_delta", "text": delta["text"]}))
            };
            let start = (!has_begun(index)).then(|| start(json!({"type": block_type})));
            start.into_iter().chain([json!({"type": "content_block_delta", "index": index, "delta": delta})]).collect()
        }
        "contentBlockStop" => vec![json!({"type": "content_block_stop", "index": index})],
        "messageStop" => vec![json!({"type": "message_delta", "delta": {"stop_reason": event["stopReason"]}})],
        "metadata" if event["usage"]["inputTokens"].is_number() => {
            vec![json!({"type": "message_delta", "usage": usage(&event["usage"])})]
        }
        _ => return None,
    })
}

fn translate_blocks(content: &mut Value) {
    let Value::Array(blocks) = content else { return };
    blocks.retain(|block| block.get("cachePoint").is_none());
    for original in blocks.iter_mut().filter(|block| block.get("type").is_none()) {
        if let Some(translated) = block(original) {
            *original = translated;
        }
    }
}

/// A block is an object with one field, whose name is its type.
fn block(block: &Value) -> Option<Value> {
    let (kind, value) = block.as_object()?.iter().next()?;
    Some(match kind.as_str() {
        "text" | "json" => json!({"type": "text", "text": value.text_or_json()}),
        "guardContent" => json!({"type": "text", "text": value["text"]["text"].as_str()?}),
        "citationsContent" => {
            let text: String = value["content"].items().iter().map(|part| part["text"].text()).collect();
            json!({"type": "text", "text": text})
        }
        "toolUse" => {
            let kind = value["type"].as_str().unwrap_or("tool_use");
            json!({"type": kind, "id": value["toolUseId"], "name": value["name"], "input": value["input"]})
        }
        "toolResult" => {
            let mut content = value["content"].clone();
            translate_blocks(&mut content);
            let is_error = value["status"] == "error";
            json!({"type": "tool_result", "tool_use_id": value["toolUseId"], "content": content, "is_error": is_error})
        }
        "reasoningContent" => json!({"type": "thinking", "thinking": value["reasoningText"]["text"]}),
        "image" | "document" | "video" | "audio" => {
            let media_type = format!("{kind}/{}", value["format"].text());
            let source = &value["source"];
            let source = json!({"media_type": media_type, "data": source["bytes"], "url": source["s3Location"]["uri"]});
            json!({"type": "document", "title": value["name"], "source": source})
        }
        _ => return None,
    })
}

fn usage(usage: &Value) -> Value {
    json!({
        "input_tokens": usage["inputTokens"],
        "output_tokens": usage["outputTokens"],
        "cache_read_input_tokens": usage["cacheReadInputTokens"],
        "cache_creation_input_tokens": usage["cacheWriteInputTokens"],
    })
}
