//! The terminal viewer. `state` decides what is shown, `panes` write the detail pane's documents, and `views` draw.
//!
//! This crate is internal to Verbatim: its Rust API may change in any release.

mod document;
mod keys;
mod panes;
mod state;
mod styled;
mod terminal;
#[cfg(test)]
mod tests;
mod views;
mod worker;

pub use state::App;
pub use terminal::run;

/// Larger bodies are shown as they are, a window at a time. Parsing one takes several times its size in memory.
const MAX_PARSED: u64 = 8 << 20;
