//! The journal's promises, tested through the crate's public functions.

mod bodies;
mod forks;
mod support;
mod tampering;
