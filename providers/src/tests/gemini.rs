//! What is particular to the Gemini API.

use super::*;

const API: Api = Api::Gemini;

fn chunk(parts: Value) -> Value {
    json!({"candidates": [{"content": {"role": "model", "parts": parts}}], "modelVersion": "m", "responseId": "r"})
}

fn finished(parts: Value, reason: &str) -> Value {
    let mut chunk = chunk(parts);
    chunk["candidates"][0]["finishReason"] = reason.into();
    chunk
}

pub(super) fn sample_chunks() -> Vec<Value> {
    let call =
        json!({"functionCall": {"id": "a", "name": "read", "args": {"path": "€"}}, "thoughtSignature": SIGNATURE});
    let usage = json!({"promptTokenCount": 8, "toolUsePromptTokenCount": 2, "cachedContentTokenCount": 4,
        "candidatesTokenCount": 5, "thoughtsTokenCount": 2});
    vec![
        chunk(json!([{"text": "Hmm ", "thought": true}])),
        chunk(json!([{"text": "€", "thought": true}, {"text": "It is "}])),
        chunk(json!([{"text": "5 €"}])),
        finished(json!([call]), "STOP"),
        json!({"usageMetadata": usage}),
    ]
}

fn messages(body: Value) -> Vec<Message> {
    read_request(API, body.to_string().as_bytes()).unwrap().request.messages
}

fn sent(request: &Request) -> Value {
    parse_json(&encode_request(API, "m", request).unwrap()).unwrap()
}

