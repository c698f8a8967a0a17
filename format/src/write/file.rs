//! A journal's file, which other programs may remove, replace or change while it is being written.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::disk::Disk;
use crate::os;

const READ_SIZE: u64 = 1 << 20;

/// An open journal, with enough about its bytes to notice that another program has changed them.
pub(crate) struct JournalFile {
    file: File,
    written: Mutex<Written>,
}

#[derive(Clone, Default)]
struct Written {
    length: u64,
    checksum: crc32fast::Hasher,
}

fn changed() -> io::Error {
    io::Error::other("another program cut or changed its file while it was being recorded, so the record is not whole")
}

impl JournalFile {
    pub(super) fn new(file: File) -> Self {
        Self { file, written: Mutex::default() }
    }

    /// Whether the path still leads to this file.
    pub fn is_at(&self, path: &Path) -> bool {
        os::is_at(&self.file, path)
    }

    /// Copies the journal to `out`, even if it has no name any more. Fails unless it holds just what was written.
    pub fn copy_to(&self, out: &mut impl Write) -> io::Result<()> {
        let written = self.written.lock().unwrap().clone();
        self.check_length(written.length)?;
        let mut checksum = crc32fast::Hasher::new();
        let mut buffer = Vec::new();
        for offset in (0..written.length).step_by(READ_SIZE as usize) {
            buffer.resize(READ_SIZE.min(written.length - offset) as usize, 0);
            os::read_exact_at(&self.file, &mut buffer, offset)?;
            checksum.update(&buffer);
            out.write_all(&buffer)?;
        }
        if checksum.finalize() == written.checksum.finalize() { Ok(()) } else { Err(changed()) }
    }

    fn check_length(&self, length: u64) -> io::Result<()> {
        if self.file.metadata()?.len() == length { Ok(()) } else { Err(changed()) }
    }
}

impl Disk for Arc<JournalFile> {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut written = self.written.lock().unwrap();
        // An effect must not go ahead on an intent that follows a gap, where no reader would find it.
        self.check_length(written.length)?;
        (&self.file).write_all(bytes)?;
        written.length += bytes.len() as u64;
        written.checksum.update(bytes);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }
}
