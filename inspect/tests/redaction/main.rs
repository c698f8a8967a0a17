//! What `redact` promises, tested through the crate's public functions.

mod copies;
mod masks;
mod spellings;
mod support;
mod views;
