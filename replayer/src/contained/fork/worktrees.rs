//! Points the copy of a git worktree at the copy of its repository, so that git leaves the original alone.
//!
//! The command sees the copies at the recorded paths, so this waits until it has ended.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::FolderGrant;

use crate::contained::folders::Copies;
use crate::contained::hosts::is_real_folder;

/// No `.git` file that names a path is longer.
const MAX_GIT_FILE: u64 = 8192;

pub(super) fn repoint(recorded: &[FolderGrant], copies: &Copies) -> Result<()> {
    for grant in recorded.iter().filter(|grant| !grant.no_snapshot) {
        let Some(git_file) = copies.locate(&Path::new(&grant.root).join(".git")) else { continue };
        let Some(named) = named_folder(&git_file, Path::new(&grant.at)) else { continue };
        let Some(git_folder) = copy_at(&named, recorded, copies) else { continue };
        replace(&git_file, "gitdir: ", &git_folder)?;
        let back = git_folder.join("gitdir");
        if back.symlink_metadata().is_ok_and(|found| found.is_file()) {
            replace(&back, "", &git_file)?;
        }
    }
    Ok(())
}

/// The place inside that a `.git` file names. `at` is the place of its folder.
fn named_folder(git_file: &Path, at: &Path) -> Option<PathBuf> {
    git_file.symlink_metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_GIT_FILE)?;
    let text = fs::read_to_string(git_file).ok()?;
    let mut named = at.to_owned();
    for part in Path::new(text.strip_prefix("gitdir: ")?.trim_end()).components() {
        if part == Component::ParentDir {
            named.pop();
        } else {
            named.push(part);
        }
    }
    Some(named)
}

/// The copied folder that the command saw at a place.
fn copy_at(place: &Path, recorded: &[FolderGrant], copies: &Copies) -> Option<PathBuf> {
    let holder = recorded.iter().filter(|grant| place.starts_with(&grant.at)).max_by_key(|grant| grant.at.len())?;
    let copy = copies.locate(&Path::new(&holder.root).join(place.strip_prefix(&holder.at).ok()?))?;
    is_real_folder(&copy).then_some(copy)
}

/// Makes a new file, so that nothing is written through a link of either kind.
fn replace(file: &Path, prefix: &str, target: &Path) -> Result<()> {
    let line = [prefix.as_bytes(), target.as_os_str().as_encoded_bytes(), "\n".as_bytes()].concat();
    let write = || -> io::Result<()> {
        fs::remove_file(file)?;
        File::create_new(file)?.write_all(&line)
    };
    write().with_context(|| format!("cannot point {} at {}", file.display(), target.display()))
}
