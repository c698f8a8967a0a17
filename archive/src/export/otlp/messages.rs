//! Writes conversations as the JSON schemas of OpenTelemetry's conventions describe them.

use serde_json::{Value, json};
use verbatim_format::text::shorten;
use verbatim_providers::{Block, Message, Opaque, OpaqueKind, Role, parse_json};

/// The most characters of one text. Back ends drop or refuse spans that are much larger.
pub const MAX_CHARACTERS: usize = 64 << 10;

fn part(block: &Block) -> Option<Value> {
    let cut = |text| shorten(text, MAX_CHARACTERS);
    Some(match block {
        Block::Text(text) => json!({"type": "text", "content": cut(text)}),
        Block::ToolCall(call) => {
            let arguments = cut(&call.arguments);
            let arguments = parse_json(arguments.as_bytes()).unwrap_or_else(|_| arguments.into());
            json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments})
        }
        Block::ToolResult(result) => {
            json!({"type": "tool_call_response", "id": result.id, "response": cut(&result.content)})
        }
        Block::Opaque(block) => {
            let opaque = Opaque::parse(block)
                .filter(|opaque| opaque.kind == OpaqueKind::Reasoning && !opaque.text.is_empty())?;
            json!({"type": "reasoning", "content": shorten(&opaque.text, MAX_CHARACTERS)})
        }
    })
}

pub fn input(messages: &[Message]) -> String {
    let message = |message: &Message| {
        let is_results =
            message.role == Role::User && message.blocks.iter().all(|block| matches!(block, Block::ToolResult(_)));
        let role = if is_results { json!("tool") } else { json!(message.role) };
        json!({"role": role, "parts": message.blocks.iter().filter_map(part).collect::<Value>()})
    };
    messages.iter().map(message).collect::<Value>().to_string()
}

pub fn output(blocks: &[Block], finish_reason: &str) -> String {
    json!([{"role": "assistant", "parts": blocks.iter().filter_map(part).collect::<Value>(), "finish_reason": finish_reason}]).to_string()
}
