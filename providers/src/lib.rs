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
mod table;
#[cfg(test)]
mod tests;

pub use api::{api_of_path, error_body};
pub use content_encoding::{decode_content, decoder};
pub use events::{Event, EventSplitter};
pub use json::parse_json;
pub use message::*;
pub use opaque::{Opaque, OpaqueKind, ProviderTool};
pub use reply::{Delta, Ending, ReplyReader, ReplyView, read_reply};
pub use request::{RequestView, encode_request, read_request};
pub use table::{ApiRow, Provider, row};
pub use verbatim_format::Api;
