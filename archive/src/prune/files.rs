//! Reads the home's files as every step of pruning does.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use verbatim_format::ledger::History;
use verbatim_format::{Journal, Trust, Verdict};

/// Loads a journal, and fails unless it is all that was recorded as far as this home can tell.
pub(crate) fn load_whole(path: &Path, history: &History) -> Result<Journal> {
    ensure!(path.metadata()?.is_file(), "it is not a file");
    let journal = Journal::load(path)?;
    let report = journal.report(&Trust::default());
    ensure!(report.verdict != Verdict::Broken && report.session.is_some(), "it is damaged");
    ensure!(report.verdict != Verdict::Unsupported, "a later release wrote it");
    match history.contradiction_of(path, &report)? {
        Some(cause) => bail!(cause),
        None => Ok(journal),
    }
}

/// Whether another command has an exclusive lock on a file.
pub(super) fn is_locked(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// A file's name without its extension.
pub(super) fn stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

/// What a folder holds, which is nothing if it does not exist.
pub(super) fn paths_in(folder: &Path) -> Result<Vec<PathBuf>> {
    match folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        paths => paths.with_context(|| format!("cannot list {}", folder.display())),
    }
}
