//! The ways in which providers differ.

use super::*;

fn chat_calls(fragments: Value) -> Vec<Block> {
    let mut events: Vec<_> =
        fragments.as_array().unwrap().iter().map(|it| chunk(json!({"tool_calls": [it]}))).collect();
    events.push(last_chunk("tool_calls"));
    streamed(Api::OpenAiChat, &(sse(&events) + DONE)).reply.blocks
}

fn fragment(index: Option<u64>, id: Option<&str>, name: Option<&str>, arguments: &str) -> Value {
    json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}})
}

#[test]
fn chat_fragments_make_the_right_calls_however_they_are_labelled() {
    let none = None;
    let zero = Some(0);
    let one = Some(1);
    let a = Some("a");
    let b = Some("b");
    let f = Some("f");
    let g = Some("g");
    let layouts = [
        ("interleaved", [(zero, a, f, "[1"), (one, b, g, "[2"), (zero, None, None, "]"), (one, None, None, "]")]),
        ("one index", [(zero, a, f, "[1"), (zero, None, None, "]"), (zero, b, g, "[2"), (zero, None, None, "]")]),
        ("no index", [(none, a, f, "[1"), (none, b, g, "[2"), (none, a, None, "]"), (none, b, None, "]")]),
        ("all repeated", [(zero, a, f, "[1"), (zero, b, g, "[2"), (zero, a, f, "]"), (zero, b, g, "]")]),
        (
            "fresh ids",
            [(zero, a, f, "[1"), (zero, Some("x"), None, "]"), (one, b, g, "[2"), (one, Some(""), None, "]")],
        ),
    ];
    for (layout, fragments) in layouts {
        let fragments = fragments.map(|(index, id, name, arguments)| fragment(index, id, name, arguments));
        assert_eq!(chat_calls(json!(fragments)), [call("a", "f", "[1]"), call("b", "g", "[2]")], "{layout}");
    }
    let one_id = json!([fragment(zero, a, f, "{}"), fragment(one, a, g, "{}")]);
    assert_eq!(chat_calls(one_id), [call("a", "f", "{}"), call("a", "g", "{}")]);
}

#[test]
fn a_call_with_no_arguments_has_an_empty_object() {
    assert_eq!(chat_calls(json!([{"index": 0, "id": "a", "function": {"name": "f"}}])), [call("a", "f", "{}")]);
    let stream = anthropic_stream(&[anthropic_call(0, "a", &[""])], "tool_use");
    assert_eq!(streamed(Api::Anthropic, &stream).reply.blocks, [call("a", "read", "{}")]);
}

#[test]
fn bad_arguments_that_the_model_finished_are_kept_as_written() {
    assert_eq!(chat_calls(json!([fragment(Some(0), Some("a"), Some("f"), "{oops")])), [call("a", "f", "{oops")]);
}

#[test]
fn a_call_in_which_the_tokens_ran_out_is_no_call() {
    for half in ["", "{\"path\": \"/tm"] {
        let calls = [("a", "{}"), ("b", half)];
        let chat = calls.map(|(id, arguments)| fragment(None, Some(id), Some("read"), arguments));
        let items =
            calls.map(|(id, it)| json!({"type": "function_call", "call_id": id, "name": "read", "arguments": it}));
        let blocks = [anthropic_call(0, "a", &[]), anthropic_call(1, "b", &[half])];
        let uses = ["a", "b"].map(|id| json!({"type": "tool_use", "id": id, "name": "read", "input": {}}));
        let views = [
            streamed(Api::OpenAiChat, &sse(&[chunk(json!({"tool_calls": chat})), last_chunk("length")])),
            whole(Api::OpenAiChat, json!({"choices": [{"message": {"tool_calls": chat}, "finish_reason": "length"}]})),
            whole(
                Api::OpenAiResponses,
                json!({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "output": items}),
            ),
            streamed(Api::Anthropic, &anthropic_stream(&blocks, "max_tokens")),
            whole(Api::Anthropic, json!({"content": uses, "stop_reason": "max_tokens"})),
        ];
        for ReplyView { reply, ending, .. } in views {
            assert_eq!((ending, reply.stop), (Ending::Complete, StopReason::Length));
            assert_eq!(reply.blocks, [call("a", "read", "{}")]);
        }
    }
}

