//! The journal's promises, tested through the crate's public functions.

mod bodies;
mod forge;
mod forks;
mod support;
mod tampering;
mod vectors;
