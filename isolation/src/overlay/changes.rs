//! Compares the overlays' upper layers with their lower ones.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::scratch::make_accessible;
use crate::plan::{Mount, UPPER};

/// In a folder with a longer path, an entry's path may be more than the kernel takes.
const MAX_FOLDER_LEN: usize = libc::PATH_MAX as usize - MAX_NAME_LEN - 2;
const MAX_NAME_LEN: usize = 255;

/// A path whose contents, kind or mode differ. A folder is listed only if it is new, gone, or was something else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileChange {
    /// The path in the sandbox, which is its path on the host too.
    pub path: PathBuf,
    /// What became of it.
    pub kind: FileChangeKind,
    /// Whether it is a folder too deep to go into. It then stands for all that is in it, and cannot be kept.
    pub is_too_deep: bool,
}

/// What became of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it")]
pub enum FileChangeKind {
    Created,
    Modified,
    Deleted,
}

/// A folder that is still to be compared.
struct Folder {
    path: PathBuf,
    /// None if the folder is gone.
    upper: Option<PathBuf>,
    /// None if the folder is new.
    lower: Option<PathBuf>,
    /// Whether it is in a folder through which the lower layer does not show.
    is_in_opaque: bool,
}

pub(super) fn list(mounts: &[Mount], prepared: &BTreeSet<PathBuf>) -> io::Result<Vec<FileChange>> {
    let mut pending = Vec::new();
    for mount in mounts {
        if let Mount::Overlay { source, at, scratch, .. } = mount {
            let upper = Some(scratch.join(UPPER));
            pending.push(Folder { path: at.clone(), upper, lower: Some(source.clone()), is_in_opaque: false });
        }
    }
    let mut changes = Vec::new();
    while let Some(folder) = pending.pop() {
        compare_folder(&folder, &mut pending, &mut changes)?;
    }
    drop_prepared(&mut changes, prepared);
    changes.sort();
    Ok(changes)
}

/// A prepared folder looks new once the host has removed its original. It counts only if something was put in it.
fn drop_prepared(changes: &mut Vec<FileChange>, prepared: &BTreeSet<PathBuf>) {
    let is_prepared = |change: &FileChange| change.kind == FileChangeKind::Created && prepared.contains(&change.path);
    let above_others = changes.iter().filter(|change| !is_prepared(change)).flat_map(|change| change.path.ancestors());
    let used: BTreeSet<_> = above_others.filter_map(|folder| prepared.get(folder)).collect();
    changes.retain(|change| !is_prepared(change) || used.contains(&change.path));
}

fn compare_folder(folder: &Folder, pending: &mut Vec<Folder>, changes: &mut Vec<FileChange>) -> io::Result<()> {
    let mut names = Vec::new();
    if let Some(upper) = &folder.upper {
        make_accessible(upper)?;
        names = fs::read_dir(upper)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    }
    let is_opaque = folder.is_in_opaque || folder.upper.as_deref().is_none_or(is_marked_opaque);
    if is_opaque && let Some(lower) = &folder.lower {
        names.extend(fs::read_dir(lower).into_iter().flatten().flatten().map(|entry| entry.file_name()));
        names.sort();
        names.dedup();
    }
    for name in names {
        let new = look(folder.upper.as_ref().map(|upper| upper.join(&name)))?.filter(|new| !is_whiteout(&new.metadata));
        let old = look(folder.lower.as_ref().map(|lower| lower.join(&name)))?;
        let kind = match (&old, &new) {
            (None, Some(_)) => Some(FileChangeKind::Created),
            (Some(_), None) => Some(FileChangeKind::Deleted),
            (Some(old), Some(new)) if !is_same(old, new) => Some(FileChangeKind::Modified),
            _ => None,
        };
        let path = folder.path.join(name);
        let [lower, upper] = [old, new].map(|entry| entry.filter(|it| it.metadata.is_dir()).map(|it| it.path));
        let is_folder = lower.is_some() || upper.is_some();
        let mut places = lower.iter().chain(&upper).chain(std::iter::once(&path));
        let is_too_deep = is_folder && places.any(|place| place.as_os_str().len() > MAX_FOLDER_LEN);
        let kind = kind.or(is_too_deep.then_some(FileChangeKind::Modified));
        changes.extend(kind.map(|kind| FileChange { path: path.clone(), kind, is_too_deep }));
        if is_folder && !is_too_deep {
            pending.push(Folder { path, upper, lower, is_in_opaque: is_opaque });
        }
    }
    Ok(())
}

/// What one layer has under a name.
struct Entry {
    path: PathBuf,
    metadata: Metadata,
}

fn look(path: Option<PathBuf>) -> io::Result<Option<Entry>> {
    let Some(path) = path else { return Ok(None) };
    match fs::symlink_metadata(&path) {
        Ok(metadata) => Ok(Some(Entry { path, metadata })),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => Ok(None),
        Err(error) => Err(error),
    }
}

/// An overlay marks a deleted path with this device.
fn is_whiteout(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device() && metadata.rdev() == 0
}

/// An overlay marks a folder that was deleted and made again.
fn is_marked_opaque(folder: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}

/// Merely opening a file for writing copies it to the upper layer. What cannot be read counts as changed.
fn is_same(old: &Entry, new: &Entry) -> bool {
    if old.metadata.is_dir() && new.metadata.is_dir() {
        true
    } else if old.metadata.mode() != new.metadata.mode() || old.metadata.len() != new.metadata.len() {
        false
    } else if new.metadata.is_symlink() {
        fs::read_link(&old.path).is_ok_and(|old| fs::read_link(&new.path).is_ok_and(|new| old == new))
    } else {
        !new.metadata.is_file() || have_same_contents(&old.path, &new.path).unwrap_or(false)
    }
}

fn have_same_contents(one: &Path, other: &Path) -> io::Result<bool> {
    let mut one = BufReader::new(File::open(one)?);
    let mut other = BufReader::new(File::open(other)?);
    loop {
        let length = one.fill_buf()?.len().min(other.fill_buf()?.len());
        if length == 0 || one.buffer()[..length] != other.buffer()[..length] {
            return Ok(one.buffer().is_empty() && other.buffer().is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
