//! The least that a component needed for what it did within its grants.

use std::collections::{BTreeMap, BTreeSet};

use url::Url;
use verbatim_format::{FolderGrant, HostGrant, ModelGrant, SecretGrant};

use super::hosts::{beneath, exact_pattern, is_ambiguous};

/// A longer list of path prefixes gives way to shorter prefixes.
const MAX_PATHS: usize = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Needs {
    /// By where the folder is seen, then where it is.
    pub folders: BTreeMap<(String, String), FolderNeed>,
    /// By whether the entry is `local`, its pattern and the method. The empty prefix is the whole host.
    requests: BTreeMap<(bool, String, String), BTreeSet<String>>,
    pub secrets: BTreeMap<String, SecretGrant>,
    pub stores: BTreeSet<String>,
    pub env: BTreeMap<String, String>,
    pub model: Option<ModelGrant>,
}

#[derive(Clone, Debug)]
pub(super) struct FolderNeed {
    /// Its place stays as granted: a component may find a folder by name, or start relative paths there.
    pub grant: FolderGrant,
    /// The deepest folder, relative to the granted one, that holds all that was touched.
    pub touched: String,
}

fn common_folder(one: &str, other: &str) -> String {
    let shared = one.split('/').zip(other.split('/')).take_while(|(one, other)| one == other);
    shared.map(|(part, _)| part).collect::<Vec<_>>().join("/")
}

impl Needs {
    pub fn folder(&mut self, grant: &FolderGrant, touched: &str, writable: bool) {
        let new = || FolderNeed { grant: FolderGrant { writable, ..grant.clone() }, touched: touched.into() };
        let known = self.folders.entry((grant.at.clone(), grant.root.clone())).or_insert_with(new);
        known.grant.writable |= writable;
        known.touched = common_folder(&known.touched, touched);
    }

    /// `local` is the entry that allowed it, if it is one of those.
    pub fn request(&mut self, local: Option<&str>, method: &str, url: &Url) {
        let pattern = local.map_or_else(|| exact_pattern(url), String::from);
        let path = if is_ambiguous(url.path()) { "" } else { url.path().trim_end_matches('/') };
        self.add_path((local.is_some(), pattern, method.into()), path);
    }

    fn add_path(&mut self, key: (bool, String, String), path: &str) {
        let paths = self.requests.entry(key).or_default();
        if paths.iter().any(|prefix| beneath(prefix, path).is_some()) {
            return;
        }
        paths.retain(|longer| beneath(path, longer).is_none());
        paths.insert(path.into());
        while paths.len() > MAX_PATHS {
            let depth = paths.iter().map(|path| path.matches('/').count()).max().unwrap_or_default();
            *paths = paths.iter().map(|path| path.split('/').take(depth).collect::<Vec<_>>().join("/")).collect();
        }
    }

    pub fn secret(&mut self, grant: &SecretGrant, url: &Url) {
        self.add_secret(&SecretGrant { hosts: vec![exact_pattern(url)], ..grant.clone() });
    }

    fn add_secret(&mut self, secret: &SecretGrant) {
        let known = self.secrets.entry(secret.name.clone()).or_insert_with(|| secret.clone());
        for host in &secret.hosts {
            if !known.hosts.contains(host) {
                known.hosts.push(host.clone());
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for FolderNeed { grant, touched } in other.folders.values() {
            self.folder(grant, touched, grant.writable);
        }
        for (key, paths) in &other.requests {
            paths.iter().for_each(|path| self.add_path(key.clone(), path));
        }
        other.secrets.values().for_each(|secret| self.add_secret(secret));
        self.stores.extend(other.stores.iter().cloned());
        self.env.extend(other.env.clone());
        self.model = other.model.clone().or(self.model.take());
    }

    /// Methods that needed the same paths share an entry.
    pub fn hosts(&self, local: bool) -> Vec<HostGrant> {
        let mut entries = BTreeMap::<_, Vec<_>>::new();
        for ((_, pattern, method), paths) in self.requests.iter().filter(|((is_local, ..), _)| *is_local == local) {
            let paths = if paths.contains("") { Vec::new() } else { paths.iter().cloned().collect() };
            entries.entry((pattern.clone(), paths)).or_default().push(method.clone());
        }
        entries.into_iter().map(|((host, paths), methods)| HostGrant { host, methods, paths }).collect()
    }
}
