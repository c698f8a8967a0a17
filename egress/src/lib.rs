//! The one way out to the network. This crate is internal to Verbatim: its Rust API may change in any release.

pub mod addresses;
pub mod credentials;
pub mod exchange;
pub mod hosts;
pub mod net;
pub mod placeholders;
pub mod scrub;
