//! Any bytes can be read as model traffic, and how they are split makes no difference.

#![no_main]

use verbatim_format::http::Head;
use verbatim_providers::{
    Api, Block, Ending, Event, EventSplitter, Message, Opaque, ReplyReader, ReplyView, Request, RequestView, Role,
    decode_content, encode_request, read_reply, read_request,
};

const STREAM: &str = "text/event-stream";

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
        let mut reader = ReplyReader::new(api, 200, STREAM);
        bytes.chunks(size).for_each(|piece| drop(reader.push(piece)));
        let streamed = reader.finish();
        assert_eq!(streamed, read_reply(api, 200, STREAM, bytes));
        for ReplyView { reply, .. } in [streamed, read_reply(api, 200, "application/json", bytes)] {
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
    show(&read_reply(Api::Anthropic, 200, "application/vnd.amazon.eventstream", bytes).reply.blocks);
    assert_ne!(read_reply(Api::Anthropic, 500, STREAM, bytes).ending, Ending::Complete);
    let encoding = ["gzip", "deflate", "br", "zstd"][bytes.len() % 4];
    assert!(decode_content(encoding, bytes, 1 << 16).map_or(0, |decoded| decoded.len()) <= 1 << 16);
    Head::decode(bytes);
});
