//! Runs a process in a sandbox under grants, and records or replays what crosses its walls.

pub mod network;
pub mod party;
pub mod requests;
pub mod terminal;
