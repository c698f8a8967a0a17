//! Puts a session's real folders back as a snapshot has them. Its paths are the journal's, so that must be trusted.

mod disk;
mod moved;
mod plan;
mod undo;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use verbatim_format::{ErrorKind, Home, SessionId, UserError};

use self::disk::Disk;
use self::plan::{Goal, Plan, Planner};
pub use self::undo::RESTORES;
use self::undo::{Replaced, UndoLog};
use crate::contents::Contents;
use crate::entry::{ChangeKind, EntryKind, Omission};
use crate::history::History;
use crate::paths;

/// What a restore goes back to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestoreTo {
    /// The folders before the session.
    Start,
    /// The folders as [`History::at`] gives them.
    Step(u64),
    /// What the restore with this number replaced.
    Undo(u64),
}

/// A restore that has been checked, and has touched nothing yet.
pub struct Restore<'a> {
    plan: Plan,
    disk: Disk,
    log: UndoLog,
    contents: &'a dyn Contents,
}

impl<'a> Restore<'a> {
    /// Fails if the restore would lose later work, or lacks a snapshot or a content.
    pub fn prepare(
        history: &History,
        to: RestoreTo,
        contents: &'a dyn Contents,
        home: &Home,
        session: SessionId,
    ) -> Result<Self> {
        let start = history.start()?;
        let end = history.end().map_err(|error| {
            UserError::new(format!("{error:#}"), "`--to DIR` writes the files of an earlier snapshot to a new folder")
        })?;
        let log = UndoLog::open(home, session)?;
        let goal = match to {
            RestoreTo::Start => Goal::State(start),
            RestoreTo::Step(step) => Goal::State(history.at(step)?),
            RestoreTo::Undo(number) => Goal::Undo(log.replaced_by(number)?),
        };
        let disk = Disk::open(session)?;
        for root in history.scope().roots.iter().filter(|root| history.scope().is_writable(root)) {
            ensure!(
                disk.is_folder(root).with_context(|| format!("cannot read {}", paths::shown(root)))?,
                UserError::new(
                    format!("the folder {} is no longer there", paths::shown(root)),
                    "`--to DIR` writes the files to a new folder"
                )
            );
        }
        let planner = Planner { start, end, goal, disk: &disk, contents, interrupted: log.interrupted.as_ref() };
        let plan = planner.plan()?;
        ensure!(plan.conflicts.is_empty(), later_work(&plan.conflicts));
        planner.check_contents(&plan)?;
        Ok(Self { plan, disk, log, contents })
    }

    /// The number by which this restore can be undone. It is None if there is nothing to do.
    pub fn number(&self) -> Option<u64> {
        (!self.plan.actions.is_empty() || self.log.interrupted.is_some()).then_some(self.log.number)
    }

    /// What the restore does to each file and link.
    pub fn changes(&self) -> impl Iterator<Item = (&Path, ChangeKind)> {
        self.plan.actions.iter().filter_map(|(path, action)| {
            Some((paths::as_path(path), ChangeKind::between(action.replaced.as_ref(), action.wanted.as_ref())?))
        })
    }

    /// The paths that the session changed and that cannot be restored, since a scan did not capture them.
    pub fn uncaptured(&self) -> impl Iterator<Item = (&Path, Omission)> {
        self.plan.uncaptured.iter().map(|(path, omission)| (paths::as_path(path), *omission))
    }

    /// The folders that the session made, and that stay because they hold something that is not restored.
    pub fn kept_folders(&self) -> impl Iterator<Item = &Path> {
        self.plan.kept_folders.iter().rev().map(|path| paths::as_path(path))
    }

    /// The new paths that stay, since they may hold uncaptured data that the session moved.
    pub fn moved(&self) -> impl Iterator<Item = &Path> {
        self.plan.moved.iter().map(|path| paths::as_path(path))
    }

    /// The paths that the session made unreadable, and that get their modes back. What they hold stays as it is.
    pub fn made_readable(&self) -> impl Iterator<Item = &Path> {
        self.plan.modes.keys().map(|path| paths::as_path(path))
    }

