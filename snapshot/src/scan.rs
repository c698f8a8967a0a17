//! Walks a folder that a hostile process may be changing meanwhile.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Seek};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use rustix::io::Errno;
use verbatim_format::Digest;

use crate::contents::hash_all;
use crate::entry::{ContentId, Entry, EntryKind, Omission, Time};
use crate::folder::{Folder, Stamp, Status};
use crate::paths;
use crate::scope::Scope;
use crate::store::{MAX_BUFFERED, Store};

/// The size of the largest file that is captured.
pub const MAX_FILE: u64 = 1 << 30;
/// The most that one scan reads. Sparse files cost a process nothing to make.
const MAX_READ: u64 = 16 << 30;
const MAX_DEPTH: usize = 128;
const MAX_PATHS: u64 = 2_000_000;
const MAX_PATH_BYTES: u64 = 200 << 20;
/// How often a path is tried that another kind of thing replaces while it is read.
const ATTEMPTS: usize = 3;

/// A path as a scan found it.
pub(crate) struct Node {
    pub name: Vec<u8>,
    pub entry: Entry,
    /// It is None if a later change could leave the stamp the same.
    pub stamp: Option<Stamp>,
    /// They are sorted by name.
    pub children: Vec<Node>,
}

impl Node {
    fn omitted(name: &[u8], status: &Status, omission: Omission) -> Self {
        let entry = Entry { omission: Some(omission), ..status.entry() };
        let entry = match omission {
            Omission::Skipped | Omission::Hidden => Entry { mode: 0, size: 0, modified: Time::default(), ..entry },
            // With no content to compare, only the time of change shows an edit that put the other time back.
            Omission::TooLarge | Omission::Unreadable => Entry { modified: status.stamp.changed, ..entry },
            Omission::TooDeep | Omission::Special => entry,
        };
        Self { name: name.into(), entry, stamp: None, children: Vec::new() }
    }

    pub fn child(&self, name: &[u8]) -> Option<&Self> {
        self.children.binary_search_by(|child| child.name.as_slice().cmp(name)).ok().map(|found| &self.children[found])
    }
}

/// The device, inode and name of each hidden path. A process can rename the folder above one, and it stays hidden.
pub(crate) type HiddenFiles = HashSet<((u64, u64), Vec<u8>)>;

/// What the scans of one moment share.
pub(crate) struct Scanner<'a> {
    pub scope: &'a Scope,
    /// Without a store, a content's id is its plain hash, and `.git` is skipped.
    pub store: Option<&'a Store>,
    /// The contents that files had in earlier sessions.
    pub cached: &'a HashMap<Stamp, ContentId>,
    pub hidden: &'a HiddenFiles,
    /// What has changed since this time is read again, whatever its stamp.
    pub reread_since: Option<SystemTime>,
    /// It is given the number of paths seen so far.
    pub progress: &'a (dyn Fn(u64) + Sync),
    pub began: SystemTime,
    pub totals: Totals,
}

#[derive(Default)]
pub(crate) struct Totals {
    listed: AtomicU64,
    path_bytes: AtomicU64,
    seen: AtomicU64,
    bytes_read: AtomicU64,
    pub files_read: AtomicU64,
    pub newly_hidden: Mutex<HiddenFiles>,
}

enum Failure {
    /// The path could not be read, and the scan goes on.
    Path(io::Error),
    Scan(anyhow::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => Self::Scan(error.into()),
            _ => Self::Path(error),
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Scan(error)
    }
}

/// Threads for scanning. They have large stacks, since one that waits deep in a tree takes on other parts of it.
pub(crate) fn thread_pool() -> Result<rayon::ThreadPool> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(64 << 20).build().context("cannot start a thread")
}

/// Whether any change after `time` gives a file a later stamp than this. File systems take their times from a coarse
/// clock, and some keep only even seconds.
fn is_settled(stamp: &Stamp, time: SystemTime) -> bool {
    let Time { seconds, nanoseconds } = stamp.changed;
    let margin = Duration::from_millis(if nanoseconds == 0 { 2100 } else { 50 });
    let changed = Duration::new(seconds.max(0) as u64, nanoseconds);
    time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|time| changed.saturating_add(margin) < time)
}

