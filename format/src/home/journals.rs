//! Starts journals in the home, and finds them again.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::folder::Home;
use crate::home_error::HomeError;
use crate::os;
use crate::transparency::{Appender, LedgerEntry, LedgerEvent, opening_head};
use crate::vocabulary::{EndReason, SessionId};
use crate::write::{Opening, Writer};

/// A journal that is being written.
pub struct Recording {
    /// Its writer.
    pub writer: Arc<Writer>,
    /// Its file.
    pub path: PathBuf,
    ledger: Appender,
}

impl Recording {
    /// Seals the journal, and then adds the seal to the ledger.
    pub fn seal(&self, reason: EndReason) -> Result<(), HomeError> {
        let head = self.writer.seal(reason)?.head;
        self.ledger.append(LedgerEntry { event: LedgerEvent::Seal, session: self.writer.start().session, head })
    }
}

impl Home {
    pub(crate) fn listed_path(&self, session: SessionId) -> PathBuf {
        self.root().join("journals").join(format!("{session}.vbj"))
    }

    /// Starts a journal at `output`, or in the home. Either way the home can find it by its session id.
    pub fn record(&self, output: Option<&Path>, opening: Opening) -> Result<Recording, HomeError> {
        let key = self.signing_key()?;
        let session = opening.session;
        self.folder("journals")?;
        let ledger = self.ledger().appender(|| self.new_origin(key.public()))?;
        let listed = self.listed_path(session);
        let path = output.map_or_else(|| listed.clone(), Path::to_path_buf);
        let writer = Writer::create(&path, opening, key).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => HomeError::Exists(path.clone()),
            _ => HomeError::io("create the journal", &path)(error),
        })?;
        if output.is_some() {
            path.canonicalize()
                .and_then(|real| os::symlink(&real, &listed))
                .map_err(HomeError::io("create", &listed))?;
        }
        // The journal is durable by now, so that no crash leaves an entry for one that never was.
        let head = opening_head(&path).and_then(|head| head.ok_or(io::ErrorKind::UnexpectedEof.into()));
        let event = if output.is_some() { LedgerEvent::Away } else { LedgerEvent::Open };
        ledger.append(LedgerEntry { event, session, head: head.map_err(HomeError::io("read", &path))? })?;
        let draft = self.root().join(format!("last.{session}"));
        let last = self.root().join("last");
        std::fs::write(&draft, session.to_string())
            .and_then(|()| std::fs::rename(&draft, &last))
            .map_err(HomeError::io("write", &last))?;
        Ok(Recording { writer, path, ledger })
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
    pub fn find_journal(&self, name: &Path) -> Result<PathBuf, HomeError> {
        if name.exists() {
            return Ok(name.into());
        }
        let prefix = match name.to_string_lossy() {
            last if last == "last" => {
                std::fs::read_to_string(self.root().join("last")).map_err(|_| HomeError::NoLast)?
            }
            prefix => prefix.into_owned(),
        };
        let mut found = self.journals()?;
        found.retain(|path| {
            !prefix.is_empty() && path.file_stem().is_some_and(|id| id.to_string_lossy().starts_with(&prefix))
        });
        match &found[..] {
            [path] => Ok(std::fs::read_link(path).unwrap_or_else(|_| path.clone())),
            [] => Err(HomeError::NoJournal(prefix)),
            _ => Err(HomeError::Ambiguous(prefix)),
        }
    }
}
