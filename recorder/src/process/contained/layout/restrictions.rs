//! Finds what must be hidden or stay read-only in the granted folders.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use verbatim_format::{FolderGrant, UserError};

use super::git;

/// Each restriction is a mount, and each mount makes the others slower to set up.
const MAX_RESTRICTIONS: usize = 10_000;

/// The host's own files, which a granted or a system folder may hold.
#[derive(Clone, Default)]
pub struct SpecialPaths {
    /// The process must not read these: the journal, Verbatim's home, keys and secrets.
    pub private: Vec<PathBuf>,
    /// These decide what later sessions may do, such as the spec, so the process must not change them.
    pub read_only: Vec<PathBuf>,
}

/// Real paths, each of which stands for all that is beneath it too.
#[derive(Default)]
pub struct Restrictions {
    /// The process finds these empty.
    pub hidden: BTreeSet<PathBuf>,
    /// The process cannot change these, though their folder is writable.
    pub protected: BTreeSet<PathBuf>,
    pub(super) git_folders: BTreeMap<PathBuf, git::GitFolder>,
}

impl Restrictions {
    pub(super) fn find(folders: &[FolderGrant], special: &SpecialPaths) -> Result<Self> {
        let mut found = Self::default();
        for folder in folders {
            found.scan(folder).with_context(|| format!("cannot look through {}", folder.root))?;
        }
        let is_granted = |path: &Path| folders.iter().any(|folder| path.starts_with(&folder.root));
        for path in real_paths(&special.private).filter(|path| is_granted(path) || super::system::holds(path)) {
            found.hidden.insert(path);
        }
        found.protected.extend(real_paths(&special.read_only));
        found.hidden.retain(|path| is_granted(path) || super::system::holds(path));
        found.protected.retain(|path| folders.iter().any(|folder| folder.writable && path.starts_with(&folder.root)));
        let hidden = found.hidden.clone();
        let is_beneath_hidden = |path: &PathBuf| path.ancestors().skip(1).any(|above| hidden.contains(above));
        found.hidden.retain(|path| !is_beneath_hidden(path));
        found.protected.retain(|path| !hidden.contains(path) && !is_beneath_hidden(path));
        ensure!(
            found.hidden.len() + found.protected.len() <= MAX_RESTRICTIONS,
            UserError::new(
                format!("more than {MAX_RESTRICTIONS} paths would have to be hidden or kept read-only"),
                "hide their folder as a whole, or grant a narrower one"
            )
        );
        Ok(found)
    }

    fn scan(&mut self, folder: &FolderGrant) -> Result<()> {
        let root = Path::new(&folder.root);
        let hide = patterns(root, &folder.hide)?;
        if folder.writable && git::is_in_hooks(root) {
            self.protected.insert(root.into());
        }
        let mut pending = vec![root.to_owned()];
        while let Some(parent) = pending.pop() {
            let entries = match parent.read_dir() {
                Ok(entries) => entries,
                Err(error) if parent == root => return Err(error.into()),
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                // What cannot be listed may still be reached by name, or after a change of mode.
                Err(_) => {
                    self.hidden.insert(parent);
                    continue;
                }
            };
            for entry in entries {
                let entry = entry?;
                let Ok(kind) = entry.file_type() else { continue };
                let path = entry.path();
                if hide.matched(&path, kind.is_dir()).is_ignore() {
                    // For a link, what matters is the file that it leads to.
                    self.hidden.extend(path.canonicalize());
                } else if kind.is_socket() || kind.is_fifo() {
                    // These lead to the host's processes even through a read-only mount.
                    self.hidden.insert(path);
                } else {
                    if folder.writable {
                        self.protect(&path, kind.is_dir())?;
                    }
                    pending.extend(kind.is_dir().then_some(path));
                }
            }
        }
        Ok(())
    }

    /// Keeps a path of a writable folder read-only if it is a journal, or if git takes commands from it.
    fn protect(&mut self, path: &Path, is_folder: bool) -> Result<()> {
        if let Some(marked) = git::marked_by(path, is_folder).filter(|marked| !self.git_folders.contains_key(*marked)) {
            let (folder, read_only) = git::GitFolder::open(marked)?;
            self.protected.extend(real_paths(&read_only));
            self.git_folders.insert(marked.into(), folder);
        } else if (path.ends_with(".git") && path.is_file()) || is_recorded_journal(path) {
            self.protected.extend(path.canonicalize());
        }
        Ok(())
    }

    pub(super) fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.hidden.contains(above))
    }

    pub(super) fn is_protected(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.protected.contains(above))
    }

    /// Renames the new files through which git would read a configuration that the process wrote. Gives the new path of
    /// each, or its old one as the error.
    pub fn disarm_git_folders(&self) -> Vec<Result<PathBuf, PathBuf>> {
        self.git_folders.values().flat_map(git::GitFolder::disarm).collect()
    }
}

/// Only its owner can read a journal that was recorded here. One that git checked out is a file like any other.
fn is_recorded_journal(path: &Path) -> bool {
    let is_private = |found: std::fs::Metadata| found.is_file() && found.permissions().mode() & 0o077 == 0;
    path.extension().is_some_and(|extension| extension == "vbj") && path.symlink_metadata().is_ok_and(is_private)
}

/// The real paths of those that exist.
fn real_paths(paths: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    paths.iter().filter_map(|path| path.canonicalize().ok())
}

fn patterns(root: &Path, lines: &[String]) -> Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(root);
    for line in lines {
        builder.add_line(None, line)?;
    }
    Ok(builder.build()?)
}
