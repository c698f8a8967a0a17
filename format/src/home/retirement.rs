//! Takes sessions out of the home, and tells when something that the home keeps may be in use.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;

use super::folder::Home;
use super::journals::{claimed_session, session_in_name};
use crate::home_error::HomeError;
use crate::transparency::{History, LedgerError, Retirement};
use crate::vocabulary::SessionId;

impl Home {
    /// Takes a shared lock on the home, which keeps [`Self::lock_if_idle`] from succeeding until the file is dropped.
    pub(super) fn lock_in_use(&self) -> Result<File, HomeError> {
        let root = self.folder("")?;
        File::open(&root).and_then(|file| file.lock_shared().map(|()| file)).map_err(HomeError::io("lock", &root))
    }

    /// Locks the home, unless a session is being recorded or prepared. One that starts waits until the file is dropped.
    pub fn lock_if_idle(&self) -> Result<Option<File>, HomeError> {
        let file = File::open(self.root()).map_err(HomeError::io("lock", self.root()))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(HomeError::io("lock", self.root())(error)),
        }
    }

    /// The sessions that the home lists or that its ledger has, whether or not their journals are there.
    pub fn known_sessions(&self, history: &History) -> Result<BTreeSet<SessionId>, HomeError> {
        let journals = self.journals()?;
        Ok(journals.iter().filter_map(|path| session_in_name(path)).chain(history.sessions().iter().copied()).collect())
    }

    /// The one of `known` that a user means by an id or a unique start of one, by `last`, or by a journal's file.
    pub fn session_named(&self, name: &Path, known: &BTreeSet<SessionId>) -> Result<SessionId, HomeError> {
        let prefix = match name.to_string_lossy() {
            text if text == "last" => {
                std::fs::read_to_string(self.root().join("last")).map_err(|_| HomeError::NoLast)?
            }
            text => text.into_owned(),
        };
        let mut meant = known.iter().filter(|session| !prefix.is_empty() && session.to_string().starts_with(&prefix));
        let in_file = claimed_session(name).filter(|session| known.contains(session));
        match (meant.next().copied(), meant.next()) {
            (None, _) => in_file.ok_or_else(|| HomeError::NoJournal(prefix.clone())),
            (Some(session), None) if in_file.is_none_or(|held| held == session) => Ok(session),
            _ => Err(HomeError::Ambiguous(prefix.clone())),
        }
    }

    /// Signs the retirements into the ledger, and only then calls `remove`, while no survey runs.
    ///
    /// A session that is retired already gets no second entry, and one that the ledger never listed gets none.
    pub fn retire<T>(&self, retirements: &[Retirement], remove: impl FnOnce() -> T) -> Result<T, LedgerError> {
        let ledger = self.ledger();
        let _lock = ledger.lock_folder(File::lock)?;
        let history = ledger.durable_history()?;
        let retired = ledger.retirements(&history, &self.trust()?);
        let is_new =
            |new: &Retirement| history.listings.contains_key(&new.session) && !retired.contains_key(&new.session);
        let new: Vec<_> = retirements.iter().copied().filter(is_new).collect();
        if !new.is_empty() {
            ledger.add_retirements(&history, &new, &self.signing_key()?)?;
        }
        Ok(remove())
    }

    /// Removes a session's journal from the home, or only the link if it was written elsewhere. A file that holds
    /// another session stays, since it may be that one's only copy.
    pub fn unlist(&self, session: SessionId) -> Result<(), HomeError> {
        let listed = self.listed_path(session);
        if !listed.is_symlink() && claimed_session(&listed).is_some_and(|held| held != session) {
            return Ok(());
        }
        match std::fs::remove_file(&listed) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(HomeError::io("remove", &listed)),
        }
    }
}
