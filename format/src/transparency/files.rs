//! The ledger's files: appending entries, reading them, and keeping the last checkpoint and the notes of
//! retirements.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::checkpoint::Checkpoint;
use super::error::LedgerError;
use super::history::History;
use super::retirement::{Retirement, RetirementNote};
use crate::check::Report;
use crate::home_error::HomeError;
use crate::key::SigningKey;
use crate::ledger_entry::{LedgerEntry, LedgerEvent, opening_head};
use crate::trust::Trust;
use crate::vocabulary::{Digest, SessionId};
use crate::{home_files, os};

/// The folder that holds a ledger.
#[derive(Clone, Debug)]
pub struct Ledger {
    folder: PathBuf,
}

/// A retirement that a trusted key has signed into the ledger.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ListedRetirement {
    /// What was signed.
    #[serde(flatten)]
    pub retirement: Retirement,
    /// The position of its entry, from 0.
    pub index: u64,
}

/// Adds entries. It is opened before a journal is, so that a ledger which cannot be written leaves no journal behind.
pub(crate) struct Appender {
    path: PathBuf,
    file: File,
}

impl Appender {
    /// Returns once the entry is durable. The journal's frames that it names must be durable already.
    pub fn append(&self, entry: LedgerEntry) -> Result<(), HomeError> {
        self.append_lines(&entry.line())
    }

    fn append_lines(&self, lines: &str) -> Result<(), HomeError> {
        let append = |mut file: &File| {
            if !os::is_at(file, &self.path) {
                return Err(io::Error::other("it was removed or replaced during the session"));
            }
            file.lock()?;
            // A partial entry was left by a crash or a full disk. It was never in the tree, so it is overwritten.
            let placed = whole_length(file).and_then(|end| file.seek(SeekFrom::Start(end)));
            let written = placed.and_then(|_| file.write_all(lines.as_bytes()));
            file.unlock()?;
            written.and_then(|()| file.sync_data())
        };
        append(&self.file).map_err(HomeError::io("add to the ledger", &self.path))
    }
}

fn whole_length(file: &File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    Ok(length - length % LedgerEntry::LEN as u64)
}

fn read_entries(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    file.lock_shared()?;
    let length = whole_length(&file)?;
    file.unlock()?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl History {
    /// How the journal at a path, of which this is the report, differs from what is listed of its session.
    pub fn contradiction_of(&self, path: &Path, report: &Report) -> io::Result<Option<&'static str>> {
        Ok(self.contradiction(opening_head(path)?, report))
    }
}

impl Ledger {
    pub(crate) fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub(crate) fn exists(&self) -> bool {
        self.folder.join("origin").exists()
    }

    /// Opens the ledger for appending. `origin` names the ledger if it is new.
    pub(crate) fn appender(&self, origin: impl FnOnce() -> String) -> Result<Appender, HomeError> {
        let path = self.folder.join("entries");
        let open = || {
            if !self.exists() {
                os::create_private_folder(&self.folder)?;
                os::open_private_file(&path)?;
                os::sync_folder_of(&self.folder)?;
                let named = os::write_new(&self.folder.join("origin"), format!("{}\n", origin()).as_bytes());
                // Another process may have been first.
                named
                    .or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
            }
            os::open_private_file(&path)
        };
        let file = open().map_err(HomeError::io("open the ledger", &path))?;
        Ok(Appender { path, file })
    }

    /// Reads all the entries, and writes nothing.
    pub fn read(&self) -> Result<History, HomeError> {
        let origin = home_files::read_text_if_present(&self.folder.join("origin"))?;
        let path = self.folder.join("entries");
        let entries = match read_entries(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(HomeError::io("read the ledger", &path))?,
        };
        Ok(History::new(origin.map(|origin| origin.trim().into()), &entries))
    }