#[test]
fn events_an_array_and_code_assists_wrapping_give_one_view() {
    let view = streamed(API, &sample(API));
    let reply = &view.reply;
    assert_eq!((&view.ending, reply.stop, view.id.as_deref()), (&Ending::Complete, StopReason::ToolCalls, Some("r")));
    assert_eq!((&*reply.reasoning(), &*reply.text(), reply.model.as_deref()), ("Hmm €", "It is 5 €", Some("m")));
    assert_eq!(reply.tool_calls()[0].arguments, r#"{"path":"€"}"#);
    assert_eq!(reply.usage, Some(Usage { input_tokens: 10, output_tokens: 7, cached_tokens: 4, reasoning_tokens: 2 }));

    let wrapped: Vec<_> = sample_chunks().iter().map(|chunk| json!({"response": chunk, "traceId": "t"})).collect();
    assert_eq!(streamed(API, &sse(&wrapped).replace('\n', "\r\n")), view);
    assert_eq!(whole(API, sample_chunks().into()), view);
    assert_eq!(whole(API, wrapped.into()), view);
}

#[test]
fn no_cut_passes_for_a_whole_answer_and_the_text_before_it_is_kept() {
    for (content_type, body) in [(STREAM, sample(API)), ("application/json", format!("{:#}", json!(sample_chunks())))] {
        let stop = body.find("STOP").unwrap();
        for cut in 0..stop {
            let view = read_reply(API, 200, content_type, &body.as_bytes()[..cut]);
            assert_eq!((view.ending, view.reply.tool_calls().len()), (Ending::Incomplete, 0), "{cut}");
        }
        assert_eq!(read_reply(API, 200, content_type, &body.as_bytes()[..stop]).reply.text(), "It is 5 €");
    }
    assert_eq!(whole(API, json!([chunk(json!([{"text": "It"}]))])).ending, Ending::Incomplete);
    assert_eq!(whole(API, chunk(json!([{"text": "It"}]))).ending, Ending::Complete);
}

#[test]
fn signatures_go_back_on_their_parts_and_made_up_ids_stay_behind() {
    let parts = json!([
        {"text": "Hmm", "thought": true, "thoughtSignature": "YQ=="},
        {"text": "Reading.", "thoughtSignature": "Yg-_"},
        {"functionCall": {"name": "read", "args": {"path": "a"}}, "thoughtSignature": SIGNATURE},
        {"functionCall": {"name": "read", "args": {"path": "a"}}},
        {"functionCall": {"name": "list", "args": {}, "id": "given"}},
        {"text": "", "thoughtSignature": "Yw=="},
    ]);
    let mut body = finished(parts.clone(), "STOP");
    body["candidates"][0]["groundingMetadata"] = json!({"webSearchQueries": ["q"]});
    let reply = whole(API, body).reply;
    let calls = reply.tool_calls();
    assert_ne!(calls[0].id, calls[1].id);
    let result = |call: &&ToolCall| {
        Block::ToolResult(ToolResult { id: call.id.clone(), content: "x".into(), is_error: call.name == "list" })
    };
    let results = Message { role: Role::User, blocks: calls.iter().map(result).collect() };
    let answer = Message { role: Role::Assistant, blocks: reply.blocks.clone() };
    let body = sent(&Request { messages: vec![answer, results.clone()], ..Request::default() });
    let read = json!({"functionResponse": {"name": "read", "response": {"output": "x"}}});
    let list = json!({"functionResponse": {"name": "list", "response": {"error": "x"}, "id": "given"}});
    assert_eq!(
        body,
        json!({"contents": [{"role": "model", "parts": parts}, {"role": "user", "parts": [read, read, list]}]})
    );
    assert_eq!(messages(body)[1], results);
}

#[test]
fn a_resent_call_has_the_id_of_its_reply_however_the_client_spells_it() {
    let parts = json!([{"functionCall": {"name": "f", "args": {"a": 1, "b": 2}}}, {"functionCall": {"name": "g"}}]);
    let reply = whole(API, finished(parts, "STOP")).reply;
    let resent = messages(json!({"contents": [
        {"role": "model", "parts": [{"function_call": {"args": {"b": 2, "a": 1}, "name": "f"}}]},
        {"role": "model", "parts": {"functionCall": {"name": "g", "args": {}}}},
        {"role": "function", "parts": [
            {"function_response": {"name": "g", "response": {"name": "g", "content": "line\nline"}}},
            {"functionResponse": {"id": "f-17-ab", "name": "f", "response": {"sum": 3}}},
        ]},
    ]}));
    let result = |call: usize, content: &str| {
        Block::ToolResult(ToolResult {
            id: reply.tool_calls()[call].id.clone(),
            content: content.into(),
            is_error: false,
        })
    };
    assert_eq!(resent[1].blocks, [result(1, "line\nline"), result(0, r#"{"sum":3}"#)]);
}

#[test]
fn options_and_tools_are_put_in_their_groups_and_read_out_of_them() {
    let options = r#"{"max_tokens":9,"top_p":0.5,"generationConfig":{"seed":1},"safetySettings":[]}"#.into();
    let system = Message { role: Role::System, blocks: vec![text("Be brief.")] };
    let body = sent(&Request { options, tools: Vec::new(), messages: vec![system.clone()] });
    let generation = json!({"maxOutputTokens": 9, "topP": 0.5, "seed": 1});
    let instruction = json!({"parts": [{"text": "Be brief."}]});
    assert_eq!(
        body,
        json!({"safetySettings": [], "generationConfig": generation, "systemInstruction": instruction, "contents": []})
    );

    let tools =
        json!([{"googleSearch": {}}, {"function_declarations": [{"name": "f", "parameters_json_schema": {"a": 1}}]}]);
    let request = json!({"contents": {"parts": [{"text": "Hi"}]}, "system_instruction": instruction, "tools": tools,
        "generation_config": {"max_output_tokens": 9}});
    let view = read_request(API, json!({"model": "m", "request": request}).to_string().as_bytes()).unwrap();
    assert_eq!((view.model.as_deref(), &*view.request.options), (Some("m"), r#"{"max_tokens":9}"#));
    assert_eq!(view.request.messages, [system, Message { role: Role::User, blocks: vec![text("Hi")] }]);
    let tools: Vec<_> = view.request.tools.iter().map(|tool| (&*tool.name, &*tool.parameters)).collect();
    assert_eq!(tools, [("googleSearch", "{}"), ("f", r#"{"a":1}"#)]);
}

#[test]
fn a_blocked_prompt_or_answer_is_a_refusal_and_an_error_keeps_what_came_before() {
    let blocked = json!({"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 3}});
    for (body, stop) in [
        (blocked, StopReason::Refusal),
        (json!({"candidates": [{"finishReason": "RECITATION"}]}), StopReason::Refusal),
        (finished(json!([]), "IMAGE_SAFETY"), StopReason::Refusal),
        (finished(json!([]), "MAX_TOKENS"), StopReason::Length),
        (finished(json!([]), "MALFORMED_FUNCTION_CALL"), StopReason::Other),
    ] {
        for view in [streamed(API, &sse(std::slice::from_ref(&body))), whole(API, body.clone())] {
            assert_eq!((view.ending, view.reply.stop), (Ending::Complete, stop), "{body}");
        }
    }
    let chunks = [chunk(json!([{"text": "It"}])), json!({"error": {"code": 503, "message": "busy"}})];
    for view in [streamed(API, &sse(&chunks)), whole(API, json!(chunks))] {
        assert_eq!((view.ending, view.reply.text()), (Ending::Error("busy".into()), "It".into()));
    }
    assert!(matches!(whole(API, json!({"totalTokens": 3})).ending, Ending::Error(cause) if cause.contains("gemini")));
}

#[test]
fn tools_that_ran_at_the_provider_are_named_and_media_is_not_shown() {
    let mut body = finished(
        json!([
            {"executableCode": {"language": "PYTHON", "code": "print(1)"}, "thoughtSignature": SIGNATURE},
            {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}},
            {"inlineData": {"mimeType": "image/png", "data": "AAAA"}},
        ]),
        "STOP",
    );
    body["candidates"][0]["groundingMetadata"] =
        json!({"webSearchQueries": ["tides"], "groundingChunks": [{"web": {"uri": "https://a.example"}}]});
    body["candidates"][0]["urlContextMetadata"] = json!({"urlMetadata": [{"retrievedUrl": "https://b.example"}]});
    let reply = whole(API, body).reply;
    let tools: Vec<_> = reply.provider_tools().iter().map(|tool| format!("{} {}", tool.name, tool.text)).collect();
    assert_eq!(
        tools,
        ["code_execution print(1)", "google_search tides\n\nhttps://a.example", "url_context https://b.example"]
    );
    let Block::Opaque(image) = &reply.blocks[2] else { panic!("{:?}", reply.blocks) };
    let kind = OpaqueKind::Media { media_type: "image/png".into(), size: Some(3) };
    assert_eq!(Opaque::parse(image), Some(Opaque { kind, text: String::new() }));
}

#[test]
fn streamed_arguments_make_one_call_only_once_it_is_closed() {
    let more = |fragment: Value| chunk(json!([{"functionCall": {"partialArgs": [fragment], "willContinue": true}}]));
    let chunks = [
        chunk(json!([{"functionCall": {"name": "go", "willContinue": true}}])),
        more(json!({"jsonPath": "$.stops[0].name", "stringValue": "Bos", "willContinue": true})),
        more(json!({"jsonPath": "$.stops[0].name", "stringValue": "ton"})),
        more(json!({"jsonPath": "$.days", "numberValue": 2})),
        finished(json!([{"functionCall": {}}]), "STOP"),
    ];
    let reply = streamed(API, &sse(&chunks)).reply;
    assert_eq!(reply.tool_calls()[0].arguments, r#"{"stops":[{"name":"Boston"}],"days":2}"#);
    let cut = streamed(API, &sse(&chunks[..4]));
    assert_eq!((cut.reply.blocks.len(), &*cut.cut_calls[0].name), (0, "go"));
}
