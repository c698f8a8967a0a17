use strum::VariantArray;

use super::*;
use crate::api_of_path;

fn result(id: &str, content: &str) -> Block {
    Block::ToolResult(ToolResult { id: id.into(), content: content.into(), is_error: false })
}

fn conversation(reply: Vec<Block>) -> Request {
    let tool = Tool { name: "read".into(), description: "Reads.".into(), parameters: r#"{"type":"object"}"#.into() };
    let messages = vec![
        Message { role: Role::System, blocks: vec![text("Be brief.")] },
        Message { role: Role::User, blocks: vec![text("Price?")] },
        Message { role: Role::Assistant, blocks: reply },
        Message { role: Role::User, blocks: vec![result("a", "5")] },
    ];
    Request { options: String::new(), tools: vec![tool], messages }
}

fn encoded(api: Api, request: &Request) -> Value {
    parse_json(&encode_request(api, "m", request).unwrap()).unwrap()
}

fn with_options(options: &str) -> Request {
    Request { options: options.into(), ..conversation(vec![call("a", "read", "{}")]) }
}

#[test]
fn each_api_gets_its_own_wire_form() {
    let request = with_options(r#"{"max_tokens": 9, "top_p": 0.5}"#);
    let schema = json!({"type": "object"});
    let chat = json!({"model": "m", "stream": true, "max_completion_tokens": 9, "top_p": 0.5,
        "stream_options": {"include_usage": true},
        "tools": [{"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": schema}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Price?"},
            {"role": "assistant", "content": null,
                "tool_calls": [{"id": "a", "type": "function", "function": {"name": "read", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "a", "content": "5"}]});
    let responses = json!({"model": "m", "stream": true, "max_output_tokens": 9, "top_p": 0.5,
        "store": false, "include": ["reasoning.encrypted_content"],
        "tools": [{"type": "function", "name": "read", "description": "Reads.", "parameters": schema, "strict": false}],
        "input": [
            {"type": "message", "role": "system", "content": [{"type": "input_text", "text": "Be brief."}]},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Price?"}]},
            {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "5"}]});
    let anthropic = json!({"model": "m", "stream": true, "max_tokens": 9, "top_p": 0.5,
        "tools": [{"name": "read", "description": "Reads.", "input_schema": schema}],
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Price?"}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "read", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "5", "is_error": false}]}]});
    assert_eq!(APIS.map(|api| encoded(api, &request)), [chat, responses, anthropic]);
}

#[test]
fn a_conversation_reads_back_as_it_was_encoded_and_each_request_extends_the_last() {
    let mut random = fastrand::Rng::with_seed(3);
    let words = |random: &mut fastrand::Rng| (0..random.usize(1..9)).map(|_| random.char('!'..)).collect::<String>();
    for api in APIS.repeat(10) {
        let reasoning = streamed(api, &sample(api)).reply.blocks.remove(0);
        let mut request = with_options(r#"{"max_tokens":9}"#);
        let mut earlier = encode_request(api, "m", &request).unwrap();
        for _ in 0..6 {
            let ids: Vec<_> = (0..random.usize(..3)).map(|_| words(&mut random)).collect();
            let mut reply = vec![reasoning.clone(), text(&words(&mut random))];
            reply.drain(..random.usize(..2));
            reply.extend(ids.iter().map(|id| call(id, "read", &json!({"path": words(&mut random)}).to_string())));
            let mut answer: Vec<_> = ids.iter().map(|id| result(id, &words(&mut random))).collect();
            if answer.is_empty() {
                answer = vec![text("one"), text(&words(&mut random))];
            }
            request.messages.push(Message { role: Role::Assistant, blocks: reply });
            request.messages.push(Message { role: Role::User, blocks: answer });
            let body = encode_request(api, "m", &request).unwrap();
            assert!(body.starts_with(earlier.strip_suffix(b"]}").unwrap()));
            let view = read_request(api, &body).unwrap();
            assert_eq!((view.model.as_deref(), &view.request.tools), (Some("m"), &request.tools));
            assert_eq!(view.request.messages, request.messages);
            assert_eq!(encode_request(api, "m", &view.request).unwrap(), body);
            earlier = body;
        }
    }
}

#[test]
fn signed_reasoning_goes_back_unchanged_and_only_to_its_own_api() {
    for &origin in Api::VARIANTS {
        let request = conversation(streamed(origin, &sample(origin)).reply.blocks);
        for &api in Api::VARIANTS {
            assert_eq!(encoded(api, &request).to_string().contains(SIGNATURE), api == origin);
        }
        let body = encoded(origin, &request);
        let (sent, expected) = match origin {
            Api::OpenAiChat => (
                &body["messages"][2]["reasoning_details"],
                json!([{"type": "reasoning.text", "index": 0, "text": "Hmm €", "signature": SIGNATURE}]),
            ),
            Api::OpenAiResponses => (
                &body["input"][2],
                json!({"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hmm €"}],
                    "encrypted_content": SIGNATURE}),
            ),
            Api::Anthropic => (
                &body["messages"][1]["content"][0],
                json!({"type": "thinking", "thinking": "Hmm €", "signature": SIGNATURE}),
            ),
            Api::Gemini => (&body["contents"][1]["parts"][2]["thoughtSignature"], json!(SIGNATURE)),
        };
        assert_eq!(sent.to_string(), expected.to_string());
    }
}

#[test]
fn a_signature_on_a_call_and_the_phase_of_a_message_go_back_where_they_were() {
    let signed = json!({"id": "a", "type": "function", "function": {"name": "read", "arguments": "{}"},
        "extra_content": {"google": {"thought_signature": SIGNATURE}}});
    let reply = streamed(Api::OpenAiChat, &sse(&[chunk(json!({"tool_calls": [signed]})), last_chunk("stop")])).reply;
    assert_eq!(encoded(Api::OpenAiChat, &conversation(reply.blocks))["messages"][2]["tool_calls"][0], signed);

    let message = json!({"type": "message", "role": "assistant", "phase": "commentary",
        "content": [{"type": "output_text", "text": "Looking."}]});
    let reply = whole(Api::OpenAiResponses, json!({"output": [message]})).reply;
    assert_eq!(encoded(Api::OpenAiResponses, &conversation(reply.blocks))["input"][2], message);
}

#[test]
fn options_cannot_replace_the_model_the_conversation_the_tools_or_streaming() {
    for api in APIS {
        for key in ["model", "messages", "input", "tools", "stream"] {
            let error = encode_request(api, "m", &with_options(&json!({key: false}).to_string())).unwrap_err();
            assert!(error.contains(&format!("`{key}`")), "{error}");
        }
        assert!(encode_request(api, "m", &with_options("[]")).unwrap_err().contains("JSON object"));
        let forged = conversation(vec![Block::Opaque("made up".into())]);
        assert!(encode_request(api, "m", &forged).unwrap_err().contains("opaque block"));
    }
    assert!(encode_request(Api::Anthropic, "m", &with_options(r#"{"system": "x"}"#)).unwrap_err().contains("`system`"));
}

#[test]
fn defaults_make_room_for_options() {
    assert_eq!(encoded(Api::Anthropic, &with_options(""))["max_tokens"], 8192);
    assert_eq!(
        encoded(Api::Anthropic, &with_options(r#"{"thinking": {"budget_tokens": 10000}}"#))["max_tokens"],
        18192
    );
    let include = &encoded(Api::OpenAiResponses, &with_options(r#"{"include": ["x"]}"#))["include"];
    assert_eq!(include, &json!(["x", "reasoning.encrypted_content"]));
}

#[test]
fn anthropic_is_sent_nothing_that_it_refuses() {
    let mut request = conversation(vec![text(" "), call("a", "read", "{oops")]);
    request.messages[3].blocks.insert(0, text("Also:"));
    request.messages.push(Message { role: Role::Assistant, blocks: vec![] });
    let messages = &encoded(Api::Anthropic, &request)["messages"];
    assert_eq!(messages[1]["content"][0]["input"], json!({"invalid_json": "{oops"}));
    assert_eq!((&messages[2]["content"][0]["type"], &messages[3]), (&json!("tool_result"), &Value::Null));
}

#[test]
fn other_clients_shorthands_and_kinds_of_tool_are_read() {
    let read = |api, body: Value| read_request(api, body.to_string().as_bytes()).unwrap().request;
    let expected = &conversation(vec![]).messages[..2];
    let user = json!({"role": "user", "content": "Price?"});
    assert_eq!(read(Api::OpenAiResponses, json!({"instructions": "Be brief.", "input": "Price?"})).messages, expected);
    assert_eq!(read(Api::Anthropic, json!({"system": "Be brief.", "messages": [user]})).messages, expected);
    let developer = json!({"role": "developer", "content": "Be brief."});
    assert_eq!(read(Api::OpenAiChat, json!({"messages": [developer, user]})).messages, expected);

    let request = read(
        Api::OpenAiResponses,
        json!({"tools": [{"type": "web_search"}], "input": [
            {"type": "clock_call", "call_id": "c"},
            {"type": "clock_call_output", "call_id": "c", "output": "noon"},
            {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "+x"},
            {"type": "local_shell_call", "call_id": "b", "action": {"command": ["ls"]}},
            {"type": "custom_tool_call_output", "call_id": "a", "output": "ok"},
            {"type": "local_shell_call_output", "id": "b", "output": "x"}]}),
    );
    assert_eq!(request.tools[0].name, "web_search");
    assert_eq!(
        request.messages[0].blocks[2..],
        [call("a", "patch", "+x"), call("b", "local_shell", r#"{"command":["ls"]}"#)]
    );
    assert_eq!(request.messages[1].blocks, [result("a", "ok"), result("b", "x")]);
    assert!(read_request(Api::OpenAiChat, b"{").unwrap_err().contains("not JSON"));
}

#[test]
fn a_path_names_its_api_and_other_endpoints_have_none() {
    for api in APIS {
        assert_eq!(api_of_path(crate::row(api).endpoint), Some(api));
        assert_eq!(api_of_path(&format!("https://example.com/api{}/?beta=true", crate::row(api).endpoint)), Some(api));
        assert_eq!(json!(api), api.into_str());
    }
    assert_eq!(api_of_path("/v1/responses/resp_1"), Some(Api::OpenAiResponses));
    let others = [
        "",
        "/v1/models?next=/v1/messages",
        "/v1/completions",
        "/v1/messages/count_tokens",
        "/v1/threads/t/messages",
        "/v1/responses/input_tokens",
        "http://responses",
    ];
    assert_eq!(others.map(api_of_path), [None; 7]);
}
