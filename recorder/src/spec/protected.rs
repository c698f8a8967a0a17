//! Keeps protected paths out of folder grants. A path is protected if access to it would give a party a secret, the
//! journal, or wider grants in a later session.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use verbatim_format::{FolderGrant, Home, UserError, os};

use super::{PathRole, ProcessSpec, Spec, patterns};

/// Checks the folders of a spec's processes and components for a contained session. Gives the real paths of the files
/// that a process could otherwise change, and which its sandbox must keep read-only. The sandbox must hide the journal.
pub fn check_process(spec: &Spec, home: &Home, journal: Option<&Path>) -> Result<Vec<PathBuf>> {
    let protected = ProtectedPaths::of(spec, |_| true);
    protected.check_spec(spec, home)?;
    journal.map_or(Ok(()), |path| protected.check_journal(path))?;
    let files =
        spec.named_paths.iter().filter(|(role, _)| matches!(role, PathRole::Spec | PathRole::Policy | PathRole::Code));
    let mut read_only: Vec<_> = files.map(|(_, path)| real_path(path)).collect();
    read_only.retain(|path| protected.folders.iter().any(|folder| folder.grant.writable && folder.holds(path)));
    if let Some(missing) = read_only.iter().find(|path| !path.exists()) {
        bail!(UserError::new(
            format!("the spec names {}, which does not exist, and which the process could write", missing.display()),
            "create it or correct the path"
        ));
    }
    read_only.sort();
    read_only.dedup();
    Ok(read_only)
}

/// The real paths of the files that the commands of other parties' servers name. If `party` could change one, its own
/// code would run with that server's grants.
pub(crate) fn files_of_other_servers(spec: &Spec, party: &str) -> Vec<PathBuf> {
    spec.servers.iter().filter(|server| server.name != party).flat_map(files_in_command).collect()
}

fn files_in_command(server: &ProcessSpec) -> Vec<PathBuf> {
    let grants = &server.grants;
    let cwd = Path::new(grants.process.as_ref().map_or("/", |process| process.cwd.as_str()));
    let Some((program, arguments)) = server.command.split_first() else { return Vec::new() };
    let mut named = Vec::new();
    if program.contains('/') {
        named.push(cwd.join(program));
    } else {
        let search_path = grants.env.get("PATH").cloned().or_else(|| std::env::var("PATH").ok()).unwrap_or_default();
        named.extend(search_path.split(':').map(|folder| cwd.join(folder).join(program)));
    }
    for argument in arguments {
        named.push(cwd.join(argument));
        named.extend(argument.split_once('=').map(|(_, value)| cwd.join(value)));
    }
    let on_host = |inside: &PathBuf| {
        let holders = grants.folders.iter().filter(|folder| inside.starts_with(&folder.at));
        let folder = holders.max_by_key(|folder| folder.at.len())?;
        Some(Path::new(&folder.root).join(inside.strip_prefix(&folder.at).ok()?))
    };
    // A link on `PATH` may lie outside the server's folders, and lead into one.
    let real = named.iter().filter_map(|path| on_host(path).unwrap_or_else(|| path.clone()).canonicalize().ok());
    let is_granted = |path: &PathBuf| grants.folders.iter().any(|folder| path.starts_with(&folder.root));
    real.filter(|path| path.is_file() && is_granted(path)).collect()
}

pub(crate) struct ProtectedPaths {
    folders: Vec<GrantedFolder>,
}

struct GrantedFolder {
    party: String,
    is_process: bool,
    grant: FolderGrant,
}

impl GrantedFolder {
    fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.grant.root)
    }
}

impl ProtectedPaths {
    /// Checks the folders of a spec's components.
    pub fn check(spec: &Spec, home: &Home) -> Result<Self> {
        let protected = Self::of(spec, |folder| !folder.is_process);
        protected.check_spec(spec, home)?;
        // A process may be running already, and may have put a link on the way to a component's folder.
        Self::of(spec, |folder| folder.is_process).check_links(spec)?;
        Ok(protected)
    }

