//! Records the snapshots of a session.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use anyhow::{Context, Result};
use verbatim_format::{Answer, Call, Code, Digest, Grants, Home, Op, Writer, os};

use crate::contents::{NO_CONTENTS, running_hash};
use crate::entry::{ChangeKind, ContentId};
use crate::folder::Folder;
use crate::manifest::{ManifestLine, Moment};
use crate::paths;
use crate::scan::{self, HiddenFiles, Node, Scanner, Totals};
use crate::scope::Scope;
use crate::stat_cache::StatCache;
use crate::store::Store;

/// Scans a session's folders, keeps their contents in the home and writes `snapshot` steps.
pub struct Snapshotter {
    scope: Scope,
    store: Store,
    threads: rayon::ThreadPool,
    left_out: Vec<PathBuf>,
    hidden: HiddenFiles,
    /// It is empty until the first scan has succeeded.
    trees: Vec<Tree>,
    began: SystemTime,
    named: HashSet<ContentId>,
    running_hash: Digest,
    is_cache_stale: bool,
}

struct Tree {
    path: Vec<u8>,
    /// It is opened before the process runs, which could later put a link on the way to it.
    folder: Folder,
    node: Node,
}

impl Snapshotter {
    /// Prepares to scan the folders of these grants. The files in `left_out`, such as the journal, count as hidden.
    pub fn new(home: &Home, grants: &[&Grants], left_out: &[PathBuf]) -> Result<Self> {
        Ok(Self {
            scope: Scope::new(grants)?,
            store: Store::open(home)?,
            threads: scan::thread_pool()?,
            left_out: left_out.into(),
            hidden: HiddenFiles::new(),
            trees: Vec::new(),
            began: SystemTime::now(),
            named: HashSet::new(),
            running_hash: NO_CONTENTS,
            is_cache_stale: false,
        })
    }

    /// Scans, records one step and gives the size of its manifest. `progress` is given the number of paths seen so far.
    ///
    /// The start must come first, and its step is durable on return. A scan that fails is recorded as a failed step and
    /// is an error: a session must not go on without its start, but it may after any other.
    pub fn record(
        &mut self,
        writer: &Writer,
        parent: u64,
        component: u32,
        moment: Moment,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<u64> {
        let scanned = self.scan(moment, progress);
        let mut manifest = Vec::new();
        for line in scanned.iter().flatten() {
            line.append_to(&mut manifest);
            if let Some(id) = line.entry.and_then(|entry| entry.content).filter(|id| self.named.insert(*id)) {
                self.running_hash = running_hash(&self.running_hash, &id);
            }
        }
        let call = Call::new(Op::Snapshot { contents: self.running_hash }).target(moment.to_string()).data(manifest);
        let step = writer.begin(Some(parent), component, &call)?;
        let failure = scanned.as_ref().err().map(|error| Answer::error(Code::Failed, format!("{error:#}")));
        writer.finish(step, &failure.unwrap_or_default())?;
        if moment == Moment::Start {
            writer.commit()?;
        }
        if moment != Moment::ModelRequest && std::mem::take(&mut self.is_cache_stale) {
            // A cache that cannot be written only makes the next session's first scan slower.
            self.trees.iter().for_each(|tree| drop(StatCache::of(&self.store, &tree.path).save(&tree.node)));
        }
        scanned.map(|_| call.data.len() as u64)
    }

    /// Gives the lines of the next manifest, once the contents that they name are durable.
    fn scan(&mut self, moment: Moment, progress: &(dyn Fn(u64) + Sync)) -> Result<Vec<ManifestLine>> {
        self.store.refresh()?;
        let mut cached = HashMap::new();
        let mut opened = Vec::new();
        if moment == Moment::Start {
            self.hidden.extend(self.left_out.iter().filter_map(|path| identify(path)));
            for path in self.scope.roots.iter().chain(&self.scope.kept_homes) {
                StatCache::of(&self.store, path).load_into(&mut cached);
                opened.push((path.clone(), Folder::open(paths::as_path(path)).with_context(|| cannot_scan(path))?));
            }
        }
        let scanner = Scanner {
            scope: &self.scope,
            store: Some(&self.store),
            cached: &cached,
            hidden: &self.hidden,
            // Only the first write through a memory map moves a file's times, so the last scan trusts no new stamp.
            reread_since: (moment == Moment::End).then_some(self.began),
            progress,
            began: SystemTime::now(),
            totals: Totals::default(),
        };
        let scan = |folder, path, previous| {
            self.threads.install(|| scanner.scan(folder, path, previous)).with_context(|| cannot_scan(path))
        };
        // The kept homes come last, and are scanned only at the start.
        let rescanned = self.trees.iter().take(self.scope.roots.len());
        let rescanned = rescanned.map(|tree| scan(&tree.folder, &tree.path, Some(&tree.node)));
        let first = opened.iter().map(|(path, folder)| scan(folder, path, None));
        let nodes = rescanned.chain(first).collect::<Result<Vec<_>>>()?;
        self.store.commit()?;

        let totals = scanner.totals;
        self.is_cache_stale |= totals.files_read.load(Ordering::Relaxed) > 0;
        self.hidden.extend(totals.newly_hidden.into_inner().unwrap());
        let mut manifest = Differences { scope: &self.scope, lines: Vec::new() };
        let mut nodes = nodes.into_iter();
        for (tree, node) in self.trees.iter_mut().zip(&mut nodes) {
            manifest.add(&tree.path, Some(&tree.node), Some(&node), true);
            tree.node = node;
        }
        for ((path, folder), node) in opened.into_iter().zip(nodes) {
            manifest.add(&path, None, Some(&node), false);
            self.trees.push(Tree { path, folder, node });
        }
        Ok(manifest.lines)
    }
}

fn cannot_scan(path: &[u8]) -> String {
    format!("cannot take a snapshot of {}", paths::shown(path))
}

fn identify(path: &Path) -> Option<((u64, u64), Vec<u8>)> {
    let name = paths::as_bytes(path.file_name()?.as_ref());
    let status = Folder::open(os::folder_of(path)).and_then(|folder| folder.status(name)).ok()?;
    Some((status.stamp.identity, name.into()))
}

struct Differences<'a> {
    scope: &'a Scope,
    lines: Vec<ManifestLine>,
}

impl Differences<'_> {
    /// `were_both_seen` is false where one of the two scans did not look, so that a missing path proves nothing.
    fn add(&mut self, path: &[u8], old: Option<&Node>, new: Option<&Node>, were_both_seen: bool) {
        let [before, after] = [old, new].map(|node| node.map(|node| &node.entry));
        if before != after {
            let counts = were_both_seen && self.scope.counts_changes(paths::as_path(path));
            let change = ChangeKind::between(before, after).filter(|_| counts);
            self.lines.push(ManifestLine { path: path.into(), entry: after.copied(), change });
        }
        let is_closed = [before, after].iter().flatten().any(|entry| entry.is_closed());
        let [mut old, mut new] = [old, new].map(|node| node.map_or(&[][..], |node| &node.children).iter().peekable());
        while let Some(name) = [old.peek(), new.peek()].into_iter().flatten().map(|node| &node.name).min() {
            let old = old.next_if(|node| node.name == *name);
            let new = new.next_if(|node| node.name == *name);
            let is_same_file = old.zip(new).is_some_and(|(old, new)| old.entry == new.entry && !new.entry.is_folder());
            if !is_same_file {
                self.add(&paths::join(path, name), old, new, were_both_seen && !is_closed);
            }
        }
    }
}
