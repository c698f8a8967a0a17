//! The Verbatim host. This crate is internal to Verbatim: its Rust API may change in any release.

#![warn(missing_docs)]

pub mod approvals;
pub mod component;
pub mod demo;
pub mod mcp;
pub mod os;
pub mod process;
pub mod spec;

use anyhow::Context;
use verbatim_format::text::without_bom;

pub use self::component::engine::Engine;
pub use self::component::sandbox::execute;
pub use self::component::session::{Services, Session};
pub use self::component::workload::Workload;
pub use self::spec::Spec;

/// A file that a person wrote, without the byte-order mark that some editors add.
pub fn read_text(path: &std::path::Path) -> anyhow::Result<String> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    Ok(without_bom(&text).into())
}
