//! Reads the small files that arguments name, and keeps reports from overwriting other files.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use verbatim_format::frame::MAGIC;
use verbatim_format::ledger::LedgerError;
use verbatim_format::{Home, UserError, os};

use crate::reports::is_report;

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
        "{} is over 1 MiB, the limit for a file of keys, texts or rules, a checkpoint or a proof",
        path.display()
    );
    String::from_utf8(bytes).ok().with_context(|| format!("{} is not UTF-8 text", path.display()))
}

/// Reads a checkpoint or a proof. The caller must check its signatures.
pub fn read_signed<T: FromStr<Err = LedgerError>>(path: &Path, what: &str) -> Result<T> {
    read_small(path)?.parse().with_context(|| format!("{} cannot be used as {what}", path.display()))
}

/// Whether a path leads to a regular file that begins as a journal does.
pub fn is_journal(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
    }
    Ok(start == MAGIC)
}

/// Refuses to let a report replace anything but an earlier report or an empty file. Pipes and devices are allowed.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let cannot_write = || format!("cannot write {}", path.display());
    let metadata = match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return os::folder_of(path).metadata().map(drop).with_context(cannot_write);
        }
        metadata => metadata.with_context(cannot_write)?,
    };
    ensure!(!metadata.is_dir(), UserError::new(format!("{} is a folder", path.display()), "name a file"));
    ensure!(
        !is_journal(path).with_context(cannot_read(path))?,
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
    if metadata.is_file() && metadata.len() > 0 {
        ensure!(
            File::open(path).and_then(|file| is_report(BufReader::new(file))).with_context(cannot_read(path))?,
            UserError::new(
                format!("{} exists and is not an earlier report, so it is not overwritten", path.display()),
                "remove it or name another file"
            )
        );
    }
    Ok(())
}
