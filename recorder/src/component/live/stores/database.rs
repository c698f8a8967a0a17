//! The file that holds a workload's stores. It is opened on first use, and again after a failure.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use redb::{ConcurrencyMode, Database};
use verbatim_format::{Home, os};

use super::{OWNERS, Owner};

/// How long the host waits for a commit or a close that has begun, when it has no other reason to stay. Either can
/// wait for a lock that a suspended process holds, and the database survives an exit during both.
pub(super) const GRACE: Duration = Duration::from_secs(2);

pub(super) struct StoreFile {
    pub home: Home,
    pub owner: Owner,
    database: Mutex<Option<Arc<Database>>>,
}

impl StoreFile {
    pub fn new(home: &Home, owner: Owner) -> Arc<Self> {
        Arc::new(Self { home: home.clone(), owner, database: Mutex::default() })
    }

    pub fn path(&self) -> PathBuf {
        self.home.root().join("stores").join(format!("{}.redb", self.owner.id()))
    }

    /// Does some work with the database. redb refuses all work after an I/O error, so a failure closes it.
    pub fn with<T>(&self, work: impl FnOnce(&Database) -> anyhow::Result<T>) -> anyhow::Result<T> {
        let database = self.open()?;
        work(&database).inspect_err(|_| {
            self.database.lock().unwrap().take_if(|current| Arc::ptr_eq(current, &database));
        })
    }

    fn open(&self) -> anyhow::Result<Arc<Database>> {
        let mut database = self.database.lock().unwrap();
        if let Some(database) = &*database {
            return Ok(database.clone());
        }
        self.home.folder("stores")?;
        let note = self.home.folder(OWNERS)?.join(self.owner.id());
        // A path that is not UTF-8 gets no note, and so is only missing from hints.
        if let (false, Ok(owner)) = (note.exists(), serde_json::to_vec(&self.owner)) {
            os::replace(&note, &owner)?;
        }
        Ok(database.insert(open_or_create(&self.path())?.into()).clone())
    }
}

fn open_or_create(path: &Path) -> anyhow::Result<Database> {
    let mut builder = Database::builder();
    builder.set_concurrency_mode(ConcurrencyMode::MultiWriter).set_cache_size(32 << 20);
    if !path.exists() {
        // The database is created under a temporary name, because a half-created one would never open.
        let draft = tempfile::NamedTempFile::new_in(os::folder_of(path))?;
        builder.create(draft.path())?.close()?;
        if let Err(error) = draft.persist_noclobber(path) {
            anyhow::ensure!(path.exists(), error);
        }
        os::sync_folder_of(path)?;
    }
    Ok(builder.open(path)?)
}

impl Drop for StoreFile {
    fn drop(&mut self) {
        let Some(database) = self.database.get_mut().ok().and_then(Option::take) else { return };
        let (sender, closed) = mpsc::channel::<()>();
        let _ = std::thread::Builder::new().spawn(move || {
            drop(database);
            drop(sender);
        });
        let _ = closed.recv_timeout(GRACE);
    }
}
