//! Runs ordinary programs in sandboxes, and has them try each wall.

#[macro_use]
mod support;

mod caller;
mod files;
mod nested;
mod network;
mod overlay;
mod processes;
mod terminal;