#[test]
fn done_with_no_finish_reason_is_complete_only_if_the_calls_are_whole() {
    let ending = |arguments| {
        let calls = json!({"tool_calls": [fragment(Some(0), Some("a"), Some("f"), arguments)]});
        let view = streamed(Api::OpenAiChat, &(sse(&[chunk(calls)]) + DONE));
        (view.ending, view.reply.stop)
    };
    assert_eq!(ending("{}"), (Ending::Complete, StopReason::ToolCalls));
    assert_eq!(ending("{"), (Ending::Incomplete, StopReason::Other));
    assert_eq!(streamed(Api::OpenAiChat, DONE).ending, Ending::Incomplete);
}

#[test]
fn a_block_that_anthropic_marks_incomplete_is_neither_run_nor_sent_back() {
    let marked = |block: String| block.replace(r#"stop","index""#, r#"stop","incomplete":true,"index""#);
    let stream = anthropic_stream(&[marked(anthropic_call(0, "a", &["{}"]))], "max_tokens");
    let left_out = json!([{"type": "incomplete_tool_use", "tool_use_id": "a", "name": "read", "partial_json": "{}"}]);
    let body = json!({"content": [], "incomplete_content": left_out, "stop_reason": "max_tokens"});
    for ReplyView { reply, .. } in [streamed(Api::Anthropic, &stream), whole(Api::Anthropic, body)] {
        assert_eq!((reply.blocks.len(), reply.tool_calls().len()), (1, 0));
        let messages = vec![Message { role: Role::Assistant, blocks: reply.blocks }];
        let body = encode_request(Api::Anthropic, "m", &Request { messages, ..Request::default() }).unwrap();
        assert_eq!(parse_json(&body).unwrap()["messages"], json!([]));
    }
    let cut_text = marked(anthropic_block(0, json!({"type": "text", "text": "So"}), &[]));
    let reply = streamed(Api::Anthropic, &anthropic_stream(std::slice::from_ref(&cut_text), "max_tokens")).reply;
    assert_eq!(reply.text(), "So");
    let fallback = anthropic_block(0, json!({"type": "fallback", "to": {"model": "other"}}), &[]);
    let reply = streamed(Api::Anthropic, &anthropic_stream(&[cut_text, fallback], "end_turn")).reply;
    assert_eq!((reply.text().as_str(), reply.model.as_deref()), ("", Some("other")));
}

#[test]
fn a_tool_call_before_text_keeps_its_place() {
    let blocks = [anthropic_call(0, "a", &["{}"]), anthropic_block(1, json!({"type": "text", "text": "x"}), &[])];
    let output = json!([{"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"},
        {"type": "message", "content": [{"type": "output_text", "text": "x"}]}]);
    let expected = [call("a", "read", "{}"), text("x")];
    assert_eq!(streamed(Api::Anthropic, &anthropic_stream(&blocks, "tool_use")).reply.blocks, expected);
    assert_eq!(whole(Api::OpenAiResponses, json!({"output": output})).reply.blocks, expected);
}

#[test]
fn responses_events_need_no_output_index_and_the_last_needs_no_output() {
    let item = |content| json!({"type": "message", "id": "m1", "content": content});
    let events = [
        json!({"type": "response.output_item.added", "item": item(json!([]))}),
        json!({"type": "response.output_text.delta", "item_id": "m1", "delta": "Hi"}),
        json!({"type": "response.output_item.done", "item": item(json!([{"type": "output_text", "text": "Hi"}]))}),
        json!({"type": "response.completed", "response": {"output": []}}),
    ];
    for count in 2..=4 {
        assert_eq!(streamed(Api::OpenAiResponses, &sse(&events[..count])).reply.blocks, [text("Hi")]);
    }
}

#[test]
fn a_refusal_is_text_with_its_own_stop_reason() {
    let views = [
        streamed(Api::OpenAiChat, &sse(&[chunk(json!({"refusal": "No"})), last_chunk("stop")])),
        whole(
            Api::OpenAiResponses,
            json!({"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}]}),
        ),
        whole(Api::Anthropic, json!({"content": [{"type": "text", "text": "No"}], "stop_reason": "refusal"})),
    ];
    for ReplyView { reply, .. } in views {
        assert_eq!((reply.blocks, reply.stop), (vec![text("No")], StopReason::Refusal));
    }
}

#[test]
fn only_the_first_choice_is_read() {
    let second = json!({"choices": [{"index": 1, "delta": {"content": "b"}, "finish_reason": "stop"}]});
    let view = streamed(Api::OpenAiChat, &sse(&[chunk(json!({"content": "a"})), second]));
    assert_eq!((view.reply.text(), view.ending), ("a".into(), Ending::Incomplete));
}

#[test]
fn an_error_status_gives_the_providers_message_or_the_start_of_its_body() {
    for api in APIS {
        let ending = |status, body: &[u8]| read_reply(api, status, STREAM, body).ending;
        for shape in [None, Some(api)] {
            assert_eq!(ending(400, &error_body(shape, "no \"match\"")), Ending::Error("no \"match\"".into()));
        }
        assert_eq!(ending(404, br#"{"error":"no model"}"#), Ending::Error("no model".into()));
        assert_eq!(ending(502, b"<h1>Bad Gateway</h1>\n"), Ending::Error("<h1>Bad Gateway</h1>".into()));
        assert_eq!(ending(503, b""), Ending::Error("the provider gave no reason".into()));
        assert_eq!(ending(500, &[b'x'; 9000]), Ending::Error("x".repeat(500) + "…"));
    }
}

#[test]
fn a_200_that_is_no_reply_is_never_complete() {
    for api in APIS {
        let ending = |body: &str| read_reply(api, 200, "application/json", body.as_bytes()).ending;
        assert_eq!(ending(""), Ending::Incomplete);
        assert_eq!(ending(r#"{"choices": [{"mess"#), Ending::Incomplete);
        assert_eq!(ending(r#"{"error": {"message": "busy"}}"#), Ending::Error("busy".into()));
        for body in ["<html>", "{}", "[1]"] {
            assert_eq!(
                ending(body),
                Ending::Error(format!("the body is not a reply of the {} API: {body}", api.into_str()))
            );
        }
    }
}

#[test]
fn usage_counts_beside_an_error_and_after_one() {
    let error = json!({"message": "busy"});
    for (api, key, usage) in [
        (Api::OpenAiChat, "usage", json!({"prompt_tokens": 9})),
        (Api::OpenAiResponses, "usage", json!({"input_tokens": 9})),
        (Api::Anthropic, "usage", json!({"input_tokens": 9})),
        (Api::Gemini, "usageMetadata", json!({"promptTokenCount": 9})),
    ] {
        let both = json!({"error": error, key: usage});
        for view in [
            read_reply(api, 500, "application/json", both.to_string().as_bytes()),
            whole(api, both.clone()),
            streamed(api, &sse(&[both])),
            streamed(api, &sse(&[json!({"error": error}), json!({key: usage})])),
        ] {
            let tokens = view.reply.usage.map(|usage| usage.input_tokens);
            assert_eq!((view.ending, tokens), (Ending::Error("busy".into()), Some(9)), "{api}");
        }
    }
}

#[test]
fn polling_listing_and_deleting_stored_replies_are_no_errors() {
    for (status, is_pending) in [("queued", true), ("in_progress", true), ("completed", false)] {
        let view = whole(Api::OpenAiResponses, json!({"id": "resp_1", "status": status, "output": []}));
        assert_eq!((view.ending, view.id.as_deref(), view.is_pending), (Ending::Complete, Some("resp_1"), is_pending));
    }
    assert_eq!(whole(Api::OpenAiResponses, json!({"id": "resp_1", "deleted": true})).ending, Ending::Complete);
    assert_eq!(whole(Api::OpenAiChat, json!({"object": "list", "data": []})).ending, Ending::Complete);
}
