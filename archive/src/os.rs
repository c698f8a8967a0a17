//! Everything that this crate needs from the operating system beyond portable `std`.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Differs after any change to a file, even one that puts its size and modification time back.
pub type Stamp = [i64; 4];

pub fn stamp(path: &Path) -> io::Result<Stamp> {
    path.metadata().map(|metadata| stamp_of(&metadata))
}

pub fn stamp_of(metadata: &Metadata) -> Stamp {
    [metadata.ino() as i64, metadata.len() as i64, metadata.ctime(), metadata.ctime_nsec()]
}
