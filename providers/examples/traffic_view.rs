//! Prints Verbatim's view of one HTTP exchange with a model, and the request that would follow it.
//!
//! Reads a JSON object with `path`, `request`, `status`, `content_type` and `response` from standard input.

use std::error::Error;

use serde::Deserialize;
use serde_json::json;
use verbatim_providers::{Ending, Message, ReplyReader, Request, Role, api_of_path, encode_request, read_request};

#[derive(Deserialize)]
struct Exchange {
    path: String,
    request: Option<String>,
    status: u16,
    content_type: String,
    response: String,
}

fn main() -> Result<(), Box<dyn Error>> {
    let exchange: Exchange = serde_json::from_reader(std::io::stdin().lock())?;
    let Some(api) = api_of_path(&exchange.path) else {
        println!("{}", json!({"api": null}));
        return Ok(());
    };
    let request = match exchange.request.as_deref() {
        None | Some("") => Request::default(),
        Some(body) => read_request(api, body.as_bytes())?.request,
    };
    // A byte at a time, the worst that a network can do.
    let mut reader = ReplyReader::new(api, exchange.status, &exchange.content_type);
    for byte in exchange.response.bytes() {
        reader.push(&[byte]);
    }
    let view = reader.finish();
    let error = match view.ending {
        Ending::Complete => None,
        Ending::Incomplete => Some("the reply is incomplete".to_owned()),
        Ending::Error(message) => Some(message),
    };
    let mut next = request.clone();
    next.messages.push(Message { role: Role::Assistant, blocks: view.reply.blocks.clone() });
    let report = json!({
        "api": api,
        "request": request,
        "error": error,
        "model": view.reply.model,
        "text": view.reply.text(),
        "reasoning": view.reply.reasoning(),
        "tool_calls": view.reply.tool_calls(),
        "provider_tools": view.reply.provider_tools().iter().map(|tool| &tool.name).collect::<Vec<_>>(),
        "stop": view.reply.stop,
        "usage": view.reply.usage,
        "next_request": String::from_utf8(encode_request(api, "model", &next)?)?,
    });
    println!("{report}");
    Ok(())
}
