//! Writes the answer that a user supplies at a fork as the model's API would have sent it.

use serde_json::{Value, json};
use url::Url;
use verbatim_format::Api;
use verbatim_format::http::Head;
use verbatim_providers::{error_body, parse_json};

use crate::fork::Supplied;

/// Bedrock's Converse API and its binary streams are read, but never written.
pub(super) fn can_write(url: &Url) -> bool {
    !matches!(url.path().rsplit('/').next(), Some("converse" | "converse-stream" | "invoke-with-response-stream"))
}

/// The response to a request with this URL and body. It is a stream if the request asks for one.
pub(super) fn write(api: Api, supplied: &Supplied, url: &Url, request: &[u8]) -> (Head, Vec<u8>) {
    let head =
        |status, content_type: &str| Head { status, headers: vec![("content-type".into(), content_type.into())] };
    let text = match supplied {
        Supplied::Result(text) => text,
        Supplied::Error(message) => return (head(400, "application/json"), error_body(Some(api), message)),
    };
    let request = parse_json(request).unwrap_or_default();
    let (whole, events) = match api {
        Api::Anthropic => messages(text, &request["model"]),
        Api::OpenAiResponses => responses(text, &request["model"]),
        Api::OpenAiChat => chat(text, &request["model"]),
        Api::Gemini => gemini(text, &request, url),
    };
    if request["stream"] != true && !url.query_pairs().any(|(name, value)| name == "alt" && value == "sse") {
        return (head(200, "application/json"), whole.to_string().into());
    }
    let line = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    let end = (api == Api::OpenAiChat).then(|| "data: [DONE]\n\n".to_owned());
    (head(200, "text/event-stream"), events.iter().map(line).chain(end).collect::<String>().into())
}

fn messages(text: &str, model: &Value) -> (Value, Vec<Value>) {
    let usage = json!({"input_tokens": 0, "output_tokens": 0});
    let message = |content: Value, stop: Value| {
        json!({
            "id": "msg_supplied", "type": "message", "role": "assistant", "model": model,
            "content": content, "stop_reason": stop, "stop_sequence": null, "usage": usage,
        })
    };
    let events = vec![
        json!({"type": "message_start", "message": message(json!([]), Value::Null)}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn", "stop_sequence": null}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    (message(json!([{"type": "text", "text": text}]), "end_turn".into()), events)
}

fn responses(text: &str, model: &Value) -> (Value, Vec<Value>) {
    let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
    let item = |status: &str, content: Value| json!({"id": "msg_supplied", "type": "message", "role": "assistant", "status": status, "content": content});
    let response = |status: &str, output: Value| {
        json!({
            "id": "resp_supplied", "object": "response", "created_at": 0, "model": model, "status": status,
            "output": output, "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0},
        })
    };
    let in_part = |name: &str, key: &str, value: Value| json!({"type": name, "item_id": "msg_supplied", "output_index": 0, "content_index": 0, key: value});
    let done = item("completed", json!([part(text)]));
    let whole = response("completed", json!([done]));
    let events = vec![
        json!({"type": "response.created", "response": response("in_progress", json!([]))}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item("in_progress", json!([]))}),
        in_part("response.content_part.added", "part", part("")),
        in_part("response.output_text.delta", "delta", text.into()),
        in_part("response.output_text.done", "text", text.into()),
        in_part("response.content_part.done", "part", part(text)),
        json!({"type": "response.output_item.done", "output_index": 0, "item": done}),
        json!({"type": "response.completed", "response": whole}),
    ];
    (whole, events)
}

fn chat(text: &str, model: &Value) -> (Value, Vec<Value>) {
    let object = |name: &str, key: &str, message: &Value, stop: Value| {
        let choice = json!({"index": 0, key: message, "finish_reason": stop});
        json!({"id": "chatcmpl-supplied", "object": name, "created": 0, "model": model, "choices": [choice]})
    };
    let message = json!({"role": "assistant", "content": text});
    let events = vec![
        object("chat.completion.chunk", "delta", &message, Value::Null),
        object("chat.completion.chunk", "delta", &json!({}), "stop".into()),
    ];
    (object("chat.completion", "message", &message, "stop".into()), events)
}

fn gemini(text: &str, request: &Value, url: &Url) -> (Value, Vec<Value>) {
    let content = json!({"role": "model", "parts": [{"text": text}]});
    let reply = json!({"candidates": [{"content": content, "finishReason": "STOP", "index": 0}]});
    // Code Assist wraps its replies as it does its requests.
    let reply = if request["request"].is_object() { json!({"response": reply}) } else { reply };
    let whole = if url.path().ends_with("streamGenerateContent") { json!([reply]) } else { reply.clone() };
    (whole, vec![reply])
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;
    use verbatim_format::http::header;
    use verbatim_providers::{Ending, StopReason, read_reply, row};

    use super::*;

    #[test]
    fn a_supplied_answer_reads_as_a_whole_reply_in_every_api() {
        for (api, stream) in Api::VARIANTS.iter().flat_map(|api| [(*api, true), (*api, false)]) {
            let request = json!({"model": "m", "stream": stream}).to_string();
            let url = format!("http://h{}", row(api).endpoint.replace("?alt=sse", "")).parse().unwrap();
            let (head, body) = write(api, &Supplied::Result("No \"such\"\nfile".into()), &url, request.as_bytes());
            let view = read_reply(api, head.status, &header(&head.headers, "content-type"), &body);
            assert_eq!(view.ending, Ending::Complete, "{api}");
            assert_eq!((&*view.reply.text(), view.reply.stop), ("No \"such\"\nfile", StopReason::End), "{api}");
        }
    }
}
