//! Views of model traffic. Parsing is only ever a view: the journal keeps the bytes.
//!
//! Each API has a folder with the same two parts: `request` writes and reads requests, `reply` assembles answers.

mod anthropic;
mod api;
mod chat;
mod content_encoding;
mod events;
mod json;
mod message;
mod opaque;
mod reply;
mod request;
mod responses;
#[cfg(test)]
mod tests;

pub use api::error_body;
pub use content_encoding::decode_content;
pub(crate) use content_encoding::decoder;
pub use events::{Event, EventSplitter};
pub use json::parse_json;
pub use message::*;
pub use opaque::{Opaque, OpaqueKind, ProviderTool};
pub use reply::{Delta, Ending, ReplyReader, ReplyView, read_reply};
pub use request::{RequestView, encode_request, read_request};
