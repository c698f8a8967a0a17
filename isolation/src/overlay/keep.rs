//! Makes some of a view's changes on the host.
//!
//! The sandbox chose what the upper layers hold, so no link is followed there, and none is written through on the host.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::changes::{FileChange, FileChangeKind};
use super::scratch::make_accessible;
use crate::plan::{Mount, UPPER};

/// Leaves out the set-id and sticky bits.
const KEPT_MODE_BITS: u32 = 0o777;

/// Where the writes to a path of the sandbox go. None if no overlay holds it.
pub(super) fn upper_path(mounts: &[Mount], path: &Path) -> Option<PathBuf> {
    match mounts.iter().rfind(|mount| path.starts_with(mount.place()))? {
        Mount::Overlay { at, scratch, .. } => Some(scratch.join(UPPER).join(path.strip_prefix(at).ok()?)),
        _ => None,
    }
}

/// `changes` are in the order of their paths.
pub(super) fn apply(mounts: &[Mount], changes: &[&FileChange]) -> io::Result<()> {
    let naming = |path: &Path, error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    // A folder is emptied before it is removed, or replaced by a link.
    for change in changes.iter().rev().filter(|change| change.kind == FileChangeKind::Deleted) {
        remove(&change.path).map_err(|error| naming(&change.path, error))?;
    }
    for change in changes.iter().filter(|change| change.kind != FileChangeKind::Deleted) {
        let upper = upper_path(mounts, &change.path).ok_or_else(|| io::Error::other("no overlay holds it"));
        upper.and_then(|upper| copy(&upper, &change.path)).map_err(|error| naming(&change.path, error))?;
    }
    Ok(())
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// A socket or a FIFO has no contents, and is not made.
fn copy(upper: &Path, path: &Path) -> io::Result<()> {
    let new = fs::symlink_metadata(upper)?;
    let folder = path.parent().expect("a changed path is below the root");
    fs::create_dir_all(folder)?;
    if !new.is_file() {
        remove(path)?;
        if new.is_dir() {
            fs::create_dir(path)?;
        } else if new.is_symlink() {
            symlink(fs::read_link(upper)?, path)?;
        }
        return Ok(());
    }
    make_accessible(upper)?;
    let mut copy = tempfile::Builder::new().prefix(".verbatim-").tempfile_in(folder)?;
    io::copy(&mut File::open(upper)?, copy.as_file_mut())?;
    copy.as_file().set_permissions(Permissions::from_mode(new.permissions().mode() & KEPT_MODE_BITS))?;
    if fs::symlink_metadata(path).is_ok_and(|old| old.is_dir()) {
        fs::remove_dir(path)?;
    }
    copy.persist(path).map(drop).map_err(|refusal| refusal.error)
}
