mod bytes;
mod clouds;
mod gemini;
mod opaque;
mod replies;
mod requests;
mod streams;
mod table;

use serde_json::{Value, json};

use super::*;

/// The APIs whose streams have a last event.
const APIS: [Api; 3] = [Api::OpenAiChat, Api::OpenAiResponses, Api::Anthropic];
const STREAM: &str = "text/event-stream; charset=utf-8";
const DONE: &str = "data: [DONE]\n\n";

fn sse(events: &[Value]) -> String {
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.iter().map(frame).collect()
}

fn streamed(api: Api, stream: &str) -> ReplyView {
    read_reply(api, 200, STREAM, stream.as_bytes())
}

fn whole(api: Api, body: Value) -> ReplyView {
    read_reply(api, 200, "application/json", body.to_string().as_bytes())
}

fn call(id: &str, name: &str, arguments: &str) -> Block {
    Block::ToolCall(ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() })
}

fn text(text: &str) -> Block {
    Block::Text(text.into())
}

fn chunk(delta: Value) -> Value {
    json!({"model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

fn last_chunk(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

fn anthropic_block(index: u64, start: Value, deltas: &[Value]) -> String {
    let mut events = vec![json!({"type": "content_block_start", "index": index, "content_block": start})];
    events.extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
    events.push(json!({"type": "content_block_stop", "index": index}));
    sse(&events)
}

fn anthropic_call(index: u64, id: &str, fragments: &[&str]) -> String {
    let deltas: Vec<_> = fragments.iter().map(|it| json!({"type": "input_json_delta", "partial_json": it})).collect();
    anthropic_block(index, json!({"type": "tool_use", "id": id, "name": "read", "input": {}}), &deltas)
}

fn anthropic_stream(blocks: &[String], stop_reason: &str) -> String {
    let usage =
        json!({"input_tokens": 3, "cache_creation_input_tokens": 3, "cache_read_input_tokens": 4, "output_tokens": 1});
    let start = json!({"type": "message_start", "message": {"model": "m", "content": [], "usage": usage}});
    let usage = json!({"input_tokens": null, "output_tokens": 7, "output_tokens_details": {"thinking_tokens": 2}});
    let end = json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage});
    sse(&[start]) + &blocks.concat() + &sse(&[end, json!({"type": "message_stop"})])
}

const SIGNATURE: &str = "c2ln+/==";
const ARGUMENTS: &str = r#"{"path": "€"}"#;

/// The same answer in each API: signed reasoning "Hmm €", the text "It is 5 €", and a call of `read`.
fn sample(api: Api) -> String {
    let (front, back) = ARGUMENTS.split_at(8);
    match api {
        Api::OpenAiChat => {
            let thought = |text| json!({"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text}]});
            let usage = json!({"prompt_tokens": 10, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 4},
                "completion_tokens_details": {"reasoning_tokens": 2}});
            sse(&[
                chunk(thought("Hmm ")),
                chunk(thought("€")),
                chunk(json!({"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": SIGNATURE}]})),
                chunk(json!({"content": "It is "})),
                chunk(json!({"content": "5 €"})),
                chunk(json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "read", "arguments": ""}}]})),
                chunk(json!({"tool_calls": [{"index": 0, "function": {"arguments": front}}]})),
                chunk(json!({"tool_calls": [{"index": 0, "function": {"arguments": back}}]})),
                last_chunk("tool_calls"),
                json!({"choices": [], "usage": usage}),
            ]) + DONE
        }
        Api::OpenAiResponses => {
            let output = json!([
                {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hmm €"}], "encrypted_content": SIGNATURE},
                {"type": "message", "id": "ms", "role": "assistant", "content": [{"type": "output_text", "text": "It is 5 €"}]},
                {"type": "function_call", "id": "fc", "call_id": "a", "name": "read", "arguments": ARGUMENTS},
            ]);
            let parts = [
                ("summary", json!([]), "reasoning_summary_text", ["Hmm ", "€"]),
                ("content", json!([]), "output_text", ["It is ", "5 €"]),
                ("arguments", json!(""), "function_call_arguments", [front, back]),
            ];
            let mut events = vec![json!({"type": "response.created", "response": {"model": "m", "error": null}})];
            for (index, (field, empty, kind, fragments)) in parts.into_iter().enumerate() {
                let mut item = output[index].clone();
                item[field] = empty;
                events.push(json!({"type": "response.output_item.added", "output_index": index, "item": item}));
                let kind = format!("response.{kind}.delta");
                events.extend(fragments.map(|delta| json!({"type": kind, "output_index": index, "delta": delta})));
                events.push(json!({"type": "response.output_item.done", "output_index": index, "item": output[index]}));
            }
            let usage = json!({"input_tokens": 10, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 4},
                "output_tokens_details": {"reasoning_tokens": 2}});
            events.push(json!({"type": "response.completed", "response": {"output": output, "usage": usage}}));
            sse(&events)
        }
        Api::Gemini => sse(&gemini::sample_chunks()),
        Api::Anthropic => {
            let thinking = [
                json!({"type": "thinking_delta", "thinking": "Hmm "}),
                json!({"type": "thinking_delta", "thinking": "€"}),
                json!({"type": "signature_delta", "signature": SIGNATURE}),
            ];
            let texts = ["It is ", "5 €"].map(|text| json!({"type": "text_delta", "text": text}));
            let blocks = [
                anthropic_block(0, json!({"type": "thinking", "thinking": "", "signature": ""}), &thinking),
                anthropic_block(1, json!({"type": "text", "text": ""}), &texts),
                anthropic_call(2, "a", &["", front, back]),
            ];
            anthropic_stream(&blocks, "tool_use")
        }
    }
}
