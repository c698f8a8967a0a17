//! Finds moved refs and new commits in the snapshots of `.git`. Git is not run, since it would obey the repository's config.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::Read;
use std::path::Path;

use anyhow::Result;

use crate::contents::Contents;
use crate::history::State;
use crate::paths;

/// A ref, a list of refs or a compressed commit that is larger is not read.
const MAX_FILE: u64 = 64 << 20;
const MAX_COMMIT: u64 = 64 << 10;
const MAX_COMMITS: usize = 10_000;

/// A `.git` in which something changed.
#[derive(Clone, Debug, PartialEq)]
pub struct RepositoryChange<'a> {
    /// The real path of the `.git`.
    pub path: &'a Path,
    /// Whether it was a repository before.
    pub existed: bool,
    /// Whether it is one now.
    pub exists: bool,
    /// The refs that were made, moved or deleted.
    pub refs: Vec<MovedRef>,
    /// The new commits that those refs lead to, each tip first. One that git has packed is not found.
    pub commits: Vec<Commit>,
    /// Why the refs and commits are not known, as when their contents did not travel with the journal.
    pub unreadable: Option<String>,
}

/// A ref that names another object than it did.
#[derive(Clone, Debug, PartialEq)]
pub struct MovedRef {
    /// Its full name, such as `refs/heads/main`.
    pub name: String,
    /// The object that it named.
    pub before: Option<String>,
    /// The object that it names.
    pub after: Option<String>,
}

/// A commit, as its object describes itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    /// Its id in hex.
    pub id: String,
    /// The first line of its message.
    pub subject: String,
}

impl<'a> State<'a> {
    /// The repositories that changed since an earlier state.
    pub fn repository_changes(&self, earlier: &Self, contents: &dyn Contents) -> Vec<RepositoryChange<'a>> {
        let changed = self.differences_since(earlier).map(|change| paths::as_bytes(change.path));
        let changed = changed.filter(|path| self.history.scope().is_writable(path)).filter_map(paths::git_folder);
        let describe = |path| {
            let [before, after] = [*earlier, *self].map(|state| Repository { state, path, contents });
            let (refs, commits, unreadable) = match after.moves_since(&before) {
                Ok((refs, commits)) => (refs, commits, None),
                Err(error) => (Vec::new(), Vec::new(), Some(format!("{error:#}"))),
            };
            let [existed, exists] = [earlier, self].map(|state| state.has_repository(path));
            RepositoryChange { path: paths::as_path(path), existed, exists, refs, commits, unreadable }
        };
        changed.collect::<BTreeSet<_>>().into_iter().map(describe).collect()
    }

    /// Whether a `.git` is a repository, or a file that points to one.
    pub(crate) fn has_repository(&self, path: &[u8]) -> bool {
        self.entry(path).is_some_and(|entry| !entry.is_folder()) || self.entry(&paths::join(path, b"HEAD")).is_some()
    }
}

struct Repository<'a, 'c> {
    state: State<'a>,
    path: &'a [u8],
    contents: &'c dyn Contents,
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Repository<'_, '_> {
    fn read(&self, path: &[u8]) -> Result<Option<Vec<u8>>> {
        let entry = self.state.entry(path).filter(|entry| entry.size <= MAX_FILE);
        entry.and_then(|entry| Some(self.contents.read(&entry.content?, entry.size))).transpose()
    }

    /// The refs that name an object directly, which a `HEAD` does when it is detached.
    fn refs(&self) -> Result<BTreeMap<String, String>> {
        let packed = self.read(&paths::join(self.path, b"packed-refs"))?.unwrap_or_default();
        let packed = String::from_utf8_lossy(&packed);
        let packed = packed.lines().filter_map(|line| line.split_once(' ')).filter(|(id, _)| is_object_id(id));
        let mut refs: BTreeMap<_, _> = packed.map(|(id, name)| (name.to_owned(), id.to_owned())).collect();
        for (path, entry) in self.state.beneath(self.path) {
            let name = &path[self.path.len() + 1..];
            let is_head = name == b"HEAD" || (name.starts_with(b"worktrees/") && name.ends_with(b"/HEAD"));
            if (is_head || name.starts_with(b"refs/")) && entry.size <= 66 {
                let text = self.read(path)?.unwrap_or_default();
                if let Some(id) = str::from_utf8(&text).ok().map(str::trim).filter(|id| is_object_id(id)) {
                    refs.insert(String::from_utf8_lossy(name).into(), id.into());
                }
            }
        }
        Ok(refs)
    }

    fn object_path(&self, id: &str) -> Vec<u8> {
        paths::join(self.path, format!("objects/{}/{}", &id[..2], &id[2..]).as_bytes())
    }

    /// A commit that is not packed, with its parents.
    fn commit(&self, id: &str) -> Result<Option<(Commit, Vec<String>)>> {
        let Some(compressed) = self.read(&self.object_path(id))? else { return Ok(None) };
        let mut bytes = Vec::new();
        if flate2::read::ZlibDecoder::new(&compressed[..]).take(MAX_COMMIT).read_to_end(&mut bytes).is_err() {
            return Ok(None);
        }
        let text = String::from_utf8_lossy(&bytes);
        let Some((_, body)) = text.strip_prefix("commit ").and_then(|text| text.split_once('\0')) else {
            return Ok(None);
        };
        let (headers, message) = body.split_once("\n\n").unwrap_or((body, ""));
        let parents = headers.lines().filter_map(|line| line.strip_prefix("parent ")).filter(|id| is_object_id(id));
        let commit = Commit { id: id.into(), subject: message.lines().next().unwrap_or_default().into() };
        Ok(Some((commit, parents.map(String::from).collect())))
    }

    fn moves_since(&self, earlier: &Self) -> Result<(Vec<MovedRef>, Vec<Commit>)> {
        let before = earlier.refs()?;
        let after = self.refs()?;
        let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let refs = names.into_iter().filter(|name| before.get(*name) != after.get(*name)).map(|name| MovedRef {
            name: name.clone(),
            before: before.get(name).cloned(),
            after: after.get(name).cloned(),
        });
        let refs: Vec<_> = refs.collect();
        let mut seen: BTreeSet<_> = before.into_values().collect();
        let mut pending: VecDeque<_> = refs.iter().filter_map(|moved| moved.after.clone()).collect();
        let mut commits = Vec::new();
        while let Some(id) = pending.pop_front().filter(|_| commits.len() < MAX_COMMITS) {
            let is_new = earlier.state.entry(&self.object_path(&id)).is_none() && seen.insert(id.clone());
            if is_new && let Some((commit, parents)) = self.commit(&id)? {
                commits.push(commit);
                pending.extend(parents);
            }
        }
        Ok((refs, commits))
    }
}
