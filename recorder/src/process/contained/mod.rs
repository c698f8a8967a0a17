//! Runs a process in a sandbox under grants, and records or replays what crosses its walls.

pub mod terminal;
