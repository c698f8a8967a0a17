//! The journal's promises, tested through the crate's public functions.

mod bodies;
mod crashes;
mod forge;
mod forks;
mod large;
mod layering;
mod support;
mod tampering;
mod vectors;
