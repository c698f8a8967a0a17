//! A provider of any of the four APIs. It refuses what breaks their rules, and otherwise streams what it is told to.

use serde_json::{Value, json};
use verbatim_providers::Api;

use super::rules;
use crate::support::wire::Upstream;

#[derive(Clone, Debug)]
pub enum Item {
    Text(&'static str),
    Reasoning,
    Call {
        id: String,
        name: String,
        arguments: &'static str,
    },
    /// Anthropic's web search begins. The other APIs leave it out.
    Search,
    SearchResult,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    End,
    Length,
    Refusal,
    /// Only Anthropic has this. The other APIs end as usual.
    Paused,
    /// Only Gemini has this. The other APIs end as usual.
    MalformedCall,
    Overloaded,
    /// An error that trying again would not cure.
    Invalid,
}

pub type Scripted = (Vec<Item>, Stop);

pub fn call(id: &str, name: &str, arguments: &'static str) -> Item {
    Item::Call { id: id.into(), name: name.into(), arguments }
}

/// `script` gets the number of each request, and its body.
pub fn start(api: Api, script: impl Fn(usize, &Value) -> Scripted + Send + Sync + 'static) -> Upstream {
    Upstream::start(move |number, request, mut out| {
        let body = serde_json::from_slice(&request.body).unwrap();
        if let Err(broken) = rules::check(api, &body) {
            return out.json(400, "", json!({"error": {"message": broken}}).to_string());
        }
        let (items, stop) = script(number, &body);
        out.head(200, "content-type: text/event-stream\r\nretry-after-ms: 1\r\n");
        out.chunk(stream(api, &items, stop));
        out.end();
    })
}

pub fn stream(api: Api, items: &[Item], stop: Stop) -> String {
    let events = match api {
        Api::OpenAiChat => chat(items, stop),
        Api::OpenAiResponses => responses(items, stop),
        Api::Anthropic => anthropic(items, stop),
        Api::Gemini => gemini(items, stop),
    };
    let frame = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.iter().map(frame).collect()
}

fn chat(items: &[Item], stop: Stop) -> Vec<Value> {
    let delta = |(index, item): (usize, &Item)| match item {
        Item::Text(text) => json!({"content": text}),
        Item::Reasoning => json!({"reasoning_content": "Hmm"}),
        Item::Call { id, name, arguments } => {
            json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})
        }
        Item::Search | Item::SearchResult => json!({}),
    };
    let finish = |reason| json!({"choices": [{"delta": {}, "finish_reason": reason}]});
    let last = match stop {
        Stop::Length => finish("length"),
        Stop::Refusal => finish("content_filter"),
        Stop::Overloaded => json!({"error": {"message": "busy", "type": "server_error"}}),
        Stop::Invalid => json!({"error": {"message": "invalid", "type": "invalid_request_error"}}),
        _ => finish("stop"),
    };
    items.iter().enumerate().map(|item| json!({"choices": [{"delta": delta(item)}]})).chain([last]).collect()
}

fn responses(items: &[Item], stop: Stop) -> Vec<Value> {
    let output = |item: &Item| match item {
        Item::Text(text) => Some(json!({"type": "message", "role": "assistant", "phase": "commentary",
            "content": [{"type": "output_text", "text": text}]})),
        Item::Reasoning => Some(json!({"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "c2ln"})),
        Item::Call { id, name, arguments } => {
            Some(json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments}))
        }
        Item::Search | Item::SearchResult => None,
    };
    let incomplete =
        |reason| json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}});
    let failed = |code| json!({"type": "response.failed", "response": {"error": {"code": code, "message": code}}});
    let last = match stop {
        Stop::Length => incomplete("max_output_tokens"),
        Stop::Refusal => incomplete("content_filter"),
        Stop::Overloaded => failed("server_is_overloaded"),
        Stop::Invalid => failed("invalid_prompt"),
        _ => json!({"type": "response.completed", "response": {}}),
    };
    let done = |(index, item)| json!({"type": "response.output_item.done", "output_index": index, "item": item});
    items.iter().filter_map(output).enumerate().map(done).chain([last]).collect()
}

fn anthropic(items: &[Item], stop: Stop) -> Vec<Value> {
    let mut events = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let is_cut = stop == Stop::Length && index + 1 == items.len();
        let block = match item {
            Item::Text(text) => json!({"type": "text", "text": text}),
            Item::Reasoning => {
                json!({"type": "thinking", "thinking": "Hmm", "signature": if is_cut { "" } else { "c2ln" }})
            }
            Item::Call { id, name, .. } => json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            Item::Search => json!({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}),
            Item::SearchResult => json!({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}),
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        if let Item::Call { arguments, .. } = item {
            let delta = json!({"type": "input_json_delta", "partial_json": arguments});
            events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let finish = |reason| {
        vec![json!({"type": "message_delta", "delta": {"stop_reason": reason}}), json!({"type": "message_stop"})]
    };
    let failed = |kind| vec![json!({"type": "error", "error": {"type": kind, "message": kind}})];
    events.extend(match stop {
        Stop::Length => finish("max_tokens"),
        Stop::Refusal => finish("refusal"),
        Stop::Paused => finish("pause_turn"),
        Stop::Overloaded => failed("overloaded_error"),
        Stop::Invalid => failed("invalid_request_error"),
        Stop::End | Stop::MalformedCall => finish("end_turn"),
    });
    events
}

fn gemini(items: &[Item], stop: Stop) -> Vec<Value> {
    let part = |item: &Item| match item {
        Item::Text(text) => Some(json!({"text": text})),
        Item::Reasoning => Some(json!({"text": "Hmm", "thought": true, "thoughtSignature": "c2ln"})),
        Item::Call { id, name, arguments } => {
            let args = serde_json::from_str::<Value>(arguments).unwrap_or_else(|_| json!(arguments));
            Some(json!({"functionCall": {"id": id, "name": name, "args": args}}))
        }
        Item::Search | Item::SearchResult => None,
    };
    let finish = |reason| json!({"candidates": [{"finishReason": reason}]});
    let last = match stop {
        Stop::Length => finish("MAX_TOKENS"),
        Stop::Refusal => finish("SAFETY"),
        Stop::MalformedCall => finish("MALFORMED_FUNCTION_CALL"),
        Stop::Overloaded => json!({"error": {"code": 503, "message": "busy", "status": "UNAVAILABLE"}}),
        Stop::Invalid => json!({"error": {"code": 400, "message": "invalid", "status": "INVALID_ARGUMENT"}}),
        Stop::End | Stop::Paused => finish("STOP"),
    };
    let chunk = |part| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]});
    items.iter().filter_map(part).map(chunk).chain([last]).collect()
}
