//! The terminal viewer. `state` decides what is shown, `panes` write the detail pane's documents, and `views` draw.
//!
//! This crate is internal to Verbatim: its Rust API may change in any release.

#![warn(missing_docs)]

mod document;
mod keys;
mod panes;
mod screen;
mod state;
mod styled;
mod terminal;
#[cfg(test)]
mod tests;
mod views;
mod worker;

pub use state::App;
pub use terminal::run;

/// The size of the largest body that is parsed, since parsing takes several times that much memory. A larger body is
/// shown unformatted, a window at a time.
const MAX_PARSED: u64 = 8 << 20;
