//! What each restore of a session replaced. It is a manifest in the home, and its contents are the session's own.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use verbatim_format::{Home, SessionId, UserError, os};

use crate::entry::Entry;
use crate::manifest::ManifestLine;

/// The folder of the home that has a folder for each session that was restored.
pub const RESTORES: &str = "restores";

/// The list of the read-only folders that the latest run could make writable for a moment.
const READ_ONLY: &str = "read-only";

/// What each path held, where None is nothing.
pub(super) type Replaced = BTreeMap<Vec<u8>, Option<Entry>>;

/// The restores of one session, numbered from 1. Only one command at a time has it open.
pub(super) struct UndoLog {
    folder: PathBuf,
    /// The number of the restore that is now being made.
    pub number: u64,
    /// What a run that was killed had begun to replace. This run takes its number over.
    pub interrupted: Option<Replaced>,
    lock: File,
}

impl Drop for UndoLog {
    /// Closing the file is not enough while a program that is being started has a copy of its descriptor.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

impl UndoLog {
    pub fn open(home: &Home, session: SessionId) -> Result<Self> {
        let folder = home.folder(&format!("{RESTORES}/{session}"))?;
        let cannot_lock = || format!("cannot lock {}", folder.display());
        let lock = os::open_private_file(&folder.join("lock")).with_context(cannot_lock)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another command is restoring this session"),
            locked => locked.with_context(cannot_lock)?,
        }
        let mut log = Self { folder, number: 1, interrupted: None, lock };
        while log.path(log.number, true).exists() {
            log.number += 1;
        }
        log.interrupted = log.read(log.number, false)?;
        Ok(log)
    }

    fn path(&self, number: u64, is_finished: bool) -> PathBuf {
        self.folder.join(format!("{number}{}", if is_finished { "" } else { ".unfinished" }))
    }

    fn read(&self, number: u64, is_finished: bool) -> Result<Option<Replaced>> {
        Self::read_list(&self.path(number, is_finished))
    }

    fn read_list(path: &Path) -> Result<Option<Replaced>> {
        let text = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let lines = ManifestLine::parse_all(&text).map(|line| line.map(|line| (line.path, line.entry)));
        lines.collect::<Option<_>>().with_context(|| format!("{} is damaged", path.display())).map(Some)
    }

    /// What the restore with this number replaced, or had begun to.
    pub fn replaced_by(&self, number: u64) -> Result<Replaced> {
        let unknown =
            || UserError::new(format!("this session has no restore {number}"), "give the number that it printed");
        self.read(number, number != self.number)?.with_context(unknown)
    }

    /// The read-only folders that a killed run may have left writable.
    pub fn read_only_folders(&self) -> Result<Replaced> {
        if self.interrupted.is_none() {
            return Ok(Replaced::new());
        }
        Ok(Self::read_list(&self.folder.join(READ_ONLY))?.unwrap_or_default())
    }

    /// Durably notes what is about to be replaced. Where a killed run had noted something, that is what was there first.
    pub fn begin(&self, mut replaced: Replaced, read_only: Replaced) -> Result<()> {
        self.write_list(&self.folder.join(READ_ONLY), read_only)?;
        replaced.extend(self.interrupted.clone().unwrap_or_default());
        self.write_list(&self.path(self.number, false), replaced)
    }

    fn write_list(&self, path: &Path, list: Replaced) -> Result<()> {
        let mut text = Vec::new();
        for (path, entry) in list {
            ManifestLine { path, entry, change: None }.append_to(&mut text);
        }
        let written = os::replace(path, &text).and_then(|()| os::sync_folder_of(&self.folder));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn finish(&self) -> Result<()> {
        let path = self.path(self.number, true);
        std::fs::rename(self.path(self.number, false), &path)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
