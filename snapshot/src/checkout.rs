//! Writes a state into an empty folder. The manifest may be a stranger's.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use verbatim_format::UserError;

use crate::contents::Contents;
use crate::entry::{Entry, EntryKind};
use crate::folder::{Folder, set_mode};
use crate::history::State;
use crate::paths;

/// The set-id bits are not given to files that a stranger may have described.
pub(crate) const WRITTEN_MODE: u32 = 0o777;
const MAX_LINK: u64 = 4096;

impl<'a> State<'a> {
    /// A folder's entries that one scan of it would find, with their paths relative to it.
    pub(crate) fn tree(&self, root: &[u8]) -> Result<Vec<(&'a [u8], &'a Entry)>> {
        let is_captured = self.entry(root).is_some_and(|entry| entry.is_folder() && entry.omission.is_none());
        ensure!(is_captured, "the snapshot does not hold the folder {}", paths::shown(root));
        let scope = self.history.scope();
        let own_root = scope.root_of(root);
        let entries = self.beneath(root).filter(|(path, _)| scope.root_of(path) == own_root);
        Ok(entries.map(|(path, entry)| (&path[root.len() + 1..], entry)).collect())
    }

    /// Writes the recorded folder `root` into `destination`, with its `.git`, modes and times. The destination must be
    /// empty or not exist. `progress` is given the number of files that are written so far, and their total.
    ///
    /// It gives the paths, relative to the folder, that were not captured and so are not written.
    pub fn write_to(
        &self,
        root: &Path,
        destination: &Path,
        contents: &dyn Contents,
        progress: &(dyn Fn(u64, u64) + Sync),
    ) -> Result<Vec<(&'a Path, &'a Entry)>> {
        let root = paths::as_bytes(root);
        let (captured, omitted): (Vec<_>, Vec<_>) =
            self.tree(root)?.into_iter().partition(|(_, entry)| entry.omission.is_none());
        let (folders, files): (Vec<_>, Vec<_>) = captured.into_iter().partition(|(_, entry)| entry.is_folder());
        let cannot_write = |path: &[u8]| format!("cannot write {}", paths::shown(path));
        files.par_iter().try_for_each(|(path, entry)| {
            entry.content.iter().try_for_each(|id| contents.ensure_has(id)).with_context(|| cannot_write(path))
        })?;

        let top = create_empty(destination).with_context(|| cannot_write(paths::as_bytes(destination)))?;
        for (path, _) in &folders {
            let (parent, name) = paths::split(path);
            top.descend(parent).and_then(|parent| parent.create_folder(name)).with_context(|| cannot_write(path))?;
        }
        let written = AtomicU64::new(0);
        files.par_iter().try_for_each(|(path, entry)| {
            let (parent, name) = paths::split(path);
            let write = || -> Result<()> {
                let parent = top.descend(parent)?;
                create(&parent, name, &Entry { mode: entry.mode & WRITTEN_MODE, ..**entry }, contents)?;
                Ok(parent.set_modified(name, entry.modified)?)
            };
            progress(written.fetch_add(1, Ordering::Relaxed) + 1, files.len() as u64);
            write().with_context(|| cannot_write(path))
        })?;
        // Folders come last, since writing in one moves its time and its mode may forbid that.
        for (path, entry) in folders.into_iter().rev().chain(self.entry(root).map(|entry| (&b"."[..], entry))) {
            let (parent, name) = paths::split(path);
            let finish = |parent: Folder| {
                parent.set_modified(name, entry.modified)?;
                set_mode(parent.child(name)?, entry.mode & WRITTEN_MODE)
            };
            top.descend(parent).and_then(finish).with_context(|| cannot_write(path))?;
        }
        Ok(omitted.into_iter().map(|(path, entry)| (paths::as_path(path), entry)).collect())
    }
}

fn create_empty(path: &Path) -> Result<Folder> {
    std::fs::create_dir_all(path)?;
    let folder = Folder::open(path)?;
    let is_empty = folder.child(b".")?.names()?.next().is_none();
    ensure!(is_empty, UserError::new("it is not empty", "name a new folder"));
    Ok(folder)
}

/// Creates a file or link that was captured, under a name that nothing has.
pub(crate) fn create(parent: &Folder, name: &[u8], entry: &Entry, contents: &dyn Contents) -> Result<()> {
    let id = entry.content.context("it was not captured")?;
    if entry.kind == EntryKind::Link {
        ensure!(entry.size <= MAX_LINK, "its target is too long for a link");
        return Ok(parent.create_link(name, &contents.read(&id, entry.size)?)?);
    }
    let mut file = parent.create_file(name)?;
    contents.copy(&id, entry.size, &mut file)?;
    Ok(set_mode(&file, entry.mode)?)
}
