//! Copies of the recorded folders as the session found them, and their comparison with a later snapshot.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_snapshot::{Contents, DifferenceKind, EntryKind, Omission, State};
use walkdir::WalkDir;

use super::hosts::{HostFolders, without_links};
use super::report::Divergence;
use super::session::RecordedSession;

/// A skipped folder that is no larger is copied, so that the command can delete and rename it. A larger one is mounted.
const MAX_COPIED_PATHS: usize = 2000;
const MAX_COPIED_BYTES: u64 = 16 << 20;

/// The copies of a session's folders. Paths that are not a copy's are real paths as they were recorded.
#[derive(Default)]
pub(super) struct Copies {
    /// Each recorded folder with its copy.
    pub roots: Vec<(PathBuf, PathBuf)>,
    /// The skipped paths that were taken from this machine.
    pub taken: Vec<PathBuf>,
    /// Those of them that are still to be mounted, with where they are now.
    pub to_mount: Vec<(PathBuf, PathBuf)>,
    /// The paths that neither the snapshot nor this machine has.
    pub missing: Vec<PathBuf>,
}

/// How the copies differ from a snapshot.
#[derive(Default)]
pub(super) struct Compared {
    pub differences: Vec<Divergence>,
    /// Names a file of which that cannot be told.
    pub doubt: Option<String>,
}

/// The command's folders that snapshots hold, in the order of its grants, without those that another holds.
pub(super) fn outermost(session: &RecordedSession) -> Vec<&Path> {
    let captured = session.grants.folders.iter().filter(|folder| !folder.no_snapshot);
    let captured: Vec<_> = captured.map(|folder| Path::new(&folder.root)).collect();
    let mut roots = Vec::new();
    for root in &captured {
        let is_scanned_alone = session.history.scope().folders().any(|folder| folder == *root);
        let is_held = !is_scanned_alone && captured.iter().any(|outer| outer != root && root.starts_with(outer));
        if !is_held && !roots.contains(root) {
            roots.push(*root);
        }
    }
    roots
}

impl Copies {
    pub fn in_scratch(
        session: &RecordedSession,
        scratch: &Path,
        hosts: &HostFolders,
        contents: &dyn Contents,
    ) -> Result<Self> {
        let mut copies = Self::default();
        for (number, root) in outermost(session).into_iter().chain(session.kept_home()).enumerate() {
            copies.add(session, root, &scratch.join(format!("folder-{number}")), hosts, contents, true)?;
        }
        Ok(copies)
    }

    /// Writes one folder, and fills in what its snapshot leaves out. Unless `may_mount`, all of that is copied.
    pub fn add(
        &mut self,
        session: &RecordedSession,
        root: &Path,
        destination: &Path,
        hosts: &HostFolders,
        contents: &dyn Contents,
        may_mount: bool,
    ) -> Result<()> {
        let written = session.history.start()?.write_to(root, destination, contents, &|_, _| ());
        let omitted = written.with_context(|| format!("cannot make a copy of {}", root.display()))?;
        let copy = destination.canonicalize()?;
        for (rest, entry) in omitted {
            let recorded = root.join(rest);
            let is_granted = session.grants.folders.iter().any(|folder| recorded == Path::new(&folder.root));
            let fill = |place: &Path| match (entry.omission, entry.kind) {
                // The sandbox mounts something over each of these.
                (Some(Omission::Hidden), EntryKind::Link) => Ok(()),
                (Some(Omission::Hidden), EntryKind::Folder) => fs::create_dir(place),
                (Some(Omission::Hidden | Omission::Special), _) => File::create_new(place).map(drop),
                (_, EntryKind::Folder) if is_granted => fs::create_dir(place),
                _ => self.take(&recorded, hosts, place, may_mount),
            };
            if without_links(&copy, rest).is_none_or(|place| keeping_parent_time(&place, fill).is_err()) {
                self.missing.push(recorded);
            }
        }
        self.roots.push((root.into(), copy));
        Ok(())
    }

