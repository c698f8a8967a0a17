//! Makes the overlays' upper layers, so that the user can write where they can on the host.
//!
//! A write copies every folder above it to the upper layer, and the kernel refuses to copy a foreign folder, which is one
//! of another user or group. So the foreign folders on the way to a writable one are made in advance.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::process::{getegid, geteuid};

use crate::plan::{Mount, UPPER, WORK};

/// How many foreign folders one search looks into, nearest first.
const MAX_SEARCHED: usize = 500;
/// These hold many folders, and seldom a user's.
const NOT_SEARCHED: [&str; 4] = ["/usr", "/etc", "/nix", "/snap"];

/// Gives the folders of the host that it has copied.
pub(super) fn prepare(mounts: &[Mount], needed: &[PathBuf]) -> io::Result<BTreeSet<PathBuf>> {
    let mut layers = Vec::new();
    let mut rebuilt = BTreeSet::new();
    for mount in mounts {
        let Mount::Overlay { source, at, scratch, .. } = mount else { continue };
        fs::create_dir_all(scratch.join(WORK))?;
        fs::create_dir(scratch.join(UPPER))?;
        layers.push((at, scratch.join(UPPER)));
        rebuilt.extend((source != at).then_some(&**at));
    }
    // A rebuilt folder is the user's own, and the folders in it are overlays themselves.
    let is_searched = |folder: &&PathBuf| !rebuilt.contains(&***folder);
    let tops = layers.iter().map(|(at, _)| *at).filter(|at| !NOT_SEARCHED.iter().any(|system| at.starts_with(system)));
    let mut writable: BTreeSet<_> = needed.iter().cloned().collect();
    writable.extend(find_writable(needed.iter().filter(is_searched)));
    writable.extend(find_writable(tops.filter(is_searched)));

    let mut made: BTreeSet<_> = layers.iter().map(|(at, upper)| (upper.clone(), at.as_path())).collect();
    for folder in &writable {
        let Some((at, upper)) = layers.iter().rfind(|(at, _)| folder.starts_with(at)) else { continue };
        let beneath_top = folder.ancestors().take_while(|ancestor| ancestor != at);
        for ancestor in beneath_top.skip_while(|ancestor| !is_foreign(ancestor)) {
            let copy = upper.join(ancestor.strip_prefix(at).expect("it is beneath the top"));
            fs::create_dir_all(&copy)?;
            made.insert((copy, ancestor));
        }
    }
    // The deepest come first, since a mode may close the way to them.
    made.iter().rev().try_for_each(|(copy, original)| imitate_mode(copy, original))?;
    Ok(made.into_iter().map(|(_, original)| original.into()).collect())
}

/// Finds the writable folders that lie in `starts` or are reached from them through foreign folders.
fn find_writable<'a>(starts: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let mut pending: VecDeque<_> = starts.filter(|start| is_foreign(start)).cloned().collect();
    let mut found = Vec::new();
    for _ in 0..MAX_SEARCHED {
        let Some(folder) = pending.pop_front() else { break };
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        for path in entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| entry.path()) {
            found.extend(is_writable(&path).then(|| path.clone()));
            pending.extend(is_foreign(&path).then_some(path));
        }
    }
    found
}

/// The copy belongs to the user, so its owner gets the rights that the user has to the original.
fn imitate_mode(copy: &Path, original: &Path) -> io::Result<()> {
    let Ok(metadata) = fs::metadata(original) else { return Ok(()) };
    let rights = [(Access::READ_OK, 0o400), (Access::WRITE_OK, 0o200), (Access::EXEC_OK, 0o100)];
    let owner: u32 = rights.iter().filter(|(right, _)| access(original, *right).is_ok()).map(|(_, bit)| bit).sum();
    fs::set_permissions(copy, Permissions::from_mode(metadata.mode() & 0o1077 | owner))
}

pub(super) fn is_writable(path: &Path) -> bool {
    access(path, Access::WRITE_OK).is_ok()
}

fn is_foreign(path: &Path) -> bool {
    fs::metadata(path)
        .is_ok_and(|metadata| metadata.uid() != geteuid().as_raw() || metadata.gid() != getegid().as_raw())
}
