use super::*;

fn tools(view: ReplyView) -> Vec<(String, String)> {
    assert!(view.reply.tool_calls().is_empty());
    view.reply.provider_tools().into_iter().map(|tool| (tool.name, tool.text)).collect()
}

#[test]
fn tools_that_ran_at_the_provider_are_shown_once_and_are_not_calls_to_run() {
    let input = [json!({"type": "input_json_delta", "partial_json": r#"{"query":"x"}"#})];
    let found = json!([{"type": "web_search_result", "url": "u", "encrypted_content": "secret"}]);
    let blocks = [
        anthropic_block(0, json!({"type": "server_tool_use", "name": "web_search", "input": {}}), &input),
        anthropic_block(1, json!({"type": "web_search_tool_result", "content": found}), &[]),
    ];
    let view = streamed(Api::Anthropic, &anthropic_stream(&blocks, "end_turn"));
    let Block::Opaque(result) = &view.reply.blocks[1] else { panic!("{view:?}") };
    let text = r#"{"type":"web_search_result","url":"u"}"#.into();
    assert_eq!(Opaque::parse(result), Some(Opaque { kind: OpaqueKind::ProviderToolResult, text }));
    assert_eq!(tools(view), [("web_search".into(), r#"{"query":"x"}"#.into())]);

    let remote = json!({"type": "mcp_call", "server_label": "wiki", "name": "ask", "arguments": "{}", "output": "42"});
    let hosted = json!({"type": "shell_call", "environment": {"type": "container_reference"}});
    let view = whole(Api::OpenAiResponses, json!({"output": [remote, hosted]}));
    assert_eq!(tools(view), [("wiki.ask".into(), "{}\n\n42".into()), ("shell".into(), String::new())]);

    let cited = json!({"content": "x", "annotations": [{"type": "url_citation", "url_citation": {"url": "u"}}]});
    let view = whole(Api::OpenAiChat, json!({"choices": [{"message": cited}]}));
    assert_eq!(tools(view), [("web_search".into(), "u".into())]);
}

#[test]
fn media_shows_its_type_and_size_and_never_its_bytes() {
    let cases = [
        (
            json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAAAA=="}}),
            "image/png",
            Some(4),
            "",
        ),
        (json!({"type": "image_url", "image_url": {"url": "data:image/gif;base64,AAAA"}}), "image/gif", Some(3), ""),
        (json!({"type": "input_image", "image_url": "https://example.com/a"}), "image", None, "https://example.com/a"),
        (json!({"type": "input_audio", "input_audio": {"format": "wav", "data": "AAA="}}), "audio/wav", Some(2), ""),
        (json!({"type": "input_file", "filename": "a.pdf", "file_data": "AAAA"}), "file", Some(3), "a.pdf"),
    ];
    for (part, media_type, size, text) in cases {
        let opaque = Opaque::parse(&json!({"api": "anthropic", "item": part}).to_string());
        assert_eq!(
            opaque,
            Some(Opaque { kind: OpaqueKind::Media { media_type: media_type.into(), size }, text: text.into() })
        );
    }
}

#[test]
fn stored_opaque_blocks_keep_their_meaning() {
    let parse = |item| Opaque::parse(&format!(r#"{{"api":"openai-chat","item":{item}}}"#)).map(|it| (it.kind, it.text));
    assert_eq!(parse(r#"{"reasoning_content":"Hmm"}"#), Some((OpaqueKind::Reasoning, "Hmm".into())));
    assert_eq!(parse(r#"{"type":"redacted_thinking","data":"secret"}"#), Some((OpaqueKind::Reasoning, String::new())));
    assert_eq!(
        parse(r#"{"type":"new"}"#),
        Some((OpaqueKind::Other { name: "new".into() }, r#"{"type":"new"}"#.into()))
    );
    assert_eq!(Opaque::parse("{}"), None);
}