    /// The newest checkpoint that this home has signed. Read it before the history, which may grow meanwhile.
    pub(crate) fn last_checkpoint(&self) -> Result<Option<Checkpoint>, HomeError> {
        let path = self.folder.join("checkpoint");
        let unusable = |error: LedgerError| HomeError::io("read", &path)(io::Error::other(error.to_string()));
        home_files::read_text_if_present(&path)?.map(|text| text.parse().map_err(unusable)).transpose()
    }

    /// Reads the history, and fails if it contradicts the last checkpoint that this home signed. The entries are
    /// synced, so that no crash can lose one that is about to be signed.
    pub(crate) fn durable_history(&self) -> Result<History, LedgerError> {
        self.durable_history_after(None)
    }

    /// A history that was read `earlier` is not read again unless the ledger has grown.
    fn durable_history_after(&self, earlier: Option<History>) -> Result<History, LedgerError> {
        let last = self.last_checkpoint()?;
        let path = self.folder.join("entries");
        let is_current = |history: &History| {
            path.metadata().is_ok_and(|entries| entries.len() == history.size() * LedgerEntry::LEN as u64)
        };
        let history = earlier.filter(is_current).map_or_else(|| self.read(), Ok)?;
        last.map_or(Ok(()), |last| history.extends(&last.tree))?;
        if history.size() > 0 {
            File::open(&path).and_then(|file| file.sync_data()).map_err(HomeError::io("sync", &path))?;
        }
        Ok(history)
    }

    /// Signs the tree as it is now. Cosignatures are kept for as long as it does not grow.
    pub fn checkpoint(&self, key: &SigningKey) -> Result<(History, Checkpoint), LedgerError> {
        self.checkpoint_after(None, key)
    }

    /// Does the same as [`Self::checkpoint`], for a caller that may have read the history already.
    pub fn checkpoint_after(
        &self,
        earlier: Option<History>,
        key: &SigningKey,
    ) -> Result<(History, Checkpoint), LedgerError> {
        let _lock = self.lock()?;
        let history = self.durable_history_after(earlier)?;
        let origin = history.origin.as_deref().ok_or(LedgerError::Empty)?;
        let mut checkpoint = Checkpoint::sign(origin, history.tree(), key);
        if let Some(last) = self.last_checkpoint()? {
            checkpoint.merge(&last);
        }
        self.store(&checkpoint)?;
        Ok((history, checkpoint))
    }

    /// Stores the cosignatures of a checkpoint, unless a newer one has been signed meanwhile.
    pub fn keep_cosignatures(&self, cosigned: &Checkpoint) -> Result<(), LedgerError> {
        let _lock = self.lock()?;
        let Some(mut last) = self.last_checkpoint()? else { return Ok(()) };
        last.merge(cosigned);
        Ok(self.store(&last)?)
    }

