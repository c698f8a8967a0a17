//! Many journals, other tools and other machines. This crate is internal to Verbatim: its Rust API may change in any release.

pub mod catalogue;
mod os;
pub mod remote;
pub mod search;
