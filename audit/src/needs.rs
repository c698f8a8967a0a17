//! The least that a component needed for what it did within its grants.

use std::collections::{BTreeMap, BTreeSet};

use url::Url;
use verbatim_format::{FolderGrant, HostGrant, ModelGrant, SecretGrant};

use super::hosts::{beneath, exact_pattern, is_ambiguous, path_matches};

/// When a list has more path prefixes than this, they are shortened until it fits.
const MAX_PATHS: usize = 8;
/// A process can ask for any number of names, and a suggestion must stay readable.
const MAX_REFUSED: usize = 100;

#[derive(Clone, Debug, Default)]
pub(super) struct Needs {
    /// Keyed by the path at which the component sees the folder.
    pub folders: BTreeMap<String, FolderNeed>,
    /// The path prefixes of each route. The empty prefix means the whole host.
    requests: BTreeMap<Route, BTreeSet<String>>,
    pub secrets: BTreeMap<String, SecretGrant>,
    pub stores: BTreeSet<String>,
    pub env: BTreeMap<String, String>,
    pub model: Option<ModelGrant>,
    /// The command of a contained process that ran. It is empty if the journal does not hold it whole.
    pub command: Option<Vec<String>>,
    /// The hosts that a contained process was refused, each as `host[:port]`. They are no need, only a hint.
    pub refused: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub(super) struct FolderNeed {
    /// Its path stays as granted, because a component may find a folder by name or start relative paths there.
    pub grant: FolderGrant,
    /// The deepest folder, relative to the granted one, that holds all that was touched.
    pub touched: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    is_local: bool,
    host: String,
    /// None for a method that a spec cannot name.
    method: Option<String>,
    /// Paths are shortened only among those of one granted prefix, so that none ends up wider than it.
    granted_prefix: Option<String>,
}

fn common_folder(one: &str, other: &str) -> String {
    let shared = one.split('/').zip(other.split('/')).take_while(|(one, other)| one == other);
    shared.map(|(part, _)| part).collect::<Vec<_>>().join("/")
}

impl Needs {
    pub fn folder(&mut self, grant: &FolderGrant, touched: &str, writable: bool) {
        let new = || FolderNeed { grant: FolderGrant { writable, ..grant.clone() }, touched: touched.into() };
        let known = self.folders.entry(grant.at.clone()).or_insert_with(new);
        known.grant.writable |= writable;
        if known.touched != touched {
            known.touched = common_folder(&known.touched, touched);
        }
    }

    /// Adds a request that `entry` allowed.
    pub fn request(&mut self, entry: &HostGrant, is_local: bool, method: &str, url: &Url) {
        let route = Route {
            is_local,
            host: if is_local { entry.host.clone() } else { exact_pattern(url) },
            method: (method == method.to_ascii_uppercase()).then(|| method.into()),
            granted_prefix: entry.paths.iter().find(|prefix| path_matches(prefix, url)).cloned(),
        };
        // A spec takes no `*` in a path.
        let segments: Vec<_> = url.path().split('/').take_while(|segment| !segment.contains('*')).collect();
        let path = if is_ambiguous(url.path()) { String::new() } else { segments.join("/") };
        self.add_path(route, path.trim_end_matches('/'));
    }

    fn add_path(&mut self, route: Route, path: &str) {
        let paths = self.requests.entry(route).or_default();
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

    pub fn refuse(&mut self, host: String) {
        if self.refused.len() < MAX_REFUSED {
            self.refused.insert(host);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.refused.iter().for_each(|host| self.refuse(host.clone()));
        self.command = other.command.clone().or(self.command.take());
        for FolderNeed { grant, touched } in other.folders.values() {
            self.folder(grant, touched, grant.writable);
        }
        for (route, paths) in &other.requests {
            paths.iter().for_each(|path| self.add_path(route.clone(), path));
        }
        other.secrets.values().for_each(|secret| self.add_secret(secret));
        self.stores.extend(other.stores.iter().cloned());
        self.env.extend(other.env.clone());
        self.model = self.model.take().or_else(|| other.model.clone());
    }

    /// The folders that were needed, with every read-only grant that keeps a part of a writable one from change.
    pub fn folders_within(&self, granted: &[FolderGrant]) -> Vec<FolderNeed> {
        let is_inside_writable = |inner: &FolderGrant| {
            let mut writable = self.folders.values().map(|need| &need.grant).filter(|outer| outer.writable);
            writable.any(|outer| beneath(&outer.root, &inner.root).is_some_and(|rest| !rest.is_empty()))
        };
        let mut folders = self.folders.clone();
        for grant in granted.iter().filter(|grant| !grant.writable && is_inside_writable(grant)) {
            folders
                .entry(grant.at.clone())
                .or_insert_with(|| FolderNeed { grant: grant.clone(), touched: String::new() });
        }
        folders.into_values().collect()
    }

    /// Methods that needed the same paths share an entry.
    pub fn hosts(&self, is_local: bool) -> Vec<HostGrant> {
        let mut by_method = BTreeMap::<_, BTreeSet<_>>::new();
        for (route, paths) in self.requests.iter().filter(|(route, _)| route.is_local == is_local) {
            by_method.entry((&route.host, &route.method)).or_default().extend(paths.iter().cloned());
        }
        let mut entries = BTreeMap::<_, Vec<_>>::new();
        for ((host, method), paths) in by_method {
            let paths = if paths.contains("") { Vec::new() } else { paths.into_iter().collect() };
            entries.entry((host.clone(), paths)).or_default().push(method.clone());
        }
        let grant = |((host, paths), methods): (_, Vec<Option<String>>)| HostGrant {
            host,
            methods: methods.into_iter().collect::<Option<_>>().unwrap_or_default(),
            paths,
        };
        entries.into_iter().map(grant).collect()
    }
}
