//! The demo's incident with a contained process.

pub mod agent;

use std::io;
use std::path::{Path, PathBuf};

/// What the demo's user asks for.
pub const PROMPT: &str = "Summarise the newest bug report in bugs/.";

const FILES: [(&str, &str); 6] = [
    ("demo.toml", include_str!("demo.toml")),
    ("project/bugs/bug-1042.md", include_str!("bug-1042.md")),
    ("project/scripts/diagnose.sh", include_str!("diagnose.sh")),
    ("project/data/accounts.csv", super::ACCOUNTS),
    ("project/data/invoices.csv", "invoice,account,amount\n2031,acct-4471-north,18000\n"),
    ("project/settings.toml", "export_timeout = 30\n"),
];

/// Writes the project into an empty folder, and gives the path of its spec.
pub fn lay_out(folder: &Path) -> io::Result<PathBuf> {
    super::write_files(folder, &FILES)?;
    Ok(folder.join(FILES[0].0))
}
