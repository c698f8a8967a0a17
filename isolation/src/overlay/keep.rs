//! Makes some of a view's changes on the host.
//!
//! The sandbox chose what the upper layers hold, so no link is followed there, and none is written through on the host.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{CWD, Mode, mkfifoat};

use super::changes::{FileChange, FileChangeKind};
use super::scratch::make_accessible;
use crate::plan::{Mount, UPPER};

/// Leaves out the set-id and sticky bits.
const KEPT_MODE_BITS: u32 = 0o777;
/// The kernel dates files by a clock that lags by up to a tick, which is at most half of this.
const CLOCK_LAG: Duration = Duration::from_millis(20);

/// The moment after which the host's own changes must not be overwritten, as the time since the epoch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Start(Duration);

impl Start {
    /// Returns once every further change to a file gets a later time.
    pub fn now() -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        std::thread::sleep(CLOCK_LAG);
        Self(now)
    }

    fn precedes(self, seconds: i64, nanoseconds: i64) -> bool {
        let start = (self.0.as_secs() as i64, i64::from(self.0.subsec_nanos()));
        // Some file systems keep only whole seconds.
        (seconds, nanoseconds) > start || (seconds, nanoseconds) == (start.0, 0)
    }
}

/// Where the writes to a path of the sandbox go. None if no overlay holds it.
pub(super) fn upper_path(mounts: &[Mount], path: &Path) -> Option<PathBuf> {
    match mounts.iter().rfind(|mount| path.starts_with(mount.place()))? {
        Mount::Overlay { at, scratch, .. } => Some(scratch.join(UPPER).join(path.strip_prefix(at).ok()?)),
        _ => None,
    }
}

/// Leaves out the changes that cannot be made, and those that would undo what the host has done since `start`.
///
/// All are judged before any is made, since making one moves the times of its folder and of its other links.
pub(super) fn select<'a>(mounts: &[Mount], changes: &[&'a FileChange], start: Start) -> Vec<&'a FileChange> {
    let listed: HashSet<&Path> = changes.iter().map(|change| change.path.as_path()).collect();
    let has_changed = |path: &Path| {
        let Ok(found) = fs::symlink_metadata(path) else { return false };
        // Entries that come and go move both times of a folder. That matters only if the folder itself is to go.
        let stays = found.is_dir() && !listed.contains(path);
        let is_explained = stays && start.precedes(found.mtime(), found.mtime_nsec());
        start.precedes(found.ctime(), found.ctime_nsec()) && !is_explained
    };
    let is_socket = |path: &Path| {
        let new = upper_path(mounts, path).and_then(|upper| fs::symlink_metadata(upper).ok());
        new.is_some_and(|new| new.file_type().is_socket())
    };
    let mut left_out: HashSet<&Path> = HashSet::new();
    for change in changes {
        let is_new_socket = change.kind != FileChangeKind::Deleted && is_socket(&change.path);
        if change.is_too_deep || is_new_socket || change.path.ancestors().any(has_changed) {
            left_out.insert(&change.path);
            // A folder of the host cannot go while something stays in it.
            left_out.extend(change.path.ancestors().filter(|above| listed.contains(*above) && is_folder(above)));
        }
    }
    changes.iter().copied().filter(|change| !left_out.contains(change.path.as_path())).collect()
}

fn is_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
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
        } else if new.file_type().is_fifo() {
            mkfifoat(CWD, path, Mode::from_raw_mode(new.mode() & KEPT_MODE_BITS))?;
        }
        return Ok(());
    }
    make_accessible(upper)?;
    let mut copy = tempfile::Builder::new().prefix(".verbatim-").tempfile_in(folder)?;
    io::copy(&mut File::open(upper)?, copy.as_file_mut())?;
    copy.as_file().set_permissions(Permissions::from_mode(new.permissions().mode() & KEPT_MODE_BITS))?;
    if is_folder(path) {
        fs::remove_dir(path)?;
    }
    copy.persist(path).map(drop).map_err(|refusal| refusal.error)
}
