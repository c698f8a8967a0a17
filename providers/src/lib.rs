//! Reads and writes the traffic of model APIs. What is parsed is only a view: the journal keeps the bytes.
//!
//! Each API has a folder: `request` writes and reads its requests, `reply` assembles its replies, and `mod.rs` fills
//! in its [`ApiRow`]. The function [`row`] is the table that leads from an [`Api`] to its row.

#![warn(missing_docs)]

mod anthropic;
mod aws_events;
mod content_encoding;
mod error;
mod events;
mod gemini;
mod history;
mod json;
mod message;
mod opaque;
mod openai;
mod path;
mod provider;
mod reply;
mod request;
mod table;
#[cfg(test)]
mod tests;
mod varying;

pub use content_encoding::*;
pub use error::error_body;
pub use events::{Event, EventSplitter};
pub use history::{RenamedTools, repair_history};
pub use json::{json_text, parse_json};
pub use message::{Block, Message, Reply, Request, Role, StopReason, Tool, ToolCall, ToolResult, Usage};
pub use opaque::{Opaque, OpaqueKind, ProviderTool};
pub use path::{api_of_path, model_of_path};
pub use provider::Provider;
pub use reply::{Delta, Ending, Interruption, ReplyReader, ReplyView, read_reply};
pub use request::{RequestView, encode_request, read_request};
pub use table::{ApiRow, row};
pub use varying::{Positions, StreamShape, Variation, Varying};
pub use verbatim_format::Api;
