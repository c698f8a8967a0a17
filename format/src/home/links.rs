//! The home's links to journals that were written elsewhere.

use std::path::Path;

use super::folder::Home;
use super::journals::{claimed_session, session_in_name};
use crate::check::{Verdict, verify};
use crate::home_error::HomeError;
use crate::os;
use crate::transparency::{History, opening_head};
use crate::trust::Trust;
use crate::vocabulary::SessionId;

/// Whether this is a link of the home that no longer leads to its session.
fn is_stale(listed: &Path) -> bool {
    listed.is_symlink() && session_in_name(listed).is_some_and(|session| claimed_session(listed) != Some(session))
}

impl Home {
    /// Points the home's link for a session at `path`. It replaces only a link.
    pub(super) fn link(&self, session: SessionId, path: &Path) -> Result<(), HomeError> {
        let listed = self.listed_path(session);
        let real = path.canonicalize().map_err(HomeError::io("find", path))?;
        if listed.canonicalize().is_ok_and(|target| target == real) {
            return Ok(());
        }
        if listed.is_symlink() {
            std::fs::remove_file(&listed).map_err(HomeError::io("remove", &listed))?;
        }
        os::symlink(&real, &listed).map_err(HomeError::io("create", &listed))
    }

    /// Lists a moved journal at its new place. Gives its session, or None if the home was not missing it.
    pub fn relink(&self, path: &Path, history: &History) -> Result<Option<SessionId>, HomeError> {
        let Some(session) = claimed_session(path) else { return Ok(None) };
        let listed = self.listed_path(session);
        let is_missing = is_stale(&listed) || listed.symlink_metadata().is_err();
        let Some(entries) = history.listings.get(&session).filter(|_| is_missing) else { return Ok(None) };
        let report = verify(path, &Trust::default(), |_| ()).map_err(HomeError::io("read", path))?;
        let opening = opening_head(path).map_err(HomeError::io("read", path))?;
        let damage = (report.verdict == Verdict::Broken).then_some("it is damaged");
        if let Some(cause) = damage.or(entries.contradiction(opening, report.head)) {
            return Err(HomeError::NotAsListed { path: path.into(), cause });
        }
        self.folder("journals")?;
        self.link(session, path).map(|()| Some(session))
    }

    /// The sessions whose links no longer lead to them.
    pub fn stale_links(&self) -> Result<Vec<SessionId>, HomeError> {
        let journals = self.journals()?;
        let mut sessions: Vec<_> =
            journals.iter().filter(|path| is_stale(path)).filter_map(|path| session_in_name(path)).collect();
        sessions.sort();
        Ok(sessions)
    }

    /// Removes a session's link if it is stale. The ledger keeps the session, and no journal is removed.
    pub fn forget(&self, session: SessionId) -> Result<(), HomeError> {
        let listed = self.listed_path(session);
        if is_stale(&listed) { std::fs::remove_file(&listed).map_err(HomeError::io("remove", &listed)) } else { Ok(()) }
    }
}
