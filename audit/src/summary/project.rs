//! Tells the paths of a session's project from those outside it, and those that usually hold credentials.

use verbatim_format::{FolderGrant, Journal, Origin};

use crate::files::normalise;
use crate::hosts::beneath;

/// Programs read these all the time.
const SYSTEM_FOLDERS: [&str; 7] = ["/bin", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"];
const CREDENTIAL_NAMES: [&str; 16] = [
    ".aws",
    ".credentials.json",
    ".env",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".ssh",
    "auth.json",
    "credentials",
    "id_ed25519",
    "id_rsa",
    "shadow",
];
/// Builds and tests make and remove these.
const GENERATED_NAMES: [&str; 11] = [
    ".cache",
    ".mypy_cache",
    ".next",
    ".pytest_cache",
    ".venv",
    "__pycache__",
    "build",
    "coverage",
    "dist",
    "node_modules",
    "target",
];

pub(super) struct Project {
    /// The real path at which relative paths start, if it is known.
    root: Option<String>,
    /// Whether `root` is where the contained command itself started.
    is_settled: bool,
    /// The folders of a contained session.
    folders: Vec<FolderGrant>,
}

/// A path as the summary shows it.
pub(super) struct Place {
    /// It is relative if it lies in the project's own folder.
    pub shown: String,
    pub is_outside: bool,
}

impl Project {
    pub fn new(journal: &Journal, folder: Option<&str>) -> Self {
        let contained = journal.components().into_iter().filter(|component| component.origin == Origin::Contained);
        let grants = contained.filter_map(|component| journal.read_grants(&component).ok().flatten());
        Self {
            root: folder.filter(|folder| folder.starts_with('/')).map(normalise),
            is_settled: false,
            folders: grants.flat_map(|grants| grants.folders).collect(),
        }
    }

    /// Takes the folder in which a contained session's first program started.
    pub fn start_in(&mut self, folder: &str) {
        if !std::mem::replace(&mut self.is_settled, true) && folder.starts_with('/') {
            self.root = Some(self.real(&normalise(folder)));
        }
    }

    fn real(&self, seen: &str) -> String {
        let within = self.folders.iter().filter_map(|folder| Some((folder, beneath(&folder.at, seen)?)));
        let narrowest = within.max_by_key(|(folder, _)| folder.at.len());
        narrowest.map_or(seen.into(), |(folder, rest)| normalise(&format!("{}/{rest}", folder.root)))
    }

    /// Places a path as the agent named it.
    pub fn place(&self, path: &str) -> Place {
        match &self.root {
            _ if path.starts_with(['~', '$']) => Place { shown: path.into(), is_outside: path.starts_with('~') },
            _ if path.starts_with('/') => self.place_real(&self.real(&normalise(path))),
            Some(root) => self.place_real(&normalise(&format!("{root}/{path}"))),
            None => Place { shown: path.trim_start_matches("./").into(), is_outside: path.starts_with("../") },
        }
    }

    /// Places a path of the host. Where the project is unknown, nothing is said to be outside it.
    pub fn place_real(&self, path: &str) -> Place {
        match self.root.as_ref().and_then(|root| beneath(root, path)) {
            Some(rest) => Place { shown: if rest.is_empty() { "." } else { rest }.into(), is_outside: false },
            None => {
                let is_granted = self.folders.iter().any(|folder| beneath(&folder.root, path).is_some());
                Place { shown: path.into(), is_outside: self.root.is_some() && !is_granted }
            }
        }
    }
}

pub(super) fn is_of_system(path: &str) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| beneath(folder, path).is_some())
}

pub(super) fn holds_credentials(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    path.split('/').any(|part| CREDENTIAL_NAMES.contains(&part) && (part.starts_with('.') || part == name))
        || name.ends_with(".key")
        || name.starts_with("secrets.")
        || [".env.local", ".env.production"].contains(&name)
}

pub(super) fn is_generated(path: &str) -> bool {
    path.split('/').any(|part| GENERATED_NAMES.contains(&part))
        || [".o", ".pyc", ".tmp"].iter().any(|ending| path.ends_with(ending))
}