    fn take(&mut self, recorded: &Path, hosts: &HostFolders, place: &Path, may_mount: bool) -> io::Result<()> {
        let source = hosts.locate(recorded).ok_or(io::ErrorKind::NotFound)?;
        if may_mount && source.symlink_metadata()?.is_dir() && is_large(&source) {
            fs::create_dir(place)?;
            self.to_mount.push((recorded.into(), source));
        } else {
            copy_tree(&source, place, hosts)?;
        }
        self.taken.push(recorded.into());
        Ok(())
    }

    /// Where a recorded path is in the copies.
    pub fn locate(&self, recorded: &Path) -> Option<PathBuf> {
        let holders = self.roots.iter().filter(|(root, _)| recorded.starts_with(root));
        let (root, copy) = holders.max_by_key(|(root, _)| root.as_os_str().len())?;
        without_links(copy, recorded.strip_prefix(root).ok()?)
    }

    /// A path that no party could write to is not compared, since a change there was not the session's.
    pub fn compare(&self, session: &RecordedSession, state: &State, contents: &dyn Contents) -> Result<Compared> {
        let mut compared = Compared::default();
        let start = session.history.start()?;
        for (root, copy) in self.roots.iter().filter(|(root, _)| Some(&**root) != session.kept_home()) {
            for difference in state.compare(root, copy, contents)? {
                let path: PathBuf = root.components().chain(difference.path.components()).collect();
                // A socket of the host was hidden from the command, so the copy has an empty file for it.
                let was_hidden = start.get(&path).is_some_and(|entry| entry.kind == EntryKind::Special);
                // The command cannot have deleted a skipped path that it was never given.
                let was_not_given = difference.kind == DifferenceKind::Missing
                    && self.missing.contains(&path)
                    && state.get(&path).is_some_and(|entry| entry.omission == Some(Omission::Skipped));
                if was_hidden || was_not_given || !session.history.scope().counts_changes(&path) {
                    continue;
                }
                if difference.kind == DifferenceKind::Unknown {
                    let doubt = || format!("{} was not captured, and so cannot be compared", path.display());
                    compared.doubt.get_or_insert_with(doubt);
                } else {
                    compared.differences.push(Divergence::of_file(state.step(), &path, difference.kind));
                }
            }
        }
        Ok(compared)
    }
}

/// Listings show the time of a folder, which a new name in it would move.
fn keeping_parent_time(place: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let parent = File::open(verbatim_format::os::folder_of(place))?;
    let modified = parent.metadata()?.modified()?;
    create(place)?;
    parent.set_modified(modified)
}

fn is_large(folder: &Path) -> bool {
    let mut bytes = 0;
    WalkDir::new(folder).into_iter().enumerate().any(|(count, entry)| {
        let Ok(metadata) = entry.and_then(|entry| entry.metadata()) else { return true };
        bytes += if metadata.is_file() { metadata.len() } else { 0 };
        count >= MAX_COPIED_PATHS || bytes > MAX_COPIED_BYTES
    })
}

/// Copies files, links and folders with their modes and times, and follows no link. What is hidden is left empty.
fn copy_tree(source: &Path, destination: &Path, hosts: &HostFolders) -> io::Result<()> {
    let mut folders = Vec::new();
    let mut entries = WalkDir::new(source).follow_root_links(false).into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let place: PathBuf =
            destination.components().chain(entry.path().components().skip(source.iter().count())).collect();
        let is_hidden = hosts.is_hidden(entry.path());
        if metadata.is_dir() {
            if is_hidden {
                entries.skip_current_dir();
            }
            fs::create_dir(&place)?;
            folders.push((place, metadata));
        } else if metadata.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(entry.path())?, place)?;
        } else if metadata.is_file() && is_hidden {
            File::create_new(place)?;
        } else if metadata.is_file() {
            fs::copy(entry.path(), &place)?;
            File::open(place)?.set_modified(metadata.modified()?)?;
        }
    }
    folders.iter().rev().try_for_each(|(place, metadata)| give_mode_and_time(place, metadata))
}

pub(super) fn give_mode_and_time(folder: &Path, like: &fs::Metadata) -> io::Result<()> {
    File::open(folder)?.set_modified(like.modified()?)?;
    fs::set_permissions(folder, like.permissions())
}
