//! Reads the small files that arguments name, and guards against overwriting evidence.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use verbatim_format::frame::MAGIC;
use verbatim_format::ledger::LedgerError;
use verbatim_format::{Home, UserError};

/// The context for an error in reading this file.
pub fn cannot_read(path: &Path) -> impl FnOnce() -> String {
    move || format!("cannot read {}", path.display())
}

/// Reads a text file of at most 1 MiB.
pub fn read_small(path: &Path) -> Result<String> {
    const LIMIT: usize = 1 << 20;
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LIMIT as u64 + 1).read_to_end(&mut bytes));
    ensure!(
        read.with_context(cannot_read(path))? <= LIMIT,
        "{} is over 1 MiB, too large for keys, texts, a checkpoint or a proof",
        path.display()
    );
    String::from_utf8(bytes).ok().with_context(|| format!("{} is not UTF-8 text", path.display()))
}

/// Reads a checkpoint or a proof. The caller must check its signatures.
pub fn read_signed<T: FromStr<Err = LedgerError>>(path: &Path, what: &str) -> Result<T> {
    read_small(path)?.parse().with_context(|| format!("{} cannot be used as {what}", path.display()))
}

/// Refuses to let a report replace a journal, the signing key or any file in Verbatim's home.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let mut start = [0; MAGIC.len()];
    let is_journal =
        path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == MAGIC;
    ensure!(
        !is_journal,
        UserError::new(
            format!("{} is a journal, and a journal is never overwritten", path.display()),
            "name another file"
        )
    );
    let home = Home::from_environment()?;
    let mut protected =
        home.key_files().into_iter().chain([home.root().into()]).filter_map(|path| path.canonicalize().ok());
    let is_protected = path.canonicalize().is_ok_and(|real| protected.any(|protected| real.starts_with(protected)));
    ensure!(
        !is_protected,
        UserError::new(
            format!("{} is the signing key or part of Verbatim's home", path.display()),
            "name another file"
        )
    );
    Ok(())
}
