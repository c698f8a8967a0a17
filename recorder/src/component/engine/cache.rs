//! Keeps compiled code in files that end with a checksum, since wasmtime would run damaged code as it is.
//!
//! A file appears whole and is copied into memory when it is read. So any process may remove one at any time, and the
//! cache needs no lock.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::SystemTime;

use verbatim_format::os;

/// The most bytes that the cache holds.
const CAPACITY: u64 = 2 << 30;

/// Covers the file's name too, so that one component's code cannot stand in for another's.
fn checksum(path: &Path, compiled: &[u8]) -> [u8; blake3::OUT_LEN] {
    let name = blake3::hash(path.file_name().unwrap_or_default().as_encoded_bytes());
    blake3::keyed_hash(name.as_bytes(), compiled).into()
}

/// Returns the code that [`write`] kept at this path, unless any byte of it has changed.
pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = crate::read_within(path, CAPACITY).ok()?;
    let stored = bytes.split_off(bytes.len().checked_sub(blake3::OUT_LEN)?);
    // Many file systems keep no access times, so the modification time says when a file was last used.
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    (stored == checksum(path, &bytes)).then_some(bytes)
}

/// Keeps code, and removes the least recently used files that no longer fit.
pub(super) fn write(path: &Path, compiled: Vec<u8>) -> io::Result<()> {
    write_within(path, compiled, CAPACITY)
}

fn write_within(path: &Path, mut compiled: Vec<u8>, capacity: u64) -> io::Result<()> {
    compiled.extend(checksum(path, &compiled));
    let room = capacity.checked_sub(compiled.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
    os::replace(path, &compiled)?;
    // This comes after the write, so that the last of several writers sees the files of all.
    let others = os::folder_of(path).read_dir()?.flatten().filter(|entry| entry.path() != path);
    let mut others: Vec<_> = others.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    others.sort_by_key(|(file, _)| std::cmp::Reverse(file.modified().ok()));
    let mut used = 0;
    for (file, other) in others {
        used += file.len();
        if used > room {
            let _ = std::fs::remove_file(other);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_code_makes_room_and_what_cannot_fit_evicts_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let keep = |name: &str, size| write_within(&path(name), vec![7; size - blake3::OUT_LEN], 300);
        for (name, second) in [("a", 1), ("b", 2), ("c", 3)] {
            keep(name, 100).unwrap();
            File::open(path(name)).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        }
        assert!(read(&path("a")).is_some());
        keep("d", 100).unwrap();
        assert!(keep("e", 301).is_err());
        assert_eq!(["a", "b", "c", "d", "e"].map(|name| read(&path(name)).is_some()), [true, false, true, true, false]);
    }
}
