//! The Verbatim host. This crate is internal to Verbatim: its Rust API may change in any release.

pub mod exchange;
pub mod net;
pub mod scrub;
pub mod witness;