    /// Each `.git` that the session destroyed, and that is put back.
    pub fn revived_repositories(&self) -> impl Iterator<Item = &Path> {
        self.plan.revived.iter().map(|path| paths::as_path(path))
    }

    /// Makes the changes. Before each, `progress` is given the number that are made and their total.
    pub fn apply(&self, progress: &dyn Fn(u64, u64)) -> Result<()> {
        let failed = |path: &[u8]| format!("cannot restore {}", paths::shown(path));
        for (path, (found, mode)) in &self.plan.modes {
            self.disk.put_mode(path, found, *mode).with_context(|| failed(path))?;
        }
        if self.number().is_none() {
            return Ok(());
        }
        let actions = &self.plan.actions;
        self.make_read_only_again()?;
        let replaced = actions.iter().map(|(path, action)| (path.clone(), action.replaced)).collect();
        self.log.begin(replaced, self.read_only_folders()?)?;
        let interrupted = self.log.interrupted.iter().flatten();
        for folder in interrupted.map(|(path, _)| paths::split(path).0).collect::<BTreeSet<_>>() {
            self.disk.remove_draft(folder).with_context(|| failed(folder))?;
        }
        let removed = actions.iter().rev().filter(|(_, action)| action.removes());
        let removed: Vec<_> = removed.filter_map(|(path, action)| Some((path, action.found?))).collect();
        let made: Vec<_> = actions.iter().filter_map(|(path, action)| Some((path, action, action.wanted?))).collect();
        let total = (removed.len() + made.len()) as u64;
        for ((path, found), done) in removed.iter().zip(0..) {
            progress(done, total);
            self.disk.remove(path, found).with_context(|| failed(path))?;
        }
        for ((path, action, wanted), done) in made.into_iter().zip(removed.len() as u64..) {
            progress(done, total);
            let found = action.found.as_ref().filter(|_| !action.removes());
            let put = match wanted.is_folder() {
                true => self.disk.put_folder(path, found, wanted.mode),
                false => self.disk.put_file(path, found, &wanted, self.contents),
            };
            put.with_context(|| failed(path))?;
        }
        self.log.finish()
    }

    /// The read-only folders in which names will change, and whose own modes no action sets.
    fn read_only_folders(&self) -> Result<Replaced> {
        let interrupted = self.log.interrupted.iter().flat_map(|replaced| replaced.keys());
        let changed: BTreeSet<&[u8]> = self.plan.actions.keys().chain(interrupted).map(Vec::as_slice).collect();
        let folders: BTreeSet<&[u8]> = changed.iter().copied().map(|path| paths::split(path).0).collect();
        let mut read_only = Replaced::new();
        for folder in folders.difference(&changed).copied() {
            let found = self.disk.status(folder).with_context(|| format!("cannot read {}", paths::shown(folder)))?;
            if let Some(found) = found.filter(|found| found.kind == EntryKind::Folder && found.mode & 0o200 == 0) {
                read_only.insert(folder.to_vec(), Some(found.entry()));
            }
        }
        Ok(read_only)
    }

    /// Gives its mode back to a folder that a killed run had made writable.
    fn make_read_only_again(&self) -> Result<()> {
        for (path, entry) in self.log.read_only_folders()? {
            let failed = || format!("cannot restore {}", paths::shown(&path));
            if let Some((found, entry)) = self.disk.status(&path).with_context(failed)?.zip(entry)
                && (found.kind, found.mode) == (EntryKind::Folder, entry.mode | 0o200)
            {
                self.disk.put_folder(&path, Some(&found), entry.mode).with_context(failed)?;
            }
        }
        Ok(())
    }
}

fn later_work(conflicts: &BTreeSet<Vec<u8>>) -> UserError {
    let names: String = conflicts.iter().map(|path| format!("{}\n", paths::shown(path))).collect();
    let advice = "Nothing was touched. `--to DIR` writes the earlier files to a new folder.";
    let cause = format!("restoring would lose what was done to these paths after the session:\n{names}{advice}");
    UserError::plain(cause).of_kind(ErrorKind::Failed)
}
