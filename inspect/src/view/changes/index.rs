//! The files and store keys that components changed, from their recorded calls.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::{Component, Path, PathBuf};

use verbatim_format::{FileAction, FolderGrant, Journal, Kind, Op, ReadError, Step};

use super::contents::{ContentHistory, KnownContent, may_have_changed};

const MAX_NAME: u64 = 4096;

/// Indexes each access to a file or key in twelve bytes, so that asking about another step reads little.
#[derive(Default)]
pub struct ChangeIndex {
    scanned: u64,
    accesses: Vec<Access>,
    folders: HashMap<u32, Vec<FolderGrant>>,
    hasher: RandomState,
}

struct Access {
    step: u32,
    /// The hash of the target. Targets with the same hash are told apart when their steps are read.
    hash: u32,
    is_change: bool,
    /// A sync is no change by itself, but it completes a replacement.
    is_sync: bool,
}

/// A file or a store key. A file is identified by its host path, since components may see it under different names.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ChangeTarget {
    /// The file's path on the host.
    File(PathBuf),
    /// The store and the key.
    Key(String, String),
}

/// A file or key that a component changed, or may have.
pub struct ComponentChange {
    /// What was changed.
    pub target: ChangeTarget,
    /// The name used by the component that changed it last.
    pub name: String,
    /// The step of the first change.
    pub step: u64,
    /// The step of the last change.
    pub last_step: u64,
    /// What it held before and after.
    pub history: ContentHistory,
}

impl ComponentChange {
    /// What it held before the first change.
    pub fn before(&self) -> &KnownContent {
        self.history.before.as_ref().unwrap_or(&KnownContent::Unknown)
    }
}

/// Which changes are wanted.
pub struct ChangeQuery<'a> {
    /// The last step that counts. For a tool call, its effects count too.
    pub step: u64,
    /// Whether to leave out the changes of the steps before.
    pub is_step_alone: bool,
    /// How many of the targets that were changed last are given.
    pub max_targets: usize,
    /// The size of the largest content that is worked out.
    pub max_content: u64,
    /// Says when nobody waits for the answer any more. What is given after that is incomplete.
    pub is_stale: &'a dyn Fn() -> bool,
}

impl ChangeIndex {
    /// Returns the targets that a step names, including the new name of a rename or link.
    fn targets(&mut self, journal: &Journal, step: &Step) -> Result<Vec<(ChangeTarget, String)>, ReadError> {
        let call = &step.intent.call;
        let id = step.intent.component;
        let target = journal.read_text(call.target, MAX_NAME)?;
        let detail = || journal.read_text(call.detail, MAX_NAME);
        let names = match &call.op {
            Op::Store(_) => {
                return Ok(vec![(ChangeTarget::Key(target.clone(), detail()?), format!("{target}/{}", detail()?))]);
            }
            Op::File { action: FileAction::Rename { .. } | FileAction::Link { .. }, .. } => vec![target, detail()?],
            _ => vec![target],
        };
        let folders = self.folders.entry(id).or_insert_with(|| {
            let grants = journal.component(id).and_then(|component| journal.read_grants(&component).ok()?);
            grants.map(|grants| grants.folders).unwrap_or_default()
        });
        Ok(names.into_iter().map(|name| (ChangeTarget::File(on_host(folders, &name)), name)).collect())
    }

    fn hash(&self, target: &ChangeTarget) -> u32 {
        self.hasher.hash_one(target) as u32
    }

    fn scan(&mut self, journal: &Journal, through: u64, is_stale: &dyn Fn() -> bool) -> Result<(), ReadError> {
        while self.scanned < through && !is_stale() {
            let Some(outline) = journal.outline(self.scanned + 1) else { break };
            if matches!(outline.kind, Kind::File | Kind::Store) {
                let whole = journal.step(outline.step)?;
                let is_sync = matches!(whole.intent.call.op, Op::File { action: FileAction::Sync, .. });
                for (target, _) in self.targets(journal, &whole)? {
                    let step = outline.step as u32;
                    let hash = self.hash(&target);
                    self.accesses.push(Access { step, hash, is_change: outline.is_change(), is_sync });
                }
            }
            self.scanned += 1;
        }
        Ok(())
    }

