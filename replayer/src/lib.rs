//! Replay and forks. This crate is internal to Verbatim: its Rust API may change in any release.

#![warn(missing_docs)]

pub mod component;
pub mod contained;
pub mod fork;
pub mod process;
mod steps;
pub mod suite;
