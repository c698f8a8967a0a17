//! What differs between two snapshots. A change between two scans may be the user's own.

use std::collections::HashSet;
use std::path::Path;

use crate::entry::{ChangeKind, ContentId, Entry, Omission, are_alike, is_file, is_same};
use crate::history::{History, State};
use crate::paths;

/// A path that holds something else in the later of two states.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change<'a> {
    /// The real path.
    pub path: &'a Path,
    /// The snapshot step at which it was first seen to differ.
    pub step: u64,
    /// The snapshot step at which it was last seen to change.
    pub last_step: u64,
    /// What it held.
    pub before: Option<&'a Entry>,
    /// What it holds.
    pub after: Option<&'a Entry>,
}

impl<'a> Change<'a> {
    /// What happened to the file or link. It is None if only a folder changed, or something that the spec leaves out.
    pub fn kind(&self) -> Option<ChangeKind> {
        ChangeKind::between(self.before, self.after)
    }

    /// The file or link before and after. A folder counts as nothing.
    pub fn files(&self) -> [Option<&'a Entry>; 2] {
        [self.before, self.after].map(|entry| entry.filter(|entry| is_file(entry)))
    }

    /// Why one side was not captured.
    pub fn omission(&self) -> Option<Omission> {
        [self.after, self.before].into_iter().find_map(|entry| entry?.omission)
    }
}

impl History {
    /// The contents, old and new, of every change that any scan saw.
    pub fn changed_contents(&self) -> HashSet<ContentId> {
        let mut changed = HashSet::new();
        let Ok(start) = self.start() else { return changed };
        for (path, versions) in
            self.versions.iter().filter(|(path, _)| self.scope().counts_changes(paths::as_path(path)))
        {
            let mut before = start.among(versions);
            let was_seen = |step| State { step, ..start }.closed_above(path).is_none();
            for version in versions.iter().filter(|version| version.step > start.step && was_seen(version.step)) {
                let after = version.entry.as_ref();
                if ChangeKind::between(before, after).is_some() {
                    changed.extend([before, after].into_iter().filter_map(|entry| entry?.content));
                }
                before = after;
            }
        }
        changed
    }
}

impl<'a> State<'a> {
    /// The changes since an earlier state, by path. They leave out `.git`, folders that no party could write to, and
    /// paths in a folder that one of the scans could not look into. That folder is listed instead.
    pub fn changes_since(&self, earlier: &State<'a>) -> Vec<Change<'a>> {
        let scope = self.history.scope();
        self.differences_since(earlier).filter(|change| scope.counts_changes(change.path)).collect()
    }

    /// Whether a change to a path would be among the changes up to this state.
    pub fn covers(&self, path: &Path) -> bool {
        let scope = self.history.scope();
        let bytes = paths::as_bytes(path);
        let is_omitted = self.get(path).is_some_and(|entry| entry.omission.is_some());
        scope.counts_changes(path)
            && scope.root_of(bytes).is_some()
            && !is_omitted
            && self.closed_above(bytes).is_none()
    }

    pub(crate) fn differences_since(&self, earlier: &State<'a>) -> impl Iterator<Item = Change<'a>> + use<'a> {
        let [earlier, later] = [*earlier, *self];
        self.history.versions.iter().filter_map(move |(path, versions)| {
            let before = earlier.among(versions);
            let after = later.among(versions);
            if is_same(before, after) || earlier.closed_above(path).or(later.closed_above(path)).is_some() {
                return None;
            }
            let mut previous = before;
            let mut steps = Vec::new();
            for version in versions.iter().filter(|version| (earlier.step + 1..=later.step).contains(&version.step)) {
                let was_seen = State { step: version.step, ..later }.closed_above(path).is_none();
                if was_seen && !are_alike(previous, version.entry.as_ref()) {
                    steps.push(version.step);
                    previous = version.entry.as_ref();
                }
            }
            let step = *steps.first().unwrap_or(&later.step);
            Some(Change { path: paths::as_path(path), step, last_step: *steps.last().unwrap_or(&step), before, after })
        })
    }
}
