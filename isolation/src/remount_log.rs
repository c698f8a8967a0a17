//! The places at which init has put a mount back.
//!
//! The table of mounts cannot show these: the kernel reuses ids, and a mount that was moved away can be moved back. The
//! log is a file in memory, so that init never waits for the host to read it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

/// Init's end of the log. Each place is written once, with a zero byte after it.
pub(crate) struct RemountLog {
    file: File,
    places: HashSet<PathBuf>,
}

impl RemountLog {
    /// Gives an empty log, and the descriptor that the host reads it from.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let file = memfd_create("remounts", MemfdFlags::CLOEXEC)?;
        Ok((Self { file: file.try_clone()?.into(), places: HashSet::new() }, file))
    }

    pub fn add(&mut self, place: &Path) -> io::Result<()> {
        if !self.places.contains(place) {
            self.file.write_all(&[place.as_os_str().as_bytes(), b"\0"].concat())?;
            self.places.insert(place.into());
        }
        Ok(())
    }
}

/// Reads the log, once init is gone.
pub(crate) fn read(log: OwnedFd) -> io::Result<HashSet<PathBuf>> {
    let mut file = File::from(log);
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    let places = bytes.split(|byte| *byte == 0).filter(|place| !place.is_empty());
    Ok(places.map(|place| OsStr::from_bytes(place).into()).collect())
}
