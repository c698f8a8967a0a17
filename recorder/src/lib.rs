//! The Verbatim host. This crate is internal to Verbatim: its Rust API may change in any release.

#![warn(missing_docs)]

pub mod approvals;
pub mod component;
pub mod demo;
mod escapes;
pub mod mcp;
pub mod os;
pub mod process;
pub mod registry;
mod secrets;
pub mod spec;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use verbatim_format::text::without_bom;

pub use self::component::engine::Engine;
pub use self::component::sandbox::execute;
pub use self::component::session::{Services, Session};
pub use self::component::workload::Workload;
pub use self::secrets::readable_secrets;
pub use self::spec::Spec;

/// The size of the largest spec, WIT file or secret's file, in bytes.
const MAX_TEXT: u64 = 4 << 20;

/// A file that a person wrote, without the byte-order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read_within(path, MAX_TEXT).with_context(|| format!("cannot read {}", path.display()))?;
    let text = str::from_utf8(&bytes).with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    Ok(without_bom(text).into())
}

/// Reads a file of at most `limit` bytes. A device or a pipe does not tell its size, so it is read up to the limit.
fn read_within(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let too_large = || format!("it is over {} MiB", limit >> 20);
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    ensure!(size <= limit, too_large());
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize)?;
    (&file).take(limit).read_to_end(&mut bytes)?;
    ensure!(file.take(1).read_to_end(&mut Vec::new())? == 0, too_large());
    Ok(bytes)
}
