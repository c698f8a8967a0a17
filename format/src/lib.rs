//! The Verbatim journal.

pub mod traffic;
