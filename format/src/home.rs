//! The folder where Verbatim keeps its state: the key, journals, large components, caches and stores.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;

use crate::{Digest, EndReason, KeyError, Opening, SigningKey, Trust, WriteError, Writer, os};

#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    #[error("there is no data folder for this user; set VERBATIM_HOME")]
    NoHome,
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} exists already, and a journal is never overwritten; remove it or name another file", .0.display())]
    Exists(PathBuf),
    #[error("the signing key {} is unusable: {cause}; restore it, or move it away to have a new one made", path.display())]
    Key { path: PathBuf, cause: KeyError },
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
}

/// A journal that is being written.
pub struct Recording {
    pub writer: Arc<Writer>,
    pub path: PathBuf,
}

impl Recording {
    pub fn seal(&self, reason: EndReason) -> Result<(), HomeError> {
        self.writer.seal(reason)?;
        Ok(())
    }
}

impl Home {
    pub fn from_environment() -> Result<Self, HomeError> {
        match std::env::var_os("VERBATIM_HOME").filter(|root| !root.is_empty()) {
            Some(root) => Ok(Self::at(Path::new(&root))),
            None => {
                let platform = etcetera::base_strategy::choose_native_strategy().map_err(|_| HomeError::NoHome)?;
                Ok(Self::at(&platform.data_dir().join("verbatim")))
            }
        }
    }

    pub fn at(root: &Path) -> Self {
        Self { root: std::path::absolute(root).unwrap_or_else(|_| root.into()) }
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

    /// Files with secrets of the home's own that may lie outside it.
    pub fn key_files(&self) -> Vec<PathBuf> {
        vec![self.root.join("key")]
    }

    fn existing_key(&self) -> Result<Option<SigningKey>, HomeError> {
        let path = self.root.join("key");
        match std::fs::read_to_string(&path) {
            Ok(text) => text.trim().parse().map(Some).map_err(|cause| HomeError::Key { path, cause }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(HomeError::io("read the signing key", &path)(error)),
        }
    }

    /// Made on first use.
    pub fn signing_key(&self) -> Result<SigningKey, HomeError> {
        if let Some(key) = self.existing_key()? {
            return Ok(key);
        }
        let (path, key) = (self.folder("")?.join("key"), SigningKey::generate());
        match os::write_new(&path, format!("{}\n", key.private_text()).as_bytes()) {
            Ok(()) => Ok(key),
            // Another process may have been first.
            Err(error) => self.existing_key()?.ok_or_else(|| HomeError::io("create the signing key", &path)(error)),
        }
    }

    /// Writes nothing.
    pub fn trust(&self) -> Result<Trust, HomeError> {
        Ok(Trust::of(self.existing_key()?.map(|key| key.public().clone())))
    }

    /// Starts a journal at `output`, or in the home. Either way the home can find it by its session id.
    pub fn record(&self, output: Option<&Path>, opening: Opening) -> Result<Recording, HomeError> {
        let key = self.signing_key()?;
        let session = opening.session;
        let listed = self.folder("journals")?.join(format!("{session}.vbj"));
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
        let (draft, last) = (self.root.join(format!("last.{session}")), self.root.join("last"));
        std::fs::write(&draft, session.to_string())
            .and_then(|()| std::fs::rename(&draft, &last))
            .map_err(HomeError::io("write", &last))?;
        Ok(Recording { writer, path })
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

    fn component_path(&self, digest: &Digest) -> PathBuf {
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
