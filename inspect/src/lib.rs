//! Steps as people see them: views, filters, differences, and finding text and secrets.
//!
//! This crate is internal to Verbatim: its Rust API may change in any release.

#![warn(missing_docs)]

pub mod compare;
pub mod diff;
pub mod exact_json;
pub mod exchange;
pub mod json_diff;
pub mod redact;
pub mod view;
