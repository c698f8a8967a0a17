//! Lists, searches, imports, exports, uploads and retires journals. This crate is internal to Verbatim: its Rust API may change
//! in any release.

#![warn(missing_docs)]

pub mod catalogue;
pub mod export;
mod http_client;
pub mod import;
pub mod prune;
pub mod remote;
pub mod search;
pub mod witness;
