//! Starts journals in the home, and delivers them when they end.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::context;
use super::folder::Home;
use crate::home_error::HomeError;
use crate::os;
use crate::transparency::{Appender, LedgerEntry, LedgerEvent, opening_head};
use crate::vocabulary::{EndReason, SessionId};
use crate::write::{JournalFile, Opening, Writer};

/// A journal that is being written.
pub struct Recording {
    /// Its writer.
    pub writer: Arc<Writer>,
    /// Its file.
    pub path: PathBuf,
    file: Arc<JournalFile>,
    home: Home,
    /// None for a draft.
    ledger: Option<Appender>,
    _in_use: File,
}

impl Recording {
    /// Seals the journal, and then adds the seal to the ledger. It succeeds only if the whole journal is at `path`.
    pub fn seal(&self, reason: EndReason) -> Result<(), HomeError> {
        let sealed = self.writer.seal(reason);
        let Some(ledger) = &self.ledger else {
            sealed?;
            return self.file.copy_to(&mut io::sink()).map_err(HomeError::io("finish the journal", &self.path));
        };
        let delivered = self.deliver();
        let entry = LedgerEntry { event: LedgerEvent::Seal, session: self.writer.start().session, head: sealed?.head };
        delivered.and(ledger.append(entry))
    }

    /// Writes the journal again if it was removed or moved. If that cannot be done, it is saved in the home.
    fn deliver(&self) -> Result<(), HomeError> {
        let session = self.writer.start().session;
        let listed = self.home.listed_path(session);
        if self.file.is_at(&self.path) {
            self.file.copy_to(&mut io::sink()).map_err(HomeError::io("finish the journal", &self.path))?;
        } else {
            self.home.folder("journals")?;
            if self.save_at(&self.path).is_err() {
                let saved = self.save_in_home(session).map_err(HomeError::io("save the displaced journal", &self.path));
                return Err(HomeError::Displaced { path: self.path.clone(), saved: saved? });
            }
        }
        if self.path == listed { Ok(()) } else { self.home.link(session, &self.path) }
    }

    fn save_at(&self, path: &Path) -> io::Result<()> {
        os::write_new_with(path, |draft| self.file.copy_to(draft))
    }

    fn save_in_home(&self, session: SessionId) -> io::Result<PathBuf> {
        let listed = self.home.listed_path(session);
        let path = if listed == self.path { listed.with_extension("saved.vbj") } else { listed };
        if path.is_symlink() {
            std::fs::remove_file(&path)?;
        }
        self.save_at(&path).map(|()| path)
    }
}

impl Home {
    /// Starts a journal at `output`, or in the home. Either way the home can find it by its session id.
    pub fn record(&self, output: Option<&Path>, opening: Opening) -> Result<Recording, HomeError> {
        let key = self.signing_key()?;
        let session = opening.session;
        self.folder("journals")?;
        let in_use = self.lock_in_use()?;
        let ledger = self.ledger().appender(|| self.new_origin(key.public()))?;
        let path = output.map_or_else(|| self.listed_path(session), Path::to_path_buf);
        let folder = opening.folder.clone();
        let (writer, file) = Writer::create_with_file(&path, opening, key).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => HomeError::Exists(path.clone()),
            _ => HomeError::io("create the journal", &path)(error),
        })?;
        if output.is_some() {
            self.link(session, &path).inspect_err(|_| drop(std::fs::remove_file(&path)))?;
        }
        // The journal is durable by now, so that no crash leaves an entry for one that never was.
        let head = opening_head(&path).and_then(|head| head.ok_or(io::ErrorKind::UnexpectedEof.into()));
        let event = if output.is_some() { LedgerEvent::Away } else { LedgerEvent::Open };
        ledger.append(LedgerEntry { event, session, head: head.map_err(HomeError::io("read", &path))? })?;
        self.set_last(session)?;
        context::write(&writer, folder)?;
        Ok(Recording { writer, path, file, home: self.clone(), ledger: Some(ledger), _in_use: in_use })
    }

    /// Starts a journal that the home does not list. The caller may pass it to [`Self::add_draft`], and must remove it.
    pub fn record_draft(&self, opening: Opening) -> Result<Recording, HomeError> {
        let key = self.signing_key()?;
        let in_use = self.lock_in_use()?;
        // A ledger that cannot be written is found before any call is paid for.
        self.ledger().appender(|| self.new_origin(key.public()))?;
        let path = self.folder("drafts")?.join(format!("{}.vbj", opening.session));
        let folder = opening.folder.clone();
        let created = Writer::create_with_file(&path, opening, key);
        let (writer, file) = created.map_err(HomeError::io("create the journal", &path))?;
        context::write(&writer, folder)?;
        Ok(Recording { writer, path, file, home: self.clone(), ledger: None, _in_use: in_use })
    }

    /// Makes `last` mean this session.
    pub fn set_last(&self, session: SessionId) -> Result<(), HomeError> {
        let draft = self.root().join(format!("last.{session}"));
        let last = self.root().join("last");
        std::fs::write(&draft, session.to_string())
            .and_then(|()| std::fs::rename(&draft, &last))
            .inspect_err(|_| drop(std::fs::remove_file(&draft)))
            .map_err(HomeError::io("write", &last))
    }
}
