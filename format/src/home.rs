//! The folder where Verbatim keeps its state: keys, the ledger, journals, large components, caches and stores.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;

use crate::keyring::KeySource;
use crate::ledger::{Appender, Entry, Event, Ledger, opening_head};
use crate::{Digest, EndReason, KeyError, Opening, SessionId, WriteError, Writer, os};

#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    #[error("there is no data folder for this user; set VERBATIM_HOME")]
    NoHome,
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} exists already, and a journal is never overwritten; remove it or name another file", .0.display())]
    Exists(PathBuf),
    #[error("the signing key in {place} is unusable: {cause}; restore it, or remove it and run `verbatim key rotate`")]
    Key { place: String, cause: KeyError },
    #[error("the signing key {} is missing from a home that has been used; restore it, supply it with VERBATIM_KEY or VERBATIM_KEY_FILE, or make another with `verbatim key rotate`", .0.display())]
    KeyLost(PathBuf),
    #[error("cannot read the signing key in the file that VERBATIM_KEY_FILE names: {0}")]
    KeyFile(io::Error),
    #[error("VERBATIM_KEY and VERBATIM_KEY_FILE are both set; unset one")]
    TwoKeys,
    #[error(
        "the signing key is supplied by VERBATIM_KEY or VERBATIM_KEY_FILE; change it there, and keep the old one trusted with `verbatim key trust`"
    )]
    KeySupplied,
    #[error("that key still signs this home's journals; run `verbatim key rotate` first")]
    KeyInUse,
    #[error("the key {0} is revoked; use another")]
    Revoked(String),
    #[error("line {line} of {} is unusable: {cause}; correct or remove it", path.display())]
    List { path: PathBuf, line: usize, cause: KeyError },
    #[error("`{0}` is neither a file nor a session of this home; `verbatim ls` lists the sessions")]
    NoJournal(String),
    #[error("nothing has been recorded yet; try `verbatim demo`")]
    NoLast,
    #[error("`{0}` begins more than one session id; give more of it")]
    Ambiguous(String),
    #[error(transparent)]
    Write(#[from] WriteError),
}

impl HomeError {
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
    pub(crate) key_source: KeySource,
}

/// A journal that is being written.
pub struct Recording {
    pub writer: Arc<Writer>,
    pub path: PathBuf,
    ledger: Appender,
}

impl Recording {
    pub fn seal(&self, reason: EndReason) -> Result<(), HomeError> {
        let head = self.writer.seal(reason)?.head;
        self.ledger.append(Entry { event: Event::Seal, session: self.writer.start().session, head })
    }
}

impl Home {
    pub fn from_environment() -> Result<Self, HomeError> {
        let root = match std::env::var_os("VERBATIM_HOME").filter(|root| !root.is_empty()) {
            Some(root) => root.into(),
            None => {
                let platform = etcetera::base_strategy::choose_native_strategy().map_err(|_| HomeError::NoHome)?;
                platform.data_dir().join("verbatim")
            }
        };
        Ok(Self { key_source: KeySource::from_environment(), ..Self::at(&root) })
    }

    pub fn at(root: &Path) -> Self {
        Self { root: std::path::absolute(root).unwrap_or_else(|_| root.into()), key_source: KeySource::Home }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A folder of the home, made owner-only if it is new.
    pub fn folder(&self, name: &str) -> Result<PathBuf, HomeError> {
        let path = self.root.join(name);
        os::create_private_folder(&path).map_err(HomeError::io("create", &path))?;
        Ok(path)
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::at(self.root.join("ledger"))
    }

    pub(crate) fn listed_path(&self, session: SessionId) -> PathBuf {
        self.root.join("journals").join(format!("{session}.vbj"))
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
        let event = if output.is_some() { Event::Away } else { Event::Open };
        ledger.append(Entry { event, session, head: head.map_err(HomeError::io("read", &path))? })?;
        let (draft, last) = (self.root.join(format!("last.{session}")), self.root.join("last"));
        std::fs::write(&draft, session.to_string())
            .and_then(|()| std::fs::rename(&draft, &last))
            .map_err(HomeError::io("write", &last))?;
        Ok(Recording { writer, path, ledger })
    }

    /// Each is named by its session id. Those that were written elsewhere are links, which may dangle.
    pub fn journals(&self) -> Result<Vec<PathBuf>, HomeError> {
        let folder = self.root.join("journals");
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

    /// `name` is a file, a session id or a unique start of one, or `last`.
    pub fn find_journal(&self, name: &Path) -> Result<PathBuf, HomeError> {
        if name.exists() {
            return Ok(name.into());
        }
        let prefix = match name.to_string_lossy() {
            last if last == "last" => std::fs::read_to_string(self.root.join("last")).map_err(|_| HomeError::NoLast)?,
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

    pub fn component_path(&self, digest: &Digest) -> PathBuf {
        self.root.join("components").join(format!("{digest}.wasm"))
    }

    /// Keeps a component that is too large to travel in journals.
    pub fn keep_component(&self, digest: &Digest, code: &[u8]) -> Result<(), HomeError> {
        let path = self.component_path(digest);
        if !path.exists() {
            self.folder("components")?;
            os::write_new(&path, code)
                .or_else(|error| if path.exists() { Ok(()) } else { Err(HomeError::io("write", &path)(error)) })?;
        }
        Ok(())
    }

    /// None if it is missing or is not what its name says.
    pub fn component(&self, digest: &Digest) -> Option<Vec<u8>> {
        std::fs::read(self.component_path(digest)).ok().filter(|code| Digest::of(code) == *digest)
    }
}
