//! Locks and reads files of the home, with errors that name the file.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::home_error::HomeError;
use crate::os;

/// This is room for the list of keys of a very large fleet.
const MAX_TEXT_MEBIBYTES: u64 = 64;

/// Waits for the lock, which is held until the file is dropped.
pub(crate) fn lock(path: &Path) -> Result<File, HomeError> {
    os::open_private_file(path).and_then(|file| file.lock().map(|()| file)).map_err(HomeError::io("lock", path))
}

pub(crate) fn read_text_if_present(path: &Path) -> Result<Option<String>, HomeError> {
    read_limited_if_present(path, MAX_TEXT_MEBIBYTES)
}

pub(crate) fn read_limited_if_present(path: &Path, max_mebibytes: u64) -> Result<Option<String>, HomeError> {
    match os::read_text(path, max_mebibytes) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some).map_err(HomeError::io("read", path)),
    }
}
