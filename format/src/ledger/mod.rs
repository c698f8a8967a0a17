//! The home's list of every opening and seal, as a transparency log. `docs/reference/ledger-format.md` specifies the files.
//!
//! Recording only appends a line. The tree is worked out when someone asks for a checkpoint or a proof.

mod entry;
mod history;
mod note;
mod survey;
mod tree;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

pub use self::entry::{Entry, Event, opening_head};
pub use self::history::{History, Standing};
pub use self::note::{Checkpoint, Proof, TreeHead};
pub use self::survey::{Finding, State, Survey, SurveyVerdict};
use crate::{HomeError, SessionId, SigningKey, os};

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the signature by {0} does not match, so the text was changed after it was signed")]
    BadSignature(String),
    #[error("no trusted key has signed it; pass the recorder's key with --key")]
    UnknownSigner,
    #[error("its signer {0} is revoked, and it is not the checkpoint that was named with `verbatim key revoke`")]
    RevokedSigner(String),
    #[error(
        "that key is revoked already, and this checkpoint could vouch for more of its journals; \
         if you had it before the key was lost, remove the key's line from {} and revoke it again",
        .0.display()
    )]
    RevokedAlready(PathBuf),
    #[error("the witness {0} has not cosigned it")]
    NotCosigned(String),
    #[error(
        "the checkpoint is of the ledger {0}, which this home does not have; away from the recorder's home, \
         check a proof from `verbatim ledger prove` with `verbatim verify --proof`"
    )]
    OtherLedger(String),
    /// History is not what was signed.
    #[error("{0}")]
    Conflict(String),
    #[error("the checkpoint covers no seal of session {0}")]
    NotCovered(SessionId),
    #[error("the proof is for session {0}, and this journal is another")]
    OtherSession(SessionId),
    #[error("the proof leads to another checkpoint; ask for one made with `verbatim ledger prove --checkpoint`")]
    OtherCheckpoint,
    #[error("{} does not begin as a journal does, so the ledger says nothing of it; leave it out", .0.display())]
    NoJournal(PathBuf),
    #[error("the ledger is empty, since nothing has been recorded yet; try `verbatim demo`")]
    Empty,
    #[error(transparent)]
    Home(#[from] HomeError),
}

#[derive(Clone, Debug)]
pub struct Ledger {
    folder: PathBuf,
}

/// Opened before a journal is, so that a ledger which cannot be written leaves no journal behind.
pub(crate) struct Appender {
    path: PathBuf,
    file: File,
}

impl Appender {
    /// Returns once the entry is durable. What it speaks of must be durable already.
    pub fn append(&self, entry: Entry) -> Result<(), HomeError> {
        let append = |mut file: &File| {
            file.lock()?;
            // Part of an entry is what a crash or a full disk left, and was never in the tree.
            let placed = whole_length(file).and_then(|end| file.seek(SeekFrom::Start(end)));
            let written = placed.and_then(|_| file.write_all(entry.line().as_bytes()));
            file.unlock()?;
            written.and_then(|()| file.sync_data())
        };
        append(&self.file).map_err(HomeError::io("add to the ledger", &self.path))
    }
}

fn whole_length(file: &File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    Ok(length - length % Entry::LEN as u64)
}

fn read_entries(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    file.lock_shared()?;
    let length = whole_length(&file)?;
    file.unlock()?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Ledger {
    pub(crate) fn at(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub(crate) fn exists(&self) -> bool {
        self.folder.join("origin").exists()
    }

    /// `origin` names the ledger if it is new.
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

    /// Writes nothing.
    pub fn read(&self) -> Result<History, HomeError> {
        let (origin, path) = (os::read_text_if_present(&self.folder.join("origin"))?, self.folder.join("entries"));
        let entries = match read_entries(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(HomeError::io("read the ledger", &path))?,
        };
        Ok(History::new(origin.map(|origin| origin.trim().into()), &entries))
    }

    /// The newest checkpoint that this home has signed. Read it before the history, which may grow meanwhile.
    pub fn last_checkpoint(&self) -> Result<Option<Checkpoint>, HomeError> {
        let path = self.folder.join("checkpoint");
        let unusable = |error: LedgerError| HomeError::io("read", &path)(io::Error::other(error.to_string()));
        os::read_text_if_present(&path)?.map(|text| text.parse().map_err(unusable)).transpose()
    }

    /// The history, unless it contradicts what this home has signed, and made durable so that no crash can either.
    pub fn settled(&self) -> Result<History, LedgerError> {
        let (last, history) = (self.last_checkpoint()?, self.read()?);
        last.map_or(Ok(()), |last| history.extends(&last.tree))?;
        if history.size() > 0 {
            let path = self.folder.join("entries");
            File::open(&path).and_then(|file| file.sync_data()).map_err(HomeError::io("sync", &path))?;
        }
        Ok(history)
    }

    /// Signs the tree as it is now. Cosignatures are kept for as long as it does not grow.
    pub fn checkpoint(&self, key: &SigningKey) -> Result<(History, Checkpoint), LedgerError> {
        let _lock = self.lock()?;
        let history = self.settled()?;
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

    /// Not the lock that recording takes, which signing must never hold up.
    fn lock(&self) -> Result<File, LedgerError> {
        if !self.folder.exists() {
            return Err(LedgerError::Empty);
        }
        Ok(os::lock(&self.folder.join("lock"))?)
    }

    fn store(&self, checkpoint: &Checkpoint) -> Result<(), HomeError> {
        let path = self.folder.join("checkpoint");
        os::replace(&path, checkpoint.to_string().as_bytes()).map_err(HomeError::io("write", &path))
    }
}
