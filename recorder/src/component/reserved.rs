//! What no folder grant may hold: whatever would give a component a secret, the record, or wider grants next time.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use verbatim_format::{FolderGrant, Home, os};

use crate::spec::{Mention, Spec};

pub(crate) struct Reserved {
    /// With the name of its component.
    folders: Vec<(String, FolderGrant)>,
}

impl Reserved {
    pub fn check(spec: &Spec, home: &Home) -> Result<Self> {
        let parts = spec.harness.iter().chain(&spec.tools);
        let folders =
            parts.flat_map(|part| part.grants.folders.iter().map(|folder| (part.name.clone(), folder.clone())));
        let reserved = Self { folders: folders.collect() };
        for (name, FolderGrant { root, .. }) in &reserved.folders {
            let path = Path::new(root);
            ensure!(
                path.is_dir(),
                "`{name}` is granted {root}, which is not a folder; create it or correct the `path`"
            );
            for closed in [real_path(home.root()), "/proc".into(), "/sys".into(), "/dev/fd".into()] {
                ensure!(
                    !path.starts_with(&closed),
                    "`{name}` is granted {root}, but nothing in {} can be granted",
                    closed.display()
                );
            }
        }
        reserved.keep_out("Verbatim's home", &places(home.root()), |_| true)?;
        for path in home.key_files() {
            reserved.keep_out("the signing key", &places(&path), |_| true)?;
        }
        let is_writable = |folder: &FolderGrant| folder.writable;
        for (mention, path) in &spec.mentioned {
            match mention {
                Mention::Secret => reserved.keep_out("a secret's file", &places(path), |_| true)?,
                Mention::Spec => reserved.keep_out("the spec", &places(path), is_writable)?,
                Mention::Code => reserved.keep_out("a component or its WIT", &places(path), is_writable)?,
                Mention::Folder => {
                    reserved.keep_out("a link that leads to a granted folder", &links(path), is_writable)?
                }
            }
        }
        Ok(reserved)
    }

    pub fn check_journal(&self, path: &Path) -> Result<()> {
        self.keep_out("the journal", &places(&std::path::absolute(path)?), |_| true)
    }

    pub fn has_folder_within(&self, path: &Path) -> bool {
        self.folders.iter().any(|(_, folder)| Path::new(&folder.root).starts_with(path))
    }

    fn keep_out(&self, what: &str, places: &[PathBuf], applies: impl Fn(&FolderGrant) -> bool) -> Result<()> {
        for (name, folder) in self.folders.iter().filter(|(_, folder)| applies(folder)) {
            if let Some(place) = places.iter().find(|place| place.starts_with(&folder.root)) {
                let rights = if folder.writable { "writable folder" } else { "folder" };
                bail!(
                    "`{name}` is granted the {rights} {}, which holds {what} ({}); move that out, or grant a narrower folder",
                    folder.root,
                    place.display()
                );
            }
        }
        Ok(())
    }
}

/// Also of a path whose end does not exist yet.
fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => real_path(parent).join(name),
        _ => path.into(),
    })
}

/// Where each symbolic link on the way lies: whoever can replace one decides where the path leads.
fn links(path: &Path) -> Vec<PathBuf> {
    const MAX_LINKS: usize = 64;
    let (mut found, mut pending) = (Vec::new(), vec![path.to_owned()]);
    while let Some(path) = pending.pop().filter(|_| found.len() < MAX_LINKS) {
        for link in path.ancestors() {
            if let (Ok(target), Some(name)) = (link.read_link(), link.file_name()) {
                let folder = real_path(os::folder_of(link));
                if !found.contains(&folder.join(name)) {
                    found.push(folder.join(name));
                    pending.push(folder.join(target));
                }
            }
        }
    }
    found
}

fn places(path: &Path) -> Vec<PathBuf> {
    [real_path(path)].into_iter().chain(links(path)).collect()
}
