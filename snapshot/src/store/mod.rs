//! The contents of files, kept once each in the home's folder `contents`.
//!
//! A content is written to a pack, the pack is synced, and only then does the index name it. So a crash leaves at most
//! bytes that nothing names, which [`ExclusiveStore::retain`] frees.

mod index;
mod pack;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, RwLock};

use anyhow::{Context, Result, anyhow};
use verbatim_format::{Digest, Hex, Home, os};

use self::index::{Index, Location, Locations};
use self::pack::PackWriter;
use crate::contents::{Contents, HashingReader, UncheckedContent, content_id, copy_checked};
use crate::entry::ContentId;

/// A larger content is streamed into a pack of its own.
pub(crate) const MAX_BUFFERED: u64 = 4 << 20;
const COMPRESSION_LEVEL: i32 = 1;
const STAT_CACHES: &str = "scans";

/// The home's contents. Any number of sessions may have it open, and none are freed meanwhile.
pub struct Store {
    folder: PathBuf,
    secret: [u8; 32],
    index: RwLock<Index>,
    uncommitted: Mutex<Uncommitted>,
    _lock: File,
}

#[derive(Default)]
struct Uncommitted {
    pack: Option<PackWriter>,
    locations: Locations,
}

impl Store {
    /// Opens the store, and makes it if it is new. Waits while contents are being freed.
    pub fn open(home: &Home) -> Result<Self> {
        let (folder, lock) = open_lock(home)?;
        lock.lock_shared().with_context(|| cannot("lock", &folder))?;
        Self::load(folder, lock)
    }

    fn load(folder: PathBuf, lock: File) -> Result<Self> {
        let secret = load_secret(&folder.join("secret"))?;
        let index = RwLock::new(Index::new(&folder));
        let store = Self { folder, secret, index, uncommitted: Mutex::default(), _lock: lock };
        store.refresh().map(|()| store)
    }

    /// Learns of the contents that other sessions have committed since this was opened.
    pub fn refresh(&self) -> Result<()> {
        self.index.write().unwrap().refresh().with_context(|| cannot("read", &self.folder))
    }

    /// Whether a content has been committed.
    pub fn has(&self, id: &ContentId) -> bool {
        self.index.read().unwrap().locations.contains_key(id)
    }

    /// The size of a content that has been committed.
    pub(crate) fn size(&self, id: &ContentId) -> Option<u64> {
        self.index.read().unwrap().locations.get(id).map(|location| location.size)
    }

    /// Every committed content, with the bytes that it takes on the disk.
    pub fn list(&self) -> Vec<(ContentId, u64)> {
        self.index.read().unwrap().locations.iter().map(|(id, location)| (*id, location.length)).collect()
    }

    pub(crate) fn stat_caches(&self) -> PathBuf {
        self.folder.join(STAT_CACHES)
    }

    fn salt(&self, plain: &Digest) -> Digest {
        Hex(blake3::keyed_hash(&self.secret, &plain.0).into())
    }

    /// The id that this home gives the content with a plain hash, if the content has been added.
    pub(crate) fn find(&self, plain: &Digest) -> Option<ContentId> {
        Some(content_id(&self.salt(plain), plain)).filter(|id| self.was_added(id))
    }

    fn was_added(&self, id: &ContentId) -> bool {
        self.has(id) || self.uncommitted.lock().unwrap().locations.contains_key(id)
    }

    /// Adds a content of another home, and gives the id that its salt and bytes make. Call [`Self::commit`] afterwards.
    pub fn import(&self, content: UncheckedContent) -> Result<ContentId> {
        let mut input = content.bytes.take(content.size);
        if content.size > MAX_BUFFERED {
            return Ok(self.add_stream(input, Some(content.salt))?.0);
        }
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes)?;
        self.add(&bytes, Some(content.salt))
    }

    /// Adds a small content, with this home's salt unless one is given.
    pub(crate) fn add(&self, bytes: &[u8], salt: Option<Digest>) -> Result<ContentId> {
        let plain = Digest::of(bytes);
        let salt = salt.unwrap_or_else(|| self.salt(&plain));
        let id = content_id(&salt, &plain);
        if self.was_added(&id) {
            return Ok(id);
        }
        let frame = compress(bytes)?;
        let mut uncommitted = self.uncommitted.lock().unwrap();
        if !uncommitted.locations.contains_key(&id) {
            // After a failed write nobody knows what the pack holds, so it is put back only after a good one.
            let Uncommitted { pack, mut locations } = std::mem::take(&mut *uncommitted);
            let failed = || cannot("write to", &self.folder);
            let mut pack = pack.map_or_else(|| PackWriter::create(&self.folder), Ok).with_context(failed)?;
            let offset = pack.length;
            pack.write_all(&frame).with_context(failed)?;
            let length = frame.len() as u64;
            locations.insert(id, Location { salt, pack: pack.id, offset, length, size: bytes.len() as u64 });
            *uncommitted = Uncommitted { pack: Some(pack), locations };
        }
        Ok(id)
    }

    /// Adds a content of any size, and gives its id and size.
    pub(crate) fn add_stream(&self, input: impl Read, salt: Option<Digest>) -> Result<(ContentId, u64)> {
        let failed = || cannot("write to", &self.folder);
        let mut pack = PackWriter::create(&self.folder).with_context(failed)?;
        let mut input = HashingReader::new(input);
        zstd::stream::copy_encode(&mut input, &mut pack, COMPRESSION_LEVEL).with_context(failed)?;
        let (plain, size) = input.finish();
        let salt = salt.unwrap_or_else(|| self.salt(&plain));
        let id = content_id(&salt, &plain);
        if !self.was_added(&id) {
            pack.sync().with_context(failed)?;
            let location = Location { salt, pack: pack.id, offset: 0, length: pack.length, size };
            self.uncommitted.lock().unwrap().locations.insert(id, location);
        }
        Ok((id, size))
    }

    /// Makes what was added durable and readable. An error here or in adding drops all that was not yet committed.
    pub fn commit(&self) -> Result<()> {
        let mut uncommitted = self.uncommitted.lock().unwrap();
        if !uncommitted.locations.is_empty() {
            let Uncommitted { mut pack, locations } = std::mem::take(&mut *uncommitted);
            let synced = pack.iter_mut().try_for_each(PackWriter::sync);
            let listed = synced.and_then(|()| self.index.write().unwrap().append(locations));
            listed.with_context(|| cannot("write to", &self.folder))?;
            uncommitted.pack = pack;
        }
        Ok(())
    }
}

