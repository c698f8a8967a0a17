//! What a home knows of how a session ended, and of the sessions that carried it on.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::folder::Home;
use crate::frame::Frame;
use crate::home_error::HomeError;
use crate::transparency::first_frame;
use crate::vocabulary::{Digest, SessionId, Start};
use crate::{cbor, os};

/// Holds an empty file `PARENT.CHILD` for each continuation, which outlasts a journal that is moved or deleted.
const FOLDER: &str = "continuations";

/// The session that a journal carries on, and the journal's own. Nothing is verified.
fn parent_and_child(journal: &Path) -> Option<(SessionId, SessionId)> {
    let bytes = first_frame(journal.is_file().then_some(journal)?).ok()?;
    let start: Start = cbor::decode(Frame::split(&bytes).next()?.payload)?;
    Some((start.parent?.session, start.session))
}

impl Home {
    /// Takes the lock on resuming a session, which is held until the file is dropped. Gives None if it is taken.
    pub fn lock_for_resuming(&self, session: SessionId) -> Result<Option<File>, HomeError> {
        let path = self.folder(FOLDER)?.join(format!("{session}.lock"));
        let file = os::open_private_file(&path).map_err(HomeError::io("lock", &path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(HomeError::io("lock", &path)(error)),
        }
    }

    /// Notes durably that `child` is a fork or resumption of `parent`.
    pub fn add_continuation(&self, parent: SessionId, child: SessionId) -> Result<(), HomeError> {
        let folder = self.folder(FOLDER)?;
        let path = folder.join(format!("{parent}.{child}"));
        os::sync_folder_of(&folder).and_then(|()| os::write_new(&path, &[])).map_err(HomeError::io("write", &path))
    }

    /// The forks and resumptions of a session that were noted here, or that the home's journals show.
    pub fn continuations(&self, session: SessionId) -> Result<BTreeSet<SessionId>, HomeError> {
        let folder = self.folder(FOLDER)?;
        let names = folder.read_dir().and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
        let names = names.map_err(HomeError::io("list", &folder))?;
        let prefix = format!("{session}.");
        let noted = names.iter().filter_map(|entry| entry.file_name().to_str()?.strip_prefix(&prefix)?.parse().ok());
        let journals = self.journals()?;
        let shown = journals.iter().filter_map(|path| parent_and_child(path)).filter(|(parent, _)| *parent == session);
        Ok(shown.map(|(_, child)| child).chain(noted).collect())
    }

    /// The chain head with which the ledger says that a session was sealed.
    pub fn sealed_head(&self, session: SessionId) -> Result<Option<Digest>, HomeError> {
        let history = self.ledger().read()?;
        Ok(history.listings.get(&session).and_then(|listing| listing.seal).map(|(_, entry)| entry.head))
    }

    /// Where a session's journal was last known to be. The file may be gone, or hold another session by now.
    pub fn last_known_path(&self, session: SessionId) -> PathBuf {
        let listed = self.listed_path(session);
        listed.read_link().unwrap_or(listed)
    }
}
