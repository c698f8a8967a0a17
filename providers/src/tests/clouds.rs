//! The APIs as Azure, Vertex AI and Bedrock serve them.

use base64::prelude::*;

use super::*;

const FRAMES: &str = "application/vnd.amazon.eventstream";

/// A frame whose checksums are zero, with a time among its headers.
fn frame(header: &str, name: &str, payload: &Value) -> Vec<u8> {
    let payload = payload.to_string();
    let named = [&[header.len() as u8], header.as_bytes(), &[7, 0, name.len() as u8], name.as_bytes()].concat();
    let headers = [b"\x01t\x08", &[0; 8][..], &named].concat();
    let lengths = [16 + headers.len() + payload.len(), headers.len(), 0].map(|length| (length as u32).to_be_bytes());
    [lengths.as_flattened(), &headers, payload.as_bytes(), &[0; 4]].concat()
}

#[test]
fn a_url_gives_the_api_and_the_model() {
    let vertex = "https://eu-aiplatform.googleapis.com/v1/projects/p/locations/eu/publishers";
    for (url, api, model) in [
        ("/v1beta/models/gemini-x:streamGenerateContent?alt=sse&key=k", Some(Api::Gemini), Some("gemini-x")),
        ("/v1beta/tunedModels/mine%3AgenerateContent", Some(Api::Gemini), Some("mine")),
        ("/v1beta/models/gemini-x:countTokens", None, None),
        ("https://cloudcode-pa.googleapis.com/v1internal:generateContent", Some(Api::Gemini), None),
        (&format!("{vertex}/google/models/gemini-x:generateContent"), Some(Api::Gemini), Some("gemini-x")),
        (&format!("{vertex}/anthropic/models/claude@1:streamRawPredict"), Some(Api::Anthropic), Some("claude@1")),
        (&format!("{vertex}/anthropic/models/count-tokens:rawPredict"), None, None),
        (&format!("{vertex}/mistralai/models/small:rawPredict"), Some(Api::OpenAiChat), Some("small")),
        ("/v1/projects/p/locations/eu/endpoints/openapi/chat/completions", Some(Api::OpenAiChat), None),
        ("/openai/deployments/prod/chat/completions?api-version=1", Some(Api::OpenAiChat), Some("prod")),
        ("/openai/deployments/prod/embeddings", None, None),
        ("/openai/v1/responses", Some(Api::OpenAiResponses), None),
        ("/anthropic/v1/messages", Some(Api::Anthropic), None),
        ("/model/us.anthropic.claude-v1%3A0/invoke", Some(Api::Anthropic), Some("us.anthropic.claude-v1:0")),
        ("/model/arn:aws:bedrock:r:1:profile/nova/converse-stream", Some(Api::Anthropic), Some("nova")),
        ("/model/amazon.titan-embed/invoke", None, None),
    ] {
        assert_eq!((api_of_path(url), model_of_path(url).as_deref()), (api, model), "{url}");
    }
}

#[test]
fn anthropics_events_read_the_same_in_bedrocks_frames_however_they_are_split() {
    let events = EventSplitter::new().push(sample(Api::Anthropic).as_bytes());
    let wrap = |event: &Event| frame(":event-type", "chunk", &json!({"bytes": BASE64_STANDARD.encode(&event.data)}));
    let bytes: Vec<u8> = events.iter().flat_map(wrap).collect();
    for size in [1, 7, bytes.len()] {
        let mut reader = ReplyReader::new(Api::Anthropic, 200, FRAMES);
        bytes.chunks(size).for_each(|piece| drop(reader.push(piece)));
        assert_eq!(reader.finish(), streamed(Api::Anthropic, &sample(Api::Anthropic)));
    }
    let ending = |bytes: &[u8]| read_reply(Api::Anthropic, 200, FRAMES, bytes).ending;
    assert!((0..bytes.len()).all(|cut| ending(&bytes[..cut]) == Ending::Incomplete));
    let throttled = frame(":exception-type", "throttlingException", &json!({"message": "slow down"}));
    assert_eq!(ending(&throttled), Ending::Error("slow down".into()));
    assert_eq!(ending(&[0; 64]), Ending::Error("a frame of the reply is damaged".into()));
}

#[test]
fn converse_reads_as_the_messages_api_does() {
    let usage = json!({"inputTokens": 6, "cacheReadInputTokens": 4, "outputTokens": 7});
    let content = json!([
        {"reasoningContent": {"reasoningText": {"text": "Hmm", "signature": SIGNATURE}}},
        {"text": "Reading."},
        {"toolUse": {"toolUseId": "a", "name": "read", "input": {"path": "x"}}},
    ]);
    let delta = |index: u64, delta: Value| ("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}));
    let events = [
        ("messageStart", json!({"role": "assistant"})),
        delta(0, json!({"reasoningContent": {"text": "Hmm"}})),
        delta(0, json!({"reasoningContent": {"signature": SIGNATURE}})),
        delta(1, json!({"text": "Read"})),
        delta(1, json!({"text": "ing."})),
        (
            "contentBlockStart",
            json!({"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "a", "name": "read"}}}),
        ),
        delta(2, json!({"toolUse": {"input": r#"{"path":"x"}"#}})),
        ("contentBlockStop", json!({"contentBlockIndex": 2})),
        ("messageStop", json!({"stopReason": "tool_use"})),
        ("metadata", json!({"usage": usage})),
    ];
    let bytes: Vec<u8> = events.iter().flat_map(|(name, event)| frame(":event-type", name, event)).collect();
    let body = json!({"output": {"message": {"content": content}}, "stopReason": "tool_use", "usage": usage});
    let blocks = [text("Reading."), call("a", "read", r#"{"path":"x"}"#)];
    for ReplyView { reply, ending, .. } in
        [whole(Api::Anthropic, body), read_reply(Api::Anthropic, 200, FRAMES, &bytes)]
    {
        assert_eq!((ending, reply.stop, &*reply.reasoning()), (Ending::Complete, StopReason::ToolCalls, "Hmm"));
        assert_eq!(reply.blocks[1..], blocks);
        assert_eq!(
            reply.usage,
            Some(Usage { input_tokens: 10, output_tokens: 7, cached_tokens: 4, reasoning_tokens: 0 })
        );
    }

    let result = json!({"toolResult": {"toolUseId": "a", "content": [{"json": {"size": 1}}], "status": "error"}});
    let request = json!({
        "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
        "inferenceConfig": {"maxTokens": 9},
        "toolConfig": {"tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": {"type": "object"}}}}]},
        "messages": [{"role": "assistant", "content": content}, {"role": "user", "content": [result]}],
    });
    let request = read_request(Api::Anthropic, request.to_string().as_bytes()).unwrap().request;
    assert_eq!(request.messages[0].blocks, [text("Be brief.")]);
    assert_eq!(request.messages[1].blocks[1..], blocks);
    let result = ToolResult { id: "a".into(), content: r#"{"size":1}"#.into(), is_error: true };
    assert_eq!(request.messages[2].blocks, [Block::ToolResult(result)]);
    assert_eq!((&*request.tools[0].name, &*request.tools[0].parameters), ("read", r#"{"type":"object"}"#));
}

#[test]
fn a_choice_that_azure_filtered_is_a_refusal() {
    let view = whole(Api::OpenAiChat, json!({"choices": [{"index": 0, "finish_reason": "content_filter"}]}));
    assert_eq!((view.ending, view.reply.stop), (Ending::Complete, StopReason::Refusal));
}