    fn of(spec: &Spec, is_wanted: fn(&GrantedFolder) -> bool) -> Self {
        let folders = spec.parties().flat_map(|(party, grants)| {
            let is_process = grants.process.is_some();
            grants.folders.iter().map(move |grant| GrantedFolder {
                party: party.into(),
                is_process,
                grant: grant.clone(),
            })
        });
        Self { folders: folders.filter(is_wanted).collect() }
    }

    fn check_spec(&self, spec: &Spec, home: &Home) -> Result<()> {
        for GrantedFolder { party, grant: FolderGrant { root, .. }, .. } in &self.folders {
            let path = Path::new(root);
            ensure!(
                path.is_dir(),
                UserError::new(
                    format!("`{party}` is granted {root}, which is not a folder"),
                    "create it or correct the `path`"
                )
            );
            for forbidden in [real_path(home.root()), "/proc".into(), "/sys".into(), "/dev/fd".into()] {
                ensure!(
                    !path.starts_with(&forbidden),
                    "`{party}` is granted {root}, but nothing in {} can be granted",
                    forbidden.display()
                );
            }
        }
        self.ensure_not_granted("Verbatim's home", &locations(home.root()), |_| true)?;
        for path in home.key_files() {
            self.ensure_not_granted("the signing key", &locations(&path), |_| true)?;
        }
        // A sandbox can keep one file of a process's folder read-only or hidden, which a component's folder cannot.
        let can_change = |folder: &GrantedFolder| folder.grant.writable && !folder.is_process;
        for (role, path) in &spec.named_paths {
            match role {
                PathRole::Secret => {
                    let real = real_path(path);
                    self.ensure_not_granted(role.describe(), &locations(path), |folder| {
                        !patterns::hides(&folder.grant, &real, false)
                    })?
                }
                PathRole::Spec | PathRole::Policy | PathRole::Code => {
                    self.ensure_not_granted(role.describe(), &locations(path), can_change)?
                }
                PathRole::Folder => {}
            }
        }
        self.check_links(spec)
    }

    fn check_links(&self, spec: &Spec) -> Result<()> {
        spec.named_paths.iter().try_for_each(|(role, path)| {
            let what = format!("a link that leads to {}", role.describe());
            self.ensure_not_granted(&what, &links(path), |folder| folder.grant.writable)
        })
    }

    pub fn check_journal(&self, path: &Path) -> Result<()> {
        let path = std::path::absolute(path)?;
        self.ensure_not_granted("the journal", &locations(&path), |folder| !folder.is_process)?;
        self.ensure_not_granted("a link that leads to the journal", &links(&path), |folder| folder.grant.writable)
    }

    pub fn has_folder_within(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| Path::new(&folder.grant.root).starts_with(path))
    }

    fn ensure_not_granted(
        &self,
        what: &str,
        locations: &[PathBuf],
        applies: impl Fn(&GrantedFolder) -> bool,
    ) -> Result<()> {
        for folder in self.folders.iter().filter(|folder| applies(folder)) {
            if let Some(location) = locations.iter().find(|location| folder.holds(location)) {
                let rights = if folder.grant.writable { "writable folder" } else { "folder" };
                let cause = format!(
                    "`{}` is granted the {rights} {}, which holds {what} ({})",
                    folder.party,
                    folder.grant.root,
                    location.display()
                );
                let can_hide = folder.is_process && what == PathRole::Secret.describe();
                let other_way = if can_hide { "name it in the folder's `hide`, " } else { "" };
                bail!(UserError::new(cause, format!("move that out, {other_way}or grant a narrower folder")));
            }
        }
        Ok(())
    }
}

impl PathRole {
    fn describe(self) -> &'static str {
        match self {
            Self::Spec => "the spec",
            Self::Policy => "the policy",
            Self::Code => "a component or its WIT",
            Self::Secret => "a secret's file",
            Self::Folder => "a granted folder",
        }
    }
}

/// Resolves a path, even if its last parts do not exist yet.
pub(super) fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => real_path(parent).join(name),
        _ => path.into(),
    })
}

/// Returns the location of each symbolic link on a path. Whoever can replace one decides where the path leads.
pub(super) fn links(path: &Path) -> Vec<PathBuf> {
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
