//! Where the recorded folders are on this machine.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::{FolderGrant, Grants, Home, ProcessGrant, UserError};
use verbatim_recorder::Spec;
use verbatim_recorder::process::contained::layout::{Layout, SpecialPaths};
use verbatim_recorder::spec::{ProcessSpec, protected};

/// The recorded folders on this machine.
pub(super) struct HostFolders {
    /// Each recorded folder that this machine has, with the grant that says where.
    folders: Vec<(PathBuf, FolderGrant)>,
    /// The real paths that the grants hide. Each stands for all that is beneath it too.
    pub hidden: BTreeSet<PathBuf>,
}

pub(super) fn process_of(spec: &Spec) -> Result<&ProcessSpec> {
    let no_process = || UserError::new("the spec has no [process] table", "name the spec of a contained session");
    spec.process.as_ref().with_context(no_process)
}

/// For each recorded folder, the position of the one in `current` that stands for it.
///
/// That is the one at the same place inside. The others are paired in order, those with snapshots and those without.
pub(super) fn counterparts(recorded: &[FolderGrant], current: &[FolderGrant]) -> Vec<Option<usize>> {
    let mut found: Vec<_> = recorded.iter().map(|one| current.iter().position(|other| other.at == one.at)).collect();
    for (position, folder) in recorded.iter().enumerate() {
        let fits = |other: &usize| !found.contains(&Some(*other)) && current[*other].no_snapshot == folder.no_snapshot;
        found[position] = found[position].or((0..current.len()).find(fits));
    }
    found
}

/// A path beneath a real one, if no link is on the way to it.
pub(super) fn without_links(root: &Path, rest: &Path) -> Option<PathBuf> {
    let path: PathBuf = root.components().chain(rest.components()).collect();
    let is_real = path.parent().is_none_or(|parent| parent.canonicalize().is_ok_and(|real| real == parent));
    is_real.then_some(path)
}

/// Whether a path is a folder, and is reached through no link.
pub(super) fn is_real_folder(path: &Path) -> bool {
    path.is_dir() && path.canonicalize().is_ok_and(|real| real == path)
}

/// What a sandbox with these folders would hide now. A pattern holds only from the root of its own folder.
fn hidden_in(folders: &[FolderGrant]) -> Result<BTreeSet<PathBuf>> {
    if folders.iter().all(|folder| folder.hide.is_empty()) {
        return Ok(BTreeSet::new());
    }
    let present = folders.iter().filter(|folder| is_real_folder(Path::new(&folder.root)));
    let grants = Grants {
        folders: present.map(|folder| FolderGrant { writable: false, ..folder.clone() }).collect(),
        process: Some(ProcessGrant { cwd: "/".into(), kept_home: None, watch: Vec::new() }),
        ..Grants::default()
    };
    Ok(Layout::new(&grants, &BTreeMap::new(), &SpecialPaths::default(), Vec::new())?.restrictions.hidden)
}

impl HostFolders {
    /// Only for a journal that this home has recorded.
    pub fn as_recorded(recorded: &Grants) -> Result<Self> {
        let folders = recorded.folders.iter().map(|folder| (folder.root.clone().into(), folder.clone())).collect();
        Ok(Self { folders, hidden: hidden_in(&recorded.folders)? })
    }

    pub fn of_spec(recorded: &Grants, spec: &Spec, home: &Home) -> Result<Self> {
        protected::check_process(spec, home, None)?;
        let current = &process_of(spec)?.grants.folders;
        let pairs = recorded.folders.iter().zip(counterparts(&recorded.folders, current));
        let folders = pairs.filter_map(|(old, new)| Some((old.root.clone().into(), current[new?].clone()))).collect();
        Ok(Self { folders, hidden: hidden_in(current)? })
    }

    fn holder(&self, recorded: &Path) -> Option<&(PathBuf, FolderGrant)> {
        self.folders
            .iter()
            .filter(|(root, _)| recorded.starts_with(root))
            .max_by_key(|(root, _)| root.as_os_str().len())
    }

    /// What is now at a recorded path, if anything is. It is never hidden, nor outside the granted folder.
    pub fn locate(&self, recorded: &Path) -> Option<PathBuf> {
        let (root, grant) = self.holder(recorded)?;
        let path = without_links(grant.root.as_ref(), recorded.strip_prefix(root).ok()?)?;
        (!self.is_hidden(&path) && path.symlink_metadata().is_ok()).then_some(path)
    }

    /// Whether a real path of this machine is hidden, or lies beneath one that is.
    pub fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|above| self.hidden.contains(above))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_paired_by_its_place_and_then_by_its_order_among_its_kind() {
        let folders = |list: &[(&str, bool)]| -> Vec<_> {
            list.iter()
                .map(|&(at, no_snapshot)| FolderGrant { at: at.into(), no_snapshot, ..Default::default() })
                .collect()
        };
        let recorded = folders(&[("/old", false), ("/docs", false), ("/tools", true), ("/more", true)]);
        let current = folders(&[("/opt", true), ("/docs", false), ("/new", false)]);
        assert_eq!(counterparts(&recorded, &current), [Some(2), Some(1), Some(0), None]);
    }
}
