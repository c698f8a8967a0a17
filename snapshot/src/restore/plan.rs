//! Decides what a restore does to each path, and touches nothing.
//!
//! A path is replaced only if it now holds something that one of the session's snapshots has. So nothing that is
//! replaced is lost, and a restore can go from any step to any other, or on from where one was killed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::disk::Disk;
use super::moved;
use super::undo::Replaced;
use crate::contents::Contents;
use crate::entry::{Entry, EntryKind, Omission, are_alike, is_same};
use crate::folder::Status;
use crate::history::{State, Version};
use crate::paths;

/// What is done to one path.
pub(super) struct Action {
    pub found: Option<Status>,
    /// The recorded entry that matches what was found.
    pub replaced: Option<Entry>,
    pub wanted: Option<Entry>,
}

impl Action {
    /// Whether what was found must go before what is wanted can be made.
    pub fn removes(&self) -> bool {
        let is_replaceable = |found: Status| self.wanted.is_some_and(|wanted| wanted.is_folder() == is_folder(found));
        self.found.is_some_and(|found| !is_replaceable(found))
    }
}

fn is_folder(status: Status) -> bool {
    status.kind == EntryKind::Folder
}

/// Whether a path in git's `objects` is a loose object or a part of a pack.
fn is_object(path: &[u8]) -> bool {
    let (folder, name) = paths::split(path);
    let is_loose = folder.len() == 2 && folder.iter().chain(name).all(u8::is_ascii_hexdigit);
    is_loose || path.starts_with(b"pack/pack-")
}

#[derive(Default)]
pub(super) struct Plan {
    pub actions: BTreeMap<Vec<u8>, Action>,
    /// The paths that hold later work.
    pub conflicts: BTreeSet<Vec<u8>>,
    /// The paths that differ between the end and the goal, and that one of the two did not capture.
    pub uncaptured: BTreeMap<Vec<u8>, Omission>,
    /// The folders that would be removed if they did not hold something else.
    pub kept_folders: Vec<Vec<u8>>,
    /// The repositories that the session destroyed, and that are put back.
    pub revived: BTreeSet<Vec<u8>>,
    /// The new paths that stay, since they may hold uncaptured data that the session moved.
    pub moved: BTreeSet<Vec<u8>>,
    /// The paths that the session made unreadable, each as it was found and with the mode that it gets back.
    pub modes: BTreeMap<Vec<u8>, (Status, u32)>,
}

pub(super) enum Goal<'a> {
    State(State<'a>),
    Undo(Replaced),
}

pub(super) struct Planner<'a> {
    pub start: State<'a>,
    pub end: State<'a>,
    pub goal: Goal<'a>,
    pub disk: &'a Disk,
    pub contents: &'a dyn Contents,
    pub interrupted: Option<&'a Replaced>,
}

enum Decision {
    Leave,
    Act(Box<Action>),
    Conflict,
    Uncaptured(Vec<u8>, Omission),
}

