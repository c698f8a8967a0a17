//! Replay, forks, diffs and audit. This crate is internal to Verbatim: its Rust API may change in any release.

pub mod audit;
pub mod diff;
pub mod fork;
pub mod json_diff;
pub mod process;
pub mod replay;