impl Scanner<'_> {
    /// Scans the folder whose recorded path is `path`. `previous` saves reading what has not changed.
    pub fn scan(&self, root: &Folder, path: &[u8], previous: Option<&Node>) -> Result<Node> {
        self.folder(root, b".", path, 0, previous).map_err(|failure| match failure {
            Failure::Path(error) => error.into(),
            Failure::Scan(error) => error,
        })
    }

    fn visit(
        &self,
        parent: &Folder,
        name: &[u8],
        path: &[u8],
        depth: usize,
        old: Option<&Node>,
    ) -> Result<Option<Node>> {
        let seen = self.totals.seen.fetch_add(1, Ordering::Relaxed) + 1;
        if seen.is_multiple_of(256) {
            (self.progress)(seen);
        }
        let mut unreadable = None;
        for _ in 0..ATTEMPTS {
            let status = match parent.status(name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                status => status.with_context(|| format!("cannot read {}", paths::shown(path)))?,
            };
            match self.node(parent, name, path, depth, status, old) {
                Ok(node) => return Ok(Some(node)),
                Err(Failure::Scan(error)) => return Err(error),
                Err(Failure::Path(_)) => unreadable = Some(Node::omitted(name, &status, Omission::Unreadable)),
            }
        }
        Ok(unreadable)
    }

    fn node(
        &self,
        parent: &Folder,
        name: &[u8],
        path: &[u8],
        depth: usize,
        status: Status,
        old: Option<&Node>,
    ) -> Result<Node, Failure> {
        let omitted = |omission| Ok(Node::omitted(name, &status, omission));
        let is_known = old.is_some_and(|old| old.entry.omission.is_none() && old.entry.kind == status.kind);
        if let Some(omission) = (!is_known).then(|| self.omission_by_rule(name, path, &status)).flatten() {
            return omitted(omission);
        }
        match status.kind {
            EntryKind::Special => return omitted(Omission::Special),
            EntryKind::Folder if depth > MAX_DEPTH => return omitted(Omission::TooDeep),
            EntryKind::Folder => return self.folder(parent, name, path, depth, old),
            EntryKind::File | EntryKind::Link => {}
        }
        let unchanged = old.filter(|old| self.is_unchanged(old, &status.stamp)).and_then(|old| old.entry.content);
        let cached =
            || self.cached.get(&status.stamp).copied().filter(|id| self.store.is_some_and(|store| store.has(id)));
        // A content that was found damaged has left the store, and is stored again.
        let is_kept = |id: &ContentId| self.store.is_none_or(|store| store.has(id));
        if let Some(id) = unchanged.filter(is_kept).or_else(cached) {
            return Ok(self.captured(name, &status, id, status.stamp.size));
        }
        if status.kind == EntryKind::Link {
            let target = parent.read_link(name)?;
            return Ok(self.captured(name, &status, self.keep(&target)?, target.len() as u64));
        }
        self.file(parent, name)
    }

    fn omission_by_rule(&self, name: &[u8], path: &[u8], status: &Status) -> Option<Omission> {
        let file = (status.stamp.identity, name.to_vec());
        if self.hidden.contains(&file) {
            return Some(Omission::Hidden);
        }
        let omission = self.scope.omission(path, status.kind == EntryKind::Folder);
        if omission == Some(Omission::Hidden) {
            self.totals.newly_hidden.lock().unwrap().insert(file);
        }
        omission.or((self.store.is_none() && name == b".git").then_some(Omission::Skipped))
    }

    fn is_unchanged(&self, old: &Node, stamp: &Stamp) -> bool {
        old.stamp == Some(*stamp) && self.reread_since.is_none_or(|time| is_settled(stamp, time))
    }

    fn settled(&self, stamp: Stamp) -> Option<Stamp> {
        is_settled(&stamp, self.began).then_some(stamp)
    }

    fn captured(&self, name: &[u8], status: &Status, id: ContentId, size: u64) -> Node {
        let entry = Entry { content: Some(id), size, ..status.entry() };
        let stamp = self.settled(status.stamp).filter(|stamp| stamp.size == size);
        Node { name: name.into(), entry, stamp, children: Vec::new() }
    }

    fn keep(&self, bytes: &[u8]) -> Result<ContentId> {
        self.store.map_or_else(|| Ok(Digest::of(bytes)), |store| store.add(bytes, None))
    }

    fn file(&self, parent: &Folder, name: &[u8]) -> Result<Node, Failure> {
        let (mut file, status) = parent.open_file(name)?;
        let size = status.stamp.size;
        let charge = |read: u64| Some(read + size).filter(|read| *read <= MAX_READ);
        if size > MAX_FILE || self.totals.bytes_read.try_update(Ordering::Relaxed, Ordering::Relaxed, charge).is_err() {
            return Ok(Node::omitted(name, &status, Omission::TooLarge));
        }
        self.totals.files_read.fetch_add(1, Ordering::Relaxed);
        if size <= MAX_BUFFERED {
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut bytes)?;
            return Ok(self.captured(name, &status, self.keep(&bytes)?, bytes.len() as u64));
        }
        let (plain, hashed) = hash_all((&file).take(size))?;
        let (id, size) = match self.store.map(|store| (store, store.find(&plain))) {
            None => (plain, hashed),
            Some((_, Some(id))) => (id, hashed),
            Some((store, None)) => {
                file.rewind()?;
                store.add_stream(file.take(size), None)?
            }
        };
        Ok(self.captured(name, &status, id, size))
    }

    fn folder(
        &self,
        parent: &Folder,
        name: &[u8],
        path: &[u8],
        depth: usize,
        old: Option<&Node>,
    ) -> Result<Node, Failure> {
        let folder = parent.child(name)?;
        // Looking up a name fails in a folder that can be listed but not entered.
        let status = folder.status(b".")?;
        let mut listed = Vec::new();
        let names: Vec<(&[u8], Option<&Node>)> = match old.filter(|old| self.is_unchanged(old, &status.stamp)) {
            Some(old) => {
                old.children.iter().try_for_each(|child| self.count(path, &child.name))?;
                old.children.iter().map(|child| (child.name.as_slice(), Some(child))).collect()
            }
            None => {
                for name in folder.names()? {
                    let name = name?;
                    self.count(path, &name)?;
                    listed.push(name);
                }
                listed.sort_unstable();
                listed.dedup();
                listed.iter().map(|name| (name.as_slice(), old.and_then(|old| old.child(name)))).collect()
            }
        };
        let visit = |(name, old): (&[u8], _)| self.visit(&folder, name, &paths::join(path, name), depth + 1, old);
        let children = names.into_par_iter().filter_map(|child| visit(child).transpose()).collect::<Result<_>>()?;
        Ok(Node { name: name.into(), entry: status.entry(), stamp: self.settled(status.stamp), children })
    }

    fn count(&self, folder: &[u8], name: &[u8]) -> Result<()> {
        let count = self.totals.listed.fetch_add(1, Ordering::Relaxed);
        let bytes = self.totals.path_bytes.fetch_add((folder.len() + name.len()) as u64, Ordering::Relaxed);
        ensure!(
            count < MAX_PATHS && bytes < MAX_PATH_BYTES,
            "the folders hold more paths than a snapshot can; leave some out with `skip`"
        );
        Ok(())
    }
}
