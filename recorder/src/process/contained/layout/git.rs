//! The files of a repository from which git later takes commands to run, outside the sandbox.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::{Hex, os};

/// Each of these in a git folder holds or leads to configuration and hooks.
const CONTROLLING: [&str; 5] = ["config", "hooks", "commondir", "config.worktree", "gitdir"];

/// A git folder that the process can write in.
pub(super) struct GitFolder {
    /// The controlling files that it does not have. Nothing can be mounted there, so the process can create them.
    missing: Vec<PathBuf>,
}

/// Whether a file of this name can mark a git folder, or lead to one.
pub(super) fn is_marker(name: &OsStr) -> bool {
    name == "HEAD" || name == ".git"
}

/// The paths that must stay read-only because of this marker, and the git folder that holds it, if one does.
pub(super) fn paths_to_protect(marker: &Path) -> Result<(Vec<PathBuf>, Option<GitFolder>)> {
    if marker.ends_with(".git") {
        return Ok((marker.is_file().then(|| marker.into()).into_iter().collect(), None));
    }
    let folder = os::folder_of(marker);
    let is_main = folder.join("objects").is_dir() && folder.join("refs").is_dir();
    if !is_main && !folder.join("commondir").is_file() {
        return Ok((Vec::new(), None));
    }
    // An empty folder of hooks changes nothing for git, and can be kept empty.
    if is_main && let Err(error) = std::fs::create_dir(folder.join("hooks")) {
        let is_harmless = matches!(
            error.kind(),
            ErrorKind::AlreadyExists | ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem
        );
        if !is_harmless {
            return Err(error).with_context(|| format!("cannot create {}", folder.join("hooks").display()));
        }
    }
    let (mut present, missing): (Vec<_>, Vec<_>) =
        CONTROLLING.iter().map(|name| folder.join(name)).partition(|path| path.symlink_metadata().is_ok());
    // A hook is often a link to a script in the project.
    let hooks = folder.join("hooks").read_dir().into_iter().flatten().flatten();
    present.extend(hooks.map(|hook| hook.path()).filter(|hook| hook.is_symlink()));
    Ok((present, Some(GitFolder { missing })))
}

impl GitFolder {
    /// Renames the controlling files that have appeared, and gives their new names.
    pub fn disarm(&self) -> Result<Vec<PathBuf>> {
        let rename = |path: &PathBuf| {
            let renamed = path.with_added_extension(format!("disabled-{}", Hex::<4>(os::random())));
            std::fs::rename(path, &renamed).with_context(|| {
                format!("{} is new and cannot be renamed, so look at it before you run git", path.display())
            })?;
            Ok(renamed)
        };
        self.missing.iter().filter(|path| path.symlink_metadata().is_ok()).map(rename).collect()
    }
}
