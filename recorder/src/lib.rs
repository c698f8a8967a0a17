//! The Verbatim host. This crate is internal to Verbatim: its Rust API may change in any release.

pub mod exchange;
pub mod gateway;
pub mod mcp;
pub mod net;
pub mod os;
pub mod process;
pub mod scrub;
pub mod witness;
