//! Why the home, its keys or its ledger cannot be used.

use std::io;
use std::path::{Path, PathBuf};

use crate::key::KeyError;
use crate::vocabulary::SessionId;
use crate::write::WriteError;

/// Why the home, its keys or its ledger cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    /// The user has no data folder, and none was named.
    #[error("there is no data folder for this user; set VERBATIM_HOME")]
    NoHome,
    /// A file operation failed.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, as it reads after "cannot".
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file has the new journal's name already.
    #[error("{} exists already, and a journal is never overwritten; remove it or name another file", .0.display())]
    Exists(PathBuf),
    /// The journal's place was taken or removed while it was being written.
    #[error("{} was replaced, or its folder removed, while it was being recorded; the journal is saved as {}", path.display(), saved.display())]
    Displaced {
        /// Where it was to be.
        path: PathBuf,
        /// Where it is.
        saved: PathBuf,
    },
    /// The home lists the session, and its journal is not there.
    #[error(
        "the journal of session {session} is out of reach: {cause}; if it has moved, give its new place to `verbatim ledger relink`"
    )]
    OutOfReach {
        /// The session.
        session: SessionId,
        /// Where it was, and what is there now.
        cause: String,
    },
    /// A file claims a session of the ledger, and differs from it.
    #[error("{} cannot stand for its session: {cause}", path.display())]
    NotAsListed {
        /// The file.
        path: PathBuf,
        /// How it differs.
        cause: &'static str,
    },
    /// The signing key cannot be parsed.
    #[error("the signing key in {place} is unusable: {cause}; restore it, or remove it and run `verbatim key rotate`")]
    Key {
        /// The file or variable that holds it.
        place: String,
        /// What is wrong with it.
        cause: KeyError,
    },
    /// The home has recorded before, and its key is gone.
    #[error("the signing key {} is missing from a home that has been used; restore it, supply it with VERBATIM_KEY or VERBATIM_KEY_FILE, or make another with `verbatim key rotate`", .0.display())]
    KeyLost(PathBuf),
    /// The file that the environment names for the key cannot be read.
    #[error("cannot read the signing key in the file that VERBATIM_KEY_FILE names: {0}")]
    KeyFile(io::Error),
    /// The environment supplies a key in two ways.
    #[error("VERBATIM_KEY and VERBATIM_KEY_FILE are both set; unset one")]
    TwoKeys,
    /// A key from the environment cannot be rotated.
    #[error(
        "the signing key is supplied by VERBATIM_KEY or VERBATIM_KEY_FILE; change it there, and keep the old one trusted with `verbatim key trust`"
    )]
    KeySupplied,
    /// The key that signs now cannot be revoked.
    #[error("that key still signs this home's journals; run `verbatim key rotate` first")]
    KeyInUse,
    /// The key with this label is revoked.
    #[error("the key {0} is revoked; use another")]
    Revoked(String),
    /// A line in the list of trusted or revoked keys cannot be parsed.
    #[error("line {line} of {} is unusable: {cause}; correct or remove it", path.display())]
    List {
        /// The list.
        path: PathBuf,
        /// The line's number, from 1.
        line: usize,
        /// What is wrong with it.
        cause: KeyError,
    },
    /// No file or session has this name.
    #[error("`{0}` is neither a file nor a session of this home; `verbatim ls` lists the sessions")]
    NoJournal(String),
    /// `last` was asked for before anything was recorded.
    #[error("nothing has been recorded yet; try `verbatim demo`")]
    NoLast,
    /// Several session ids begin with this text.
    #[error("`{0}` begins more than one session id; give more of it")]
    Ambiguous(String),
    /// The journal cannot be written.
    #[error(transparent)]
    Write(#[from] WriteError),
}

impl HomeError {
    /// Gives a function that adds the action and the path to an I/O error.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}