impl Planner<'_> {
    pub fn plan(&self) -> Result<Plan> {
        let history = self.end.history;
        let mut plan = Plan::default();
        let mut is_revived: HashMap<&[u8], bool> = HashMap::new();
        let mut candidates = Vec::new();
        for (path, versions) in &history.versions {
            let first = self.start.among(versions);
            let is_unchanged = versions.iter().all(|version| is_same(first, version.entry.as_ref()));
            if is_unchanged || !history.scope().is_writable(path) {
                continue;
            }
            if let (Goal::State(goal), Some(git)) = (&self.goal, paths::git_folder(path)) {
                if !is_revived.contains_key(git) {
                    is_revived.insert(git, self.should_revive(goal, git)?);
                }
                if !is_revived[git] {
                    continue;
                }
            }
            candidates.push((path, versions));
        }
        let standing: Vec<&[u8]> = is_revived.keys().copied().filter(|git| self.end.has_repository(git)).collect();
        plan.revived =
            is_revived.into_iter().filter(|(_, is_revived)| *is_revived).map(|(git, _)| git.into()).collect();
        let decide = |(path, versions): &(&Vec<u8>, &Vec<Version>)| {
            self.decide(path, versions).with_context(|| format!("cannot restore {}", paths::shown(path)))
        };
        let decisions = candidates.par_iter().map(decide).collect::<Result<Vec<_>>>()?;
        for ((path, _), decision) in candidates.into_iter().zip(decisions) {
            match decision {
                _ if paths::ancestors(path).any(|folder| plan.uncaptured.contains_key(folder)) => {}
                Decision::Leave => {}
                Decision::Act(action) => drop(plan.actions.insert(path.clone(), *action)),
                Decision::Conflict => drop(plan.conflicts.insert(path.clone())),
                Decision::Uncaptured(path, omission) => drop(plan.uncaptured.insert(path, omission)),
            }
        }
        if let Goal::State(goal) = &self.goal {
            let moved = moved::find(goal, &self.end, &plan.actions);
            plan.actions.retain(|path, _| {
                !moved.contains(path) && !paths::ancestors(path).any(|folder| moved.contains(folder))
            });
            plan.moved = moved;
            for git in standing {
                self.put_back_objects(goal, git, &mut plan)
                    .with_context(|| format!("cannot restore {}", paths::shown(git)))?;
            }
            plan.modes =
                plan.uncaptured.keys().filter_map(|path| Some((path.clone(), self.lost_mode(goal, path)?))).collect();
        }
        self.keep_folders_in_use(&mut plan)?;
        self.require_parents(&mut plan)?;
        Ok(plan)
    }

    /// A repository is never rolled back. One that the session destroyed is put back, unless another has taken its place.
    fn should_revive(&self, goal: &State, git: &[u8]) -> Result<bool> {
        let head = paths::join(git, b"HEAD");
        let was_destroyed = goal.has_repository(git) && !self.end.has_repository(git);
        if !was_destroyed || self.end.closed_above(&head).is_some() {
            return Ok(false);
        }
        let marker = if goal.entry(&head).is_some() { &head } else { git };
        Ok(self.was_interrupted_at(marker) || self.disk.status(marker)?.is_none())
    }

    /// An object is named by its content, so putting back one that the session deleted rolls nothing back.
    fn put_back_objects(&self, goal: &State, git: &[u8], plan: &mut Plan) -> Result<()> {
        let objects = paths::join(git, b"objects");
        let is_repacked =
            self.end.beneath(&objects).any(|(path, _)| path.ends_with(b".pack") && goal.entry(path).is_none());
        if is_repacked || self.disk.status(&paths::join(git, b"HEAD"))?.is_none() {
            return Ok(());
        }
        for (path, entry) in goal.beneath(&objects) {
            let is_deleted = self.end.entry(path).is_none() && self.end.closed_above(path).is_none();
            if !is_deleted || entry.omission.is_some() || !(entry.is_folder() || is_object(&path[objects.len() + 1..]))
            {
                continue;
            }
            let folders = paths::ancestors(path).take_while(|folder| folder.len() > git.len());
            for missing in std::iter::once(path).chain(folders) {
                if self.disk.status(missing)?.is_some() {
                    break;
                }
                let action = Action { found: None, replaced: None, wanted: goal.entry(missing).copied() };
                plan.actions.insert(missing.to_vec(), action);
            }
        }
        Ok(())
    }

    /// What is at a path of the user's that the session made unreadable, and the mode that it had.
    fn lost_mode(&self, goal: &State, path: &[u8]) -> Option<(Status, u32)> {
        let last = self.end.entry(path).filter(|last| last.omission == Some(Omission::Unreadable))?;
        let wanted = goal.entry(path).filter(|wanted| wanted.omission.is_none() && wanted.kind == last.kind)?;
        let found = self.disk.status(path).ok()??;
        let is_as_left = (found.kind, found.mode) == (last.kind, last.mode);
        let is_own = found.owner.0 == rustix::process::geteuid().as_raw();
        (is_as_left && is_own && wanted.mode != found.mode).then_some((found, wanted.mode))
    }

    fn was_interrupted_at(&self, path: &[u8]) -> bool {
        self.interrupted.is_some_and(|replaced| replaced.contains_key(path))
    }

    fn decide(&self, path: &[u8], versions: &[Version]) -> Result<Decision> {
        let last = self.end.among(versions);
        let wanted = match &self.goal {
            Goal::Undo(replaced) => match replaced.get(path) {
                Some(entry) => entry.as_ref(),
                None => return Ok(Decision::Leave),
            },
            Goal::State(goal) => {
                let wanted = goal.among(versions);
                let closed = goal.closed_above(path).or(self.end.closed_above(path));
                let omitted = [last, wanted].into_iter().find_map(|entry| Some((path, entry?.omission?)));
                match closed.or(omitted) {
                    Some(_) if is_same(wanted, last) => return Ok(Decision::Leave),
                    Some((path, omission)) => return Ok(Decision::Uncaptured(path.into(), omission)),
                    None => wanted,
                }
            }
        };
        let found = self.disk.status(path)?;
        let replaced = match found {
            Some(found) => self.recognise(path, &found, wanted, versions)?.map(Some),
            None => {
                let was_absent =
                    self.start.among(versions).is_none() || versions.iter().any(|each| each.entry.is_none());
                (was_absent || self.was_interrupted_at(path)).then_some(None)
            }
        };
        Ok(match replaced {
            Some(replaced) if are_alike(replaced.as_ref(), wanted) => Decision::Leave,
            Some(replaced) => Decision::Act(Action { found, replaced, wanted: wanted.copied() }.into()),
            // The session did not change it after the goal, so there is nothing to take back.
            None if matches!(self.goal, Goal::State(_)) && are_alike(wanted, last) => Decision::Leave,
            None => Decision::Conflict,
        })
    }

    /// The recorded entry that a path now holds. What is wanted is tried first, and then the latest.
    fn recognise(
        &self,
        path: &[u8],
        found: &Status,
        wanted: Option<&Entry>,
        versions: &[Version],
    ) -> Result<Option<Entry>> {
        let bare = found.entry();
        // A folder has no final mode yet if a run was killed while it made it.
        if bare.is_folder() && self.was_interrupted_at(path) {
            return Ok(Some(bare));
        }
        let recorded = wanted.into_iter().chain(versions.iter().rev().filter_map(|version| version.entry.as_ref()));
        let is_possible = |entry: &&Entry| {
            entry.omission.is_none() && (entry.kind, entry.mode, entry.size) == (bare.kind, bare.mode, bare.size)
        };
        let mut possible = recorded.filter(is_possible).peekable();
        if bare.is_folder() || possible.peek().is_none() {
            return Ok(possible.next().copied());
        }
        let plain = self.disk.hash(path, bare.kind)?;
        let mut unknown = Ok(None);
        for entry in possible {
            match entry.content.map_or(Ok(false), |id| self.contents.is_hash_of(&id, &plain)) {
                Ok(true) => return Ok(Some(*entry)),
                Ok(false) => {}
                Err(error) => unknown = Err(error),
            }
        }
        unknown
    }

    fn keep_folders_in_use(&self, plan: &mut Plan) -> Result<()> {
        let removed =
            plan.actions.iter().rev().filter(|(_, action)| action.removes() && action.found.is_some_and(is_folder));
        for folder in removed.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            let names = self.disk.names(&folder).with_context(|| format!("cannot list {}", paths::shown(&folder)))?;
            let goes = |name: &Vec<u8>| {
                let is_left_over = *name == self.disk.draft && self.interrupted.is_some();
                is_left_over
                    || plan.actions.get(&paths::join(&folder, name)).is_some_and(|action| action.wanted.is_none())
            };
            if !names.iter().all(goes) {
                match plan.actions.remove(&folder).and_then(|action| action.wanted) {
                    Some(_) => drop(plan.conflicts.insert(folder)),
                    None => plan.kept_folders.push(folder),
                }
            }
        }
        Ok(())
    }

    fn require_parents(&self, plan: &mut Plan) -> Result<()> {
        let made = plan.actions.iter().filter(|(_, action)| action.wanted.is_some());
        for parent in made.map(|(path, _)| paths::split(path).0).collect::<BTreeSet<_>>() {
            let will_be_folder = match plan.actions.get(parent) {
                Some(action) => action.wanted.is_some_and(|wanted| wanted.is_folder()),
                None => self.disk.is_folder(parent).with_context(|| format!("cannot read {}", paths::shown(parent)))?,
            };
            if !will_be_folder {
                plan.conflicts.insert(parent.into());
            }
        }
        Ok(())
    }

    /// Reads every content that will be written, and every one that undoing this would write.
    pub fn check_contents(&self, plan: &Plan) -> Result<()> {
        plan.actions.par_iter().try_for_each(|(path, action)| {
            let mut stored = [action.wanted, action.replaced]
                .into_iter()
                .flatten()
                .filter_map(|entry| Some((entry.content?, entry.size)));
            let checked = stored.try_for_each(|(id, size)| self.contents.copy(&id, size, &mut io::sink()));
            checked.with_context(|| format!("cannot restore {}", paths::shown(path)))
        })
    }
}
