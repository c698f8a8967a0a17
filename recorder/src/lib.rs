//! The Verbatim host. This crate is internal to Verbatim: its Rust API may change in any release.

pub mod approvals;
pub mod builtin;
pub mod demo;
pub mod engine;
pub mod exchange;
pub mod gate;
pub mod gateway;
pub mod live;
pub mod mcp;
pub mod net;
pub mod os;
pub mod process;
mod reserved;
mod sandbox;
pub mod scrub;
pub mod session;
pub mod spec;
pub mod tools;
pub mod witness;
pub mod workload;

use anyhow::Context;

pub use self::engine::Engine;
pub use self::sandbox::execute;
pub use self::session::{Session, Surroundings};
pub use self::spec::Spec;
pub use self::workload::Workload;

/// A file that a person wrote, without the byte-order mark that some editors add.
pub fn read_text(path: &std::path::Path) -> anyhow::Result<String> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