    /// Waits for a lock on the folder, if there is one. Retiring takes it exclusively and a survey shares it, so that
    /// a survey never misses a journal whose retirement it has not read.
    pub(crate) fn lock_folder(&self, lock: fn(&File) -> io::Result<()>) -> Result<Option<File>, HomeError> {
        match File::open(&self.folder).and_then(|file| lock(&file).map(|()| file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            locked => locked.map(Some).map_err(HomeError::io("lock", &self.folder)),
        }
    }

    fn note_path(&self, digest: &Digest) -> PathBuf {
        self.folder.join("retirements").join(digest.to_string())
    }

    /// Returns once the signed note is durable, and then its entries.
    pub(crate) fn add_retirements(
        &self,
        history: &History,
        retirements: &[Retirement],
        key: &SigningKey,
    ) -> Result<(), LedgerError> {
        let origin = history.origin.as_deref().ok_or(LedgerError::Empty)?;
        let lines = self.store_note(origin, retirements, key)?;
        Ok(self.appender(|| origin.into())?.append_lines(&lines)?)
    }

    /// Adds a new session's opening, seal and retirement in one write, so that it is never listed and not retired.
    pub(crate) fn add_retired(
        &self,
        opening: LedgerEntry,
        seal: LedgerEntry,
        key: &SigningKey,
    ) -> Result<(), LedgerError> {
        let origin = home_files::read_text_if_present(&self.folder.join("origin"))?.ok_or(LedgerError::Empty)?;
        let origin = origin.trim();
        let retirement = self.store_note(origin, &[Retirement { session: seal.session, was_lost: false }], key)?;
        Ok(self.appender(|| origin.into())?.append_lines(&[opening.line(), seal.line(), retirement].concat())?)
    }

    /// Makes the signed note durable, and gives the lines of its entries.
    fn store_note(&self, origin: &str, retirements: &[Retirement], key: &SigningKey) -> Result<String, HomeError> {
        let note = RetirementNote::sign(origin, retirements, key);
        let head = Digest::of(note.as_bytes());
        let path = self.note_path(&head);
        let folder = os::folder_of(&path);
        os::create_private_folder(folder)
            .and_then(|()| os::sync_folder_of(folder))
            .and_then(|()| os::replace(&path, note.as_bytes()))
            .map_err(HomeError::io("write", &path))?;
        let line = |retired: &Retirement| LedgerEntry { event: retired.event(), session: retired.session, head }.line();
        Ok(retirements.iter().map(line).collect())
    }

    /// The first retirement of each session that a trusted key has signed. An entry whose note is missing, changed or
    /// signed by another key says nothing.
    pub fn retirements(&self, history: &History, trust: &Trust) -> HashMap<SessionId, ListedRetirement> {
        let mut notes = HashMap::new();
        let mut retired = HashMap::new();
        for &(index, LedgerEntry { event, session, head }) in &history.claimed_retirements {
            let note = notes.entry(head).or_insert_with(|| self.trusted_note(&head, history, trust));
            if note.as_ref().is_some_and(|(note, end)| index < *end && note.events.get(&session) == Some(&event)) {
                let retirement = Retirement { session, was_lost: event == LedgerEvent::Lost };
                retired.entry(session).or_insert(ListedRetirement { retirement, index });
            }
        }
        retired
    }

    /// A note of this ledger by a trusted key, and how many entries that key is trusted for.
    fn trusted_note(&self, digest: &Digest, history: &History, trust: &Trust) -> Option<(RetirementNote, u64)> {
        let path = Some(self.note_path(digest)).filter(|path| path.is_file())?;
        let text = home_files::read_text_if_present(&path).ok()??;
        let note = RetirementNote::open(&text).filter(|_| Digest::of(text.as_bytes()) == *digest)?;
        let end = match trust.revocation(&note.signer) {
            Some(revocation) => history.extends(&revocation.tree).map_or(0, |()| revocation.tree.size),
            None => u64::MAX,
        };
        (history.origin.as_ref() == Some(&note.origin) && trust.keys().contains(&note.signer)).then_some((note, end))
    }

    /// Takes the lock for signing. Recording uses another lock, so that signing never holds it up.
    fn lock(&self) -> Result<File, LedgerError> {
        if !self.folder.exists() {
            return Err(LedgerError::Empty);
        }
        Ok(home_files::lock(&self.folder.join("lock"))?)
    }

    fn store(&self, checkpoint: &Checkpoint) -> Result<(), HomeError> {
        let path = self.folder.join("checkpoint");
        os::replace(&path, checkpoint.to_string().as_bytes()).map_err(HomeError::io("write", &path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_covers_entries_that_came_after_the_history_was_read() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::at(folder.path().join("ledger"));
        let appender = ledger.appender(|| "test".into()).unwrap();
        // A power cut leaves such an entry, and it counts like any other.
        let entry = "\0".repeat(LedgerEntry::LEN);
        appender.append_lines(&entry).unwrap();
        let earlier = ledger.read().unwrap();
        appender.append_lines(&entry).unwrap();
        let key = SigningKey::from_seed("test", &[1; 32]);
        let (_, checkpoint) = ledger.checkpoint_after(Some(earlier), &key).unwrap();
        assert_eq!(checkpoint.tree.size, 2);
    }
}
