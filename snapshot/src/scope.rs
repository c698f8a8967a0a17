//! Which paths a session's snapshots cover. It follows from the grants alone, so a reader works it out as the recorder did.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use verbatim_format::{FolderGrant, Grants};

use crate::entry::Omission;
use crate::paths;

/// The folders of a session, and the rules for what is left out of them.
pub struct Scope {
    granted: Vec<GrantedFolder>,
    /// The folders at which scans begin, in the order of the grants.
    pub(crate) roots: Vec<Vec<u8>>,
    pub(crate) kept_homes: BTreeSet<Vec<u8>>,
}

struct GrantedFolder {
    root: Vec<u8>,
    skip: Gitignore,
    hide: Gitignore,
    is_captured: bool,
    is_writable: bool,
}

impl GrantedFolder {
    fn new(grant: &FolderGrant) -> Result<Self> {
        Ok(Self {
            root: normal(&grant.root)?,
            skip: patterns(&grant.skip)?,
            hide: patterns(&grant.hide)?,
            is_captured: !grant.no_snapshot,
            is_writable: grant.writable,
        })
    }
}

fn normal(root: &str) -> Result<Vec<u8>> {
    let root = root.trim_end_matches('/').as_bytes();
    ensure!(root.is_empty() || paths::is_normal(root), "the folder {} is not a real path", paths::shown(root));
    Ok(root.into())
}

fn patterns(lines: &[String]) -> Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    for line in lines {
        builder.add_line(None, line).with_context(|| format!("{line:?} is not a pattern"))?;
    }
    Ok(builder.build()?)
}

impl Scope {
    /// The scope of a session whose parties have these grants.
    pub fn new(grants: &[&Grants]) -> Result<Self> {
        let granted =
            grants.iter().flat_map(|grants| &grants.folders).map(GrantedFolder::new).collect::<Result<_>>()?;
        let kept_homes = grants.iter().filter_map(|grants| grants.process.as_ref()?.kept_home.as_deref());
        let mut scope = Self { granted, roots: Vec::new(), kept_homes: kept_homes.map(normal).collect::<Result<_>>()? };
        for folder in scope.granted.iter().filter(|folder| folder.is_captured) {
            if !scope.roots.contains(&folder.root) && !scope.is_reached_from_above(&folder.root) {
                scope.roots.push(folder.root.clone());
            }
        }
        Ok(scope)
    }

    /// The folders that were scanned, in the order of the grants. One that the scan of another covers is not listed.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.roots.iter().map(|root| paths::as_path(root))
    }

    /// The first granted folder that snapshots cover.
    pub fn first_folder(&self) -> Option<&Path> {
        self.granted.iter().find(|folder| folder.is_captured).map(|folder| paths::as_path(&folder.root))
    }

    fn is_captured_root(&self, path: &[u8]) -> bool {
        self.granted.iter().any(|folder| folder.is_captured && folder.root == path)
    }

    fn is_reached_from_above(&self, root: &[u8]) -> bool {
        let mut above = paths::ancestors(root);
        let decisive = above.find(|folder| self.is_captured_root(folder) || self.omission(folder, true).is_some());
        decisive.is_some_and(|folder| self.is_captured_root(folder))
    }

    /// The innermost of the folders at which scans begin that holds a path.
    pub(crate) fn root_of(&self, path: &[u8]) -> Option<&[u8]> {
        let holders = self.roots.iter().chain(&self.kept_homes).filter(|root| paths::relative(root, path).is_some());
        holders.map(Vec::as_slice).max_by_key(|root| root.len())
    }

    /// Why the rules leave out a path whose folder is captured. Every `hide` above it counts, and the nearest `skip`.
    pub(crate) fn omission(&self, path: &[u8], is_folder: bool) -> Option<Omission> {
        if is_folder && self.granted.iter().any(|folder| folder.root == path) {
            return (!self.is_captured_root(path)).then_some(Omission::Skipped);
        }
        let holders = || self.granted.iter().filter_map(|folder| Some((folder, paths::relative(&folder.root, path)?)));
        let matches = |patterns: &Gitignore, rest| patterns.matched(paths::as_path(rest), is_folder).is_ignore();
        if holders().any(|(folder, rest)| matches(&folder.hide, rest)) {
            return Some(Omission::Hidden);
        }
        let nearest = holders().map(|(_, rest)| rest.len()).min()?;
        let is_skipped = holders().any(|(folder, rest)| rest.len() == nearest && matches(&folder.skip, rest));
        // A pattern such as `build` must not take the branch of that name out of a repository.
        (is_skipped && paths::git_folder(paths::split(path).0).is_none()).then_some(Omission::Skipped)
    }

    /// Whether any party could write to a path. A change elsewhere was not the session's.
    pub(crate) fn is_writable(&self, path: &[u8]) -> bool {
        self.granted.iter().any(|folder| folder.is_writable && paths::relative(&folder.root, path).is_some())
    }

    /// Whether a difference at a path counts as a change. One in `.git` does not, nor one where no party could write.
    pub fn counts_changes(&self, path: &Path) -> bool {
        let path = paths::as_bytes(path);
        self.is_writable(path) && paths::git_folder(path).is_none()
    }
}