    /// Returns the targets that were changed last, newest first, with nothing in their histories.
    fn latest(
        &mut self,
        journal: &Journal,
        accesses: usize,
        query: &ChangeQuery,
    ) -> Result<Vec<ComponentChange>, ReadError> {
        let mut changed = Vec::new();
        let mut seen = HashSet::new();
        for position in (0..accesses).rev().take_while(|_| !(query.is_stale)()) {
            if changed.len() >= query.max_targets {
                break;
            }
            let Access { step: number, is_change: true, .. } = self.accesses[position] else { continue };
            let number = u64::from(number);
            let step = journal.step(number)?;
            let is_asked = !query.is_step_alone || number == query.step || step.intent.parent == Some(query.step);
            for (target, name) in self.targets(journal, &step)?.into_iter().rev() {
                if is_asked && may_have_changed(&step) && seen.insert(target.clone()) {
                    let history = ContentHistory::new(query.max_content);
                    changed.push(ComponentChange { target, name, step: number, last_step: number, history });
                }
            }
        }
        changed.truncate(query.max_targets);
        Ok(changed)
    }

    /// The files and keys that were changed, the newest first.
    pub fn changes(&mut self, journal: &Journal, query: &ChangeQuery) -> Result<Vec<ComponentChange>, ReadError> {
        let through = last_effect(journal, query.step);
        let is_change = |step| journal.outline(step).is_some_and(|outline| outline.is_change());
        let through = if (1..=through).rev().any(is_change) { through } else { 0 };
        self.scan(journal, through, query.is_stale)?;
        let accesses = self.accesses.partition_point(|access| u64::from(access.step) <= through);
        let last = self.accesses[..accesses].iter().rposition(|access| access.is_change || access.is_sync);
        let accesses = last.map_or(0, |last| last + 1);
        let mut changed = self.latest(journal, accesses, query)?;

        let places: HashMap<_, _> = changed.iter().map(|each| each.target.clone()).zip(0..).collect();
        let hashes: HashSet<_> = places.keys().map(|target| self.hash(target)).collect();
        let relevant = self.accesses[..accesses].iter().filter(|access| hashes.contains(&access.hash));
        let mut steps: Vec<_> = relevant.map(|access| u64::from(access.step)).collect();
        steps.dedup();
        let (earlier, asked) = steps.split_at(steps.partition_point(|step| query.is_step_alone && *step < query.step));
        for number in earlier.iter().take_while(|_| !(query.is_stale)()) {
            self.apply(journal, *number, &places, &mut changed)?;
        }
        for each in &mut changed {
            each.history.forget_changes();
            each.step = each.last_step;
        }
        for number in asked.iter().take_while(|_| !(query.is_stale)()) {
            self.apply(journal, *number, &places, &mut changed)?;
        }
        Ok(changed)
    }

    /// Updates the changes whose targets a step names. `places` says where in `changed` each target is.
    fn apply(
        &mut self,
        journal: &Journal,
        number: u64,
        places: &HashMap<ChangeTarget, usize>,
        changed: &mut [ComponentChange],
    ) -> Result<(), ReadError> {
        let step = journal.step(number)?;
        let targets: Vec<_> =
            self.targets(journal, &step)?.iter().map(|(target, _)| places.get(target).copied()).collect();
        let source = targets[0].map(|place| &mut changed[place].history);
        let moved = source.as_ref().filter(|_| targets.len() > 1).map(|source| source.now.clone());
        source.map(|history| history.apply(journal, &step)).transpose()?;
        if !may_have_changed(&step) {
            return Ok(());
        }
        if let Some(Some(place)) = targets.get(1) {
            let history = &mut changed[*place].history;
            let is_done = step.answer().is_some_and(|answer| answer.is_ok());
            history.is_in_doubt |= !is_done;
            history.change(moved.filter(|_| is_done).unwrap_or_default());
        }
        for place in targets.into_iter().flatten() {
            changed[place].step = changed[place].step.min(number);
        }
        Ok(())
    }
}

/// Returns the last step whose changes are shown. For a tool call, that is its last effect.
fn last_effect(journal: &Journal, step: u64) -> u64 {
    let is_tool = journal.outline(step).is_some_and(|outline| outline.kind == Kind::Tool);
    is_tool.then(|| journal.children(Some(step)).pop()).flatten().unwrap_or(step)
}

/// Maps a component's path to the host's by its text alone, without following symbolic links.
fn on_host(folders: &[FolderGrant], name: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for part in Path::new(name).components() {
        if part != Component::ParentDir || !path.pop() {
            path.push(part);
        }
    }
    let holder = folders.iter().filter(|folder| path.starts_with(&folder.at)).max_by_key(|folder| folder.at.len());
    holder.and_then(|folder| Some(Path::new(&folder.root).join(path.strip_prefix(&folder.at).ok()?))).unwrap_or(path)
}
