//! The one way out to the network, for components, the host's model calls, processes and remote MCP servers.
//!
//! A request moves through three types, and each can be had only from the one before:
//!
//! 1. [`Sender::authorize`] checks the request and its grant, asks for approval, and swaps placeholders for secrets.
//! 2. [`Authorized::commit`] makes the intent durable.
//! 3. [`Exchange`] looks the name up, checks the addresses and dials one. It decodes, scrubs and records the response.
//!
//! Whoever made the request is taken to be hostile. This crate is internal to Verbatim: its Rust API may change in any
//! release.

#![warn(missing_docs)]

mod addresses;
pub mod credentials;
mod encoded_file;
mod exchange;
mod failure;
pub mod hosts;
mod masked;
pub mod net;
pub mod placeholders;
mod record;
mod request;
pub mod scrub;
mod secrets;
mod sender;
#[cfg(test)]
mod tests;

pub use exchange::{BodyLength, Exchange};
pub use failure::Failure;
pub use masked::{MaskedCall, begin_masked, finish_masked, mask_answer, record_masks};
pub use record::{EarlierAnswer, RecordAs, commit, record_inherited};
pub use request::{
    MAX_REQUEST, Request, asks_for_websocket, is_hop_header, names_other_host, without_content_encoding,
};
pub use secrets::Secret;
pub use sender::{Authorized, BodyLimit, Destinations, Question, Sender};