impl Contents for Store {
    fn open(&self, id: &ContentId) -> Result<Option<UncheckedContent<'_>>> {
        let Some(location) = self.index.read().unwrap().locations.get(id).copied() else { return Ok(None) };
        let frame = pack::read(&self.folder, location.pack, location.offset, location.length);
        let decoder = frame.and_then(zstd::Decoder::new).with_context(|| cannot("read", &self.folder))?;
        Ok(Some(UncheckedContent { salt: location.salt, size: location.size, bytes: Box::new(decoder) }))
    }

    /// Reads the content again, and forgets it if its bytes are wrong, so that a scan or a pull stores it anew.
    fn report_damage(&self, id: &ContentId) {
        let Some(location) = self.index.read().unwrap().locations.get(id).copied() else { return };
        let Ok(Some(content)) = Contents::open(self, id) else { return };
        let Err(error) = copy_checked(id, content, &mut io::sink()) else { return };
        // A failure of the disk may pass.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.raw_os_error().is_none()) {
            // If this cannot be written, the next reader finds the damage again.
            let _ = self.index.write().unwrap().append([(*id, location.damaged())].into());
        }
    }
}

/// The store while nobody else has it open. A session that starts meanwhile waits, so what is found to be unneeded
/// after this is opened stays unneeded.
pub struct ExclusiveStore(Store);

/// What [`ExclusiveStore::retain`] freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Freed {
    /// The number of contents.
    pub contents: u64,
    /// The bytes on the disk.
    pub bytes: u64,
}

impl ExclusiveStore {
    /// Gives None while any [`Store`] of this home is open, in this process or another.
    pub fn try_open(home: &Home) -> Result<Option<Self>> {
        let (folder, lock) = open_lock(home)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self(Store::load(folder, lock)?))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| cannot("lock", &folder)),
        }
    }

    /// The store, for listing and reading.
    pub fn store(&self) -> &Store {
        &self.0
    }

    /// Frees every content that is not needed, and whatever crashed sessions left.
    pub fn retain(self, is_needed: impl Fn(&ContentId) -> bool) -> Result<Freed> {
        let Store { folder, index, _lock, .. } = self.0;
        repack(&folder, &mut index.into_inner().unwrap(), is_needed).with_context(|| cannot("write to", &folder))
    }
}

fn repack(folder: &Path, index: &mut Index, is_needed: impl Fn(&ContentId) -> bool) -> io::Result<Freed> {
    let mut kept = index.locations.clone();
    kept.retain(|id, _| is_needed(id));
    let contents = (index.locations.len() - kept.len()) as u64;
    let mut needed_bytes = HashMap::new();
    for location in kept.values() {
        *needed_bytes.entry(location.pack).or_insert(0) += location.length;
    }
    let mut stale_sizes = HashMap::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if let Some(id) = pack::id_of(&path) {
            let size = path.metadata()?.len();
            if needed_bytes.get(&id) != Some(&size) {
                stale_sizes.insert(id, size);
            }
        }
    }
    let mut fresh = PackWriter::create(folder)?;
    for location in kept.values_mut().filter(|location| stale_sizes.contains_key(&location.pack)) {
        let offset = fresh.length;
        io::copy(&mut pack::read(folder, location.pack, location.offset, location.length)?, &mut fresh)?;
        *location = Location { pack: fresh.id, offset, ..*location };
    }
    if fresh.length > 0 {
        fresh.sync()?;
    }
    index.replace(kept)?;
    stale_sizes.keys().try_for_each(|id| std::fs::remove_file(pack::path(folder, *id)))?;
    if contents > 0 && folder.join(STAT_CACHES).exists() {
        std::fs::remove_dir_all(folder.join(STAT_CACHES))?;
    }
    Ok(Freed { contents, bytes: stale_sizes.values().sum::<u64>().saturating_sub(fresh.length) })
}

fn cannot(action: &str, path: &Path) -> String {
    format!("cannot {action} {}", path.display())
}

fn open_lock(home: &Home) -> Result<(PathBuf, File)> {
    let folder = home.folder("contents")?;
    let lock = os::open_private_file(&folder.join("lock")).with_context(|| cannot("lock", &folder))?;
    Ok((folder, lock))
}

fn load_secret(path: &Path) -> Result<[u8; 32]> {
    if !path.exists() {
        let written = os::write_new(path, &os::random::<32>()).and_then(|()| os::sync_folder_of(os::folder_of(path)));
        // Another session may have been first.
        written
            .or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
            .with_context(|| cannot("write", path))?;
    }
    let bytes = std::fs::read(path).with_context(|| cannot("read", path))?;
    bytes.try_into().map_err(|_| anyhow!("{} is damaged; remove it, and a new one is made", path.display()))
}

fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    thread_local! {
        static COMPRESSOR: RefCell<zstd::bulk::Compressor<'static>> =
            RefCell::new(zstd::bulk::Compressor::new(COMPRESSION_LEVEL).expect("the level is valid"));
    }
    COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(bytes))
}
