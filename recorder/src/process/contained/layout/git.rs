//! The files of a repository from which git later takes commands to run, outside the sandbox.
//!
//! A git folder is recognised only by what a process cannot change in it, so that one session cannot disguise it for the
//! next.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::{Hex, os};

/// Each of these in a git folder holds or leads to configuration and hooks.
const CONTROLLING: [&str; 5] = ["config", "hooks", "commondir", "config.worktree", "gitdir"];
/// Git writes this key near the start of every repository's configuration.
const VERSION_KEY: &str = "repositoryformatversion";
const MAX_SEARCHED: u64 = 64 << 10;

/// A git folder that the process can write in.
pub(super) struct GitFolder {
    path: PathBuf,
    /// Open from the start, since the process can take away the rights to reach it.
    folder: File,
    /// The controlling files that it does not have. Nothing can be mounted there, so the process can create them.
    missing: Vec<&'static str>,
}

/// The git folder that this file or folder is the mark of, if it is one.
pub(super) fn marked_by(path: &Path, is_folder: bool) -> Option<&Path> {
    match path.file_name()?.to_str()? {
        ".git" if is_folder => Some(path),
        "config" | "commondir" if !is_folder => path.parent().filter(|parent| is_git_folder(parent)),
        _ => None,
    }
}

fn is_git_folder(path: &Path) -> bool {
    let has_version = || {
        let mut start = Vec::new();
        File::open(path.join("config"))?.take(MAX_SEARCHED).read_to_end(&mut start)?;
        io::Result::Ok(String::from_utf8_lossy(&start).contains(VERSION_KEY))
    };
    let has = |name| path.join(name).is_file();
    path.ends_with(".git") || (has("commondir") && has("gitdir")) || (has("config") && has_version().unwrap_or(false))
}

/// Whether a path is in the hooks of a git folder above it.
pub(super) fn is_in_hooks(path: &Path) -> bool {
    path.ancestors().any(|above| above.ends_with("hooks") && above.parent().is_some_and(is_git_folder))
}

impl GitFolder {
    /// Also gives the paths that must stay read-only.
    pub fn open(path: &Path) -> Result<(Self, Vec<PathBuf>)> {
        let hooks = path.join("hooks");
        // An empty folder of hooks changes nothing for git, and can be kept empty.
        if path.join("objects").is_dir()
            && let Err(error) = std::fs::create_dir(&hooks)
            && !matches!(
                error.kind(),
                ErrorKind::AlreadyExists | ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
            )
        {
            return Err(error).with_context(|| format!("cannot create {}", hooks.display()));
        }
        let (present, missing): (Vec<_>, Vec<_>) =
            CONTROLLING.into_iter().partition(|name| path.join(name).symlink_metadata().is_ok());
        // A hook is often a link to a script in the project.
        let links =
            hooks.read_dir().into_iter().flatten().flatten().map(|hook| hook.path()).filter(|hook| hook.is_symlink());
        let read_only = present.into_iter().map(|name| path.join(name)).chain(links).collect();
        let folder = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok((Self { path: path.into(), folder, missing }, read_only))
    }

    /// Renames the controlling files that have appeared. Gives the new path of each, or its old one as the error.
    pub fn disarm(&self) -> Vec<Result<PathBuf, PathBuf>> {
        if let Ok(mode) = self.folder.metadata().map(|found| found.permissions().mode())
            && mode & 0o700 != 0o700
        {
            // If this fails, so does the renaming.
            let _ = self.folder.set_permissions(Permissions::from_mode(mode | 0o700));
        }
        let rename = |name: &&str| {
            let new_name = format!("{name}.disabled-{}", Hex::<4>(os::random()));
            let is_present = rustix::fs::statat(&self.folder, *name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW).is_ok();
            let renamed = is_present.then(|| rustix::fs::renameat(&self.folder, *name, &self.folder, &new_name))?;
            Some(renamed.map(|()| self.path.join(&new_name)).map_err(|_| self.path.join(name)))
        };
        self.missing.iter().filter_map(rename).collect()
    }
}
