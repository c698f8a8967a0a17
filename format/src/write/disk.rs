//! What the writer needs of a disk.

use std::fs::File;
use std::io::{self, Write};

/// Where a journal's bytes go. Bytes written before a `sync` that returned survive a crash. Later ones may be lost,
/// torn or reordered.
pub trait Disk: Send {
    /// Writes all the bytes at the end.
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Returns once everything that was appended is durable.
    fn sync(&mut self) -> io::Result<()>;
}

impl Disk for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
