//! Replay and forks. This crate is internal to Verbatim: its Rust API may change in any release.

pub mod component;
pub mod fork;
pub mod process;
