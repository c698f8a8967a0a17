//! A pack is a file of zstd frames, one for each content. Only the session that made it appends to it.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Take, Write};
use std::path::{Path, PathBuf};

use verbatim_format::{Hex, os};

pub(super) type PackId = Hex<8>;

pub(super) fn path(folder: &Path, id: PackId) -> PathBuf {
    folder.join(format!("{id}.pack"))
}

/// The id of the pack at a path, if it is one.
pub(super) fn id_of(path: &Path) -> Option<PackId> {
    path.file_name()?.to_str()?.strip_suffix(".pack")?.parse().ok()
}

pub(super) fn read(folder: &Path, id: PackId, offset: u64, length: u64) -> io::Result<Take<File>> {
    let mut file = File::open(path(folder, id))?;
    file.seek(SeekFrom::Start(offset))?;
    Ok(file.take(length))
}

pub(super) struct PackWriter {
    pub id: PackId,
    pub length: u64,
    path: PathBuf,
    file: BufWriter<File>,
    was_synced: bool,
}

impl PackWriter {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let id = Hex(os::random());
        let path = path(folder, id);
        let file = BufWriter::with_capacity(256 << 10, os::create_private_file(&path)?);
        Ok(Self { id, length: 0, path, file, was_synced: false })
    }

    /// Makes the pack and its name durable.
    pub fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.file.get_ref().sync_data()?;
        if !self.was_synced {
            os::sync_folder_of(&self.path)?;
            self.was_synced = true;
        }
        Ok(())
    }
}

impl Write for PackWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|written| self.length += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for PackWriter {
    /// The index names no pack before it is synced, so one that never was is of no use.
    fn drop(&mut self) {
        if !self.was_synced {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
