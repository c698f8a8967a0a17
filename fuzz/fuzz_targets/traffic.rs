//! Any bytes can be read as model traffic, and how they are split makes no difference.

#![no_main]

use verbatim_format::http::Head;
use verbatim_providers::{
    Api, Block, Ending, Event, EventSplitter, Message, Opaque, ReplyReader, ReplyView, Request, RequestView, Role,
    api_of_path, decode_content, encode_request, model_of_path, read_reply, read_request,
};

const STREAM: &str = "text/event-stream";
const FRAMES: &str = "application/vnd.amazon.eventstream";

fn show(blocks: &[Block]) {
    for block in blocks {
        if let Block::Opaque(text) = block {
            Opaque::parse(text);
        }
    }
}

fn events(bytes: &[u8], size: usize) -> Vec<Event> {
    let mut splitter = EventSplitter::new();
    let mut events: Vec<_> = bytes.chunks(size).flat_map(|piece| splitter.push(piece)).collect();
    events.extend(splitter.finish());
    events
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    const APIS: [Api; 4] = [Api::OpenAiChat, Api::OpenAiResponses, Api::Anthropic, Api::Gemini];
    let size = bytes.len() % 23 + 1;
    assert_eq!(events(bytes, size), events(bytes, usize::MAX));
    for api in APIS {
        let views = [STREAM, FRAMES, "application/json"].map(|content_type| {
            let mut reader = ReplyReader::new(api, 200, content_type);
            bytes.chunks(size).for_each(|piece| drop(reader.push(piece)));
            let view = reader.finish();
            assert_eq!(view, read_reply(api, 200, content_type, bytes));
            view
        });
        for ReplyView { reply, .. } in views {
            show(&reply.blocks);
            let _ = (reply.text(), reply.reasoning(), reply.provider_tools());
            let messages = vec![Message { role: Role::Assistant, blocks: reply.blocks }];
            let _ = encode_request(api, "model", &Request { messages, ..Request::default() });
        }
        if let Ok(RequestView { request, .. }) = read_request(api, bytes) {
            request.messages.iter().for_each(|message| show(&message.blocks));
            let _ = APIS.map(|api| encode_request(api, "model", &request));
        }
    }
    if let Ok(url) = str::from_utf8(bytes) {
        assert!(model_of_path(url).is_none() || api_of_path(url).is_some());
    }
    assert_ne!(read_reply(Api::Anthropic, 500, STREAM, bytes).ending, Ending::Complete);
    let encoding = ["gzip", "deflate", "br", "zstd"][bytes.len() % 4];
    assert!(decode_content(encoding, bytes, 1 << 16).map_or(0, |decoded| decoded.len()) <= 1 << 16);
    Head::decode(bytes);
});
