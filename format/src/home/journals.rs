//! Lists the home's journals, and finds the one that a name means.

use std::io;
use std::path::{Path, PathBuf};

use super::folder::Home;
use crate::cbor;
use crate::frame::Frame;
use crate::home_error::HomeError;
use crate::transparency::first_frame;
use crate::vocabulary::{SessionId, Start};

/// A start of an id that has this many digits means its session even if a file has the same name.
const UNMISTAKABLE_DIGITS: usize = 8;

/// The session that a journal says it holds. Nothing is verified.
pub(super) fn claimed_session(path: &Path) -> Option<SessionId> {
    // Opening a pipe would wait for its writer.
    let bytes = path.is_file().then(|| first_frame(path).ok())??;
    let frame = Frame::split(&bytes).next()?;
    cbor::decode::<Start>(frame.payload).map(|start| start.session)
}

/// The session that a file of the home is named after.
pub(super) fn session_in_name(path: &Path) -> Option<SessionId> {
    path.file_stem()?.to_str()?.parse().ok()
}

/// A journal that the home lists, and that is not where it should be.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MissingJournal {
    /// Its session.
    pub session: SessionId,
    /// Where it was.
    pub path: PathBuf,
    /// The session that is there instead, if any.
    pub replaced_by: Option<SessionId>,
    /// Whether it was written outside the home.
    pub is_linked: bool,
}

impl MissingJournal {
    /// Looks at one of [`Home::journals`]. A damaged journal is not missing, since `verify` has a verdict on it.
    pub fn at(listed: &Path) -> Option<Self> {
        let session = session_in_name(listed)?;
        let is_linked = listed.is_symlink();
        let replaced_by = claimed_session(listed).filter(|held| *held != session);
        // A link is made only once its journal has begun, so an empty file there is some other file.
        let is_there = listed.metadata().is_ok_and(|file| file.is_file() && !(is_linked && file.len() == 0));
        (replaced_by.is_some() || !is_there).then(|| Self { session, path: target_of(listed), replaced_by, is_linked })
    }

    /// Says where it was, and what is there now.
    pub fn cause(&self) -> String {
        match self.replaced_by {
            Some(other) => format!("{} now holds session {other}", self.path.display()),
            None => format!("it is no longer at {}", self.path.display()),
        }
    }
}

fn target_of(listed: &Path) -> PathBuf {
    listed.read_link().map_or_else(|_| listed.into(), |target| listed.with_file_name("").join(target))
}

impl Home {
    /// Where the home keeps a session's journal, or the link to it. Nothing need be there.
    pub fn listed_path(&self, session: SessionId) -> PathBuf {
        self.root().join("journals").join(format!("{session}.vbj"))
    }

    /// The home's journals, each named by its session id. Those that were written elsewhere are links, which may
    /// dangle.
    pub fn journals(&self) -> Result<Vec<PathBuf>, HomeError> {
        let folder = self.root().join("journals");
        let entries = match std::fs::read_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => {
                entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>())
            }
        };
        let mut paths = entries.map_err(HomeError::io("list", &folder))?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "vbj"));
        Ok(paths)
    }

    /// Finds the journal that a user means by a file, a session id or a unique start of one, or `last`.
    ///
    /// An id or `last` never gives a journal of another session. A file with such a name can be given as `./NAME`.
    pub fn find_journal(&self, name: &Path) -> Result<PathBuf, HomeError> {
        let text = name.to_string_lossy();
        if text == "last" {
            return match std::fs::read_to_string(self.root().join("last")) {
                Ok(id) => self.find_session(&id),
                Err(_) if name.exists() => Ok(name.into()),
                Err(_) => Err(HomeError::NoLast),
            };
        }
        if text.len() < UNMISTAKABLE_DIGITS && name.exists() {
            return Ok(name.into());
        }
        let is_other_session =
            || text.parse::<SessionId>().is_ok_and(|id| claimed_session(name).is_some_and(|held| held != id));
        match self.find_session(&text) {
            Err(HomeError::NoJournal(_)) if name.exists() && !is_other_session() => Ok(name.into()),
            found => found,
        }
    }

    fn find_session(&self, prefix: &str) -> Result<PathBuf, HomeError> {
        if prefix.is_empty() || !prefix.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(HomeError::NoJournal(prefix.into()));
        }
        let is_meant = |session: &SessionId| session.to_string().starts_with(prefix);
        let journals = self.journals()?;
        let mut sessions: Vec<_> = journals
            .iter()
            .filter_map(|path| session_in_name(path).or_else(|| claimed_session(path)))
            .filter(is_meant)
            .collect();
        sessions.sort();
        sessions.dedup();
        let session = match sessions[..] {
            [session] => session,
            [] => prefix.parse().map_err(|_| HomeError::NoJournal(prefix.into()))?,
            _ => return Err(HomeError::Ambiguous(prefix.into())),
        };
        let listed = self.listed_path(session);
        let missing = MissingJournal::at(&listed);
        let is_held = |path: &&PathBuf| claimed_session(path) == Some(session);
        match missing {
            None => Ok(target_of(&listed)),
            Some(missing) => match journals.iter().find(is_held) {
                Some(renamed) => Ok(target_of(renamed)),
                None if sessions.is_empty() => Err(HomeError::NoJournal(prefix.into())),
                None => Err(HomeError::OutOfReach { session, cause: missing.cause() }),
            },
        }
    }
}
