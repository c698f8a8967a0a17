//! Where each content is. The index is a file of equal records, which is only appended to until contents are freed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use verbatim_format::{Digest, Hex, os};

use super::pack::{self, PackId};
use crate::entry::ContentId;

/// An id, a salt, a pack's id, three numbers and a checksum.
const RECORD_BYTES: usize = 32 + 32 + 8 + 3 * 8 + 4;

#[derive(Clone, Copy)]
pub(super) struct Location {
    pub salt: Digest,
    pub pack: PackId,
    pub offset: u64,
    /// The length in the pack, where it is compressed.
    pub length: u64,
    pub size: u64,
}

impl Location {
    /// The record that takes this one back. It has the length 0, which no compressed content has.
    pub fn damaged(self) -> Self {
        Self { length: 0, ..self }
    }
}

pub(super) type Locations = HashMap<ContentId, Location>;

pub(super) struct Index {
    folder: PathBuf,
    pub locations: Locations,
    /// How much of the file has been read.
    position: u64,
}

impl Index {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), locations: Locations::new(), position: 0 }
    }

    fn path(&self) -> PathBuf {
        self.folder.join("index")
    }

    /// Reads what has been appended since the last time, by any session.
    pub fn refresh(&mut self) -> io::Result<()> {
        let mut file = match File::open(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file?,
        };
        file.lock_shared()?;
        file.seek(SeekFrom::Start(self.position))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let (records, _torn) = bytes.as_chunks::<RECORD_BYTES>();
        self.position += (records.len() * RECORD_BYTES) as u64;
        self.locations.reserve(records.len());
        let mut pack_sizes = HashMap::new();
        for (id, location) in records.iter().filter_map(decode) {
            // A content whose pack was removed or cut counts as absent, so that the next scan stores it again.
            let size_of_pack = || pack::path(&self.folder, location.pack).metadata().map_or(0, |file| file.len());
            let pack_size = *pack_sizes.entry(location.pack).or_insert_with(size_of_pack);
            if location.offset.saturating_add(location.length) <= pack_size {
                self.apply(id, location);
            }
        }
        Ok(())
    }

    fn apply(&mut self, id: ContentId, location: Location) {
        // Another session may have stored the content again before its damage was recorded.
        let is_same = |known: &Location| (known.pack, known.offset) == (location.pack, location.offset);
        if location.length > 0 {
            self.locations.insert(id, location);
        } else if self.locations.get(&id).is_some_and(is_same) {
            self.locations.remove(&id);
        }
    }

    /// Durably adds contents whose packs are durable.
    pub fn append(&mut self, added: Locations) -> io::Result<()> {
        let file = os::open_private_file(&self.path())?;
        file.lock()?;
        let length = file.metadata()?.len();
        // This overwrites a record that a crash tore.
        let end = length - length % RECORD_BYTES as u64;
        let records = encode(&added);
        file.write_all_at(&records, end)?;
        file.sync_data()?;
        if end == 0 {
            os::sync_folder_of(&self.path())?;
        }
        if end == self.position {
            self.position += records.len() as u64;
        }
        self.locations.reserve(added.len());
        added.into_iter().for_each(|(id, location)| self.apply(id, location));
        Ok(())
    }

    /// Replaces the whole index. Nobody else may have the store open.
    pub fn replace(&mut self, locations: Locations) -> io::Result<()> {
        let records = encode(&locations);
        os::replace(&self.path(), &records)?;
        self.position = records.len() as u64;
        self.locations = locations;
        Ok(())
    }
}

fn encode(locations: &Locations) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(locations.len() * RECORD_BYTES);
    for (id, location) in locations {
        let start = bytes.len();
        bytes.extend(id.0);
        bytes.extend(location.salt.0);
        bytes.extend(location.pack.0);
        bytes.extend([location.offset, location.length, location.size].map(u64::to_le_bytes).as_flattened());
        bytes.extend(crc32fast::hash(&bytes[start..]).to_le_bytes());
    }
    bytes
}

fn decode(record: &[u8; RECORD_BYTES]) -> Option<(ContentId, Location)> {
    let (fields, checksum) = record.split_last_chunk()?;
    let (id, rest) = fields.split_first_chunk()?;
    let (salt, rest) = rest.split_first_chunk()?;
    let [pack, offset, length, size] = *rest.as_chunks().0.first_chunk()?;
    let [offset, length, size] = [offset, length, size].map(u64::from_le_bytes);
    let location = Location { salt: Hex(*salt), pack: Hex(pack), offset, length, size };
    (crc32fast::hash(fields) == u32::from_le_bytes(*checksum)).then_some((Hex(*id), location))
}
