//! Finds the new paths that may hold uncaptured data which the session moved. Removing one would lose the only copy.
//!
//! A snapshot has only the name and kind of what is skipped. But a move keeps a file's times, so such a file is older
//! than the scan that did not see it, and has a content that this scan does not hold.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, SystemTime};

use super::plan::Action;
use crate::entry::{ContentId, EntryKind, Time};
use crate::history::State;
use crate::paths;

/// File systems take their times from a coarse clock, so a new file can seem this much older than it is.
const CLOCK_LAG: Duration = Duration::from_millis(20);

/// The outermost new paths that hold such a file.
pub(super) fn find(goal: &State, end: &State, actions: &BTreeMap<Vec<u8>, Action>) -> BTreeSet<Vec<u8>> {
    let scope = goal.history.scope();
    let mut uncaptured = goal
        .beneath(b"")
        .filter(|(path, entry)| entry.omission.is_some() && entry.kind != EntryKind::Special && scope.is_writable(path))
        .peekable();
    if uncaptured.peek().is_none() {
        return BTreeSet::new();
    }
    let has_vanished = uncaptured.any(|(path, entry)| end.entry(path).is_none_or(|last| last.kind != entry.kind));
    let held: HashSet<ContentId> = goal.beneath(b"").filter_map(|(_, entry)| entry.content).collect();
    let microseconds = goal.history.times.get(&goal.step).copied().unwrap_or(0);
    let scanned = Duration::from_micros(microseconds.max(0) as u64).saturating_sub(CLOCK_LAG);

    let mut moved = BTreeSet::new();
    for (path, action) in actions.iter().filter(|(_, action)| action.wanted.is_none()) {
        let path = path.as_slice();
        let content = action.replaced.and_then(|entry| entry.content);
        let Some(found) = action.found.filter(|_| content.is_some_and(|id| !held.contains(&id))) else { continue };
        let Time { seconds, nanoseconds } = found.stamp.modified;
        let is_unwritten = Duration::new(seconds.max(0) as u64, nanoseconds) < scanned;
        let existed = birth(path).map_or(is_unwritten, |born| born < scanned);
        // An old file that was written since is most often a captured one that was renamed and edited. A new file with
        // an old time is most often unpacked from an archive. Each is in doubt only if an uncaptured path has gone.
        let may_be_moved = if has_vanished { existed || is_unwritten } else { existed && is_unwritten };
        if may_be_moved {
            let new_folders = paths::ancestors(path).take_while(|folder| goal.entry(folder).is_none());
            moved.insert(new_folders.last().unwrap_or(path).to_vec());
        }
    }
    moved
}

/// When a file was made, from the Unix epoch. Not every file system keeps that.
fn birth(path: &[u8]) -> Option<Duration> {
    let born = paths::as_path(path).symlink_metadata().ok()?.created().ok()?;
    born.duration_since(SystemTime::UNIX_EPOCH).ok()
}
