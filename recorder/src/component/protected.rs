//! Keeps protected paths out of folder grants. A path is protected if access to it would give a component a secret, the
//! journal, or wider grants in a later session.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use verbatim_format::{FolderGrant, Home, UserError, os};

use crate::spec::{PathRole, Spec};

pub(crate) struct ProtectedPaths {
    /// Each granted folder, with the name of its component.
    folders: Vec<(String, FolderGrant)>,
}

impl ProtectedPaths {
    pub fn check(spec: &Spec, home: &Home) -> Result<Self> {
        let components = spec.harness.iter().chain(&spec.tools);
        let folders = components.flat_map(|component| {
            component.grants.folders.iter().map(|folder| (component.name.clone(), folder.clone()))
        });
        let protected = Self { folders: folders.collect() };
        for (name, FolderGrant { root, .. }) in &protected.folders {
            let path = Path::new(root);
            ensure!(
                path.is_dir(),
                UserError::new(
                    format!("`{name}` is granted {root}, which is not a folder"),
                    "create it or correct the `path`"
                )
            );
            for forbidden in [real_path(home.root()), "/proc".into(), "/sys".into(), "/dev/fd".into()] {
                ensure!(
                    !path.starts_with(&forbidden),
                    "`{name}` is granted {root}, but nothing in {} can be granted",
                    forbidden.display()
                );
            }
        }
        protected.ensure_not_granted("Verbatim's home", &locations(home.root()), |_| true)?;
        for path in home.key_files() {
            protected.ensure_not_granted("the signing key", &locations(&path), |_| true)?;
        }
        let is_writable = |folder: &FolderGrant| folder.writable;
        for (role, path) in &spec.named_paths {
            match role {
                PathRole::Secret => protected.ensure_not_granted("a secret's file", &locations(path), |_| true)?,
                PathRole::Spec => protected.ensure_not_granted("the spec", &locations(path), is_writable)?,
                PathRole::Code => {
                    protected.ensure_not_granted("a component or its WIT", &locations(path), is_writable)?
                }
                PathRole::Folder => {
                    protected.ensure_not_granted("a link that leads to a granted folder", &links(path), is_writable)?
                }
            }
        }
        Ok(protected)
    }

    pub fn check_journal(&self, path: &Path) -> Result<()> {
        self.ensure_not_granted("the journal", &locations(&std::path::absolute(path)?), |_| true)
    }

    pub fn has_folder_within(&self, path: &Path) -> bool {
        self.folders.iter().any(|(_, folder)| Path::new(&folder.root).starts_with(path))
    }

    fn ensure_not_granted(
        &self,
        what: &str,
        locations: &[PathBuf],
        applies: impl Fn(&FolderGrant) -> bool,
    ) -> Result<()> {
        for (name, folder) in self.folders.iter().filter(|(_, folder)| applies(folder)) {
            if let Some(location) = locations.iter().find(|location| location.starts_with(&folder.root)) {
                let rights = if folder.writable { "writable folder" } else { "folder" };
                let cause = format!(
                    "`{name}` is granted the {rights} {}, which holds {what} ({})",
                    folder.root,
                    location.display()
                );
                bail!(UserError::new(cause, "move that out, or grant a narrower folder"));
            }
        }
        Ok(())
    }
}

/// Resolves a path, even if its last parts do not exist yet.
fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => real_path(parent).join(name),
        _ => path.into(),
    })
}

/// Returns the location of each symbolic link on a path. Whoever can replace one decides where the path leads.
fn links(path: &Path) -> Vec<PathBuf> {
    const MAX_LINKS: usize = 64;
    let mut found = Vec::new();
    let mut pending = vec![path.to_owned()];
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

fn locations(path: &Path) -> Vec<PathBuf> {
    [real_path(path)].into_iter().chain(links(path)).collect()
}
