//! The journal's promises, tested through the crate's public functions.

mod bodies;
mod forge;
mod forks;
mod redaction;
mod spellings;
mod support;
mod tampering;
mod vectors;
