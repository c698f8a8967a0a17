//! Decides when each tool call of a session may run. Calls that can affect each other run in the order asked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use verbatim_format::{FolderGrant, Grants};

/// The most tool calls that run at the same time. Each has an instance with its own memory.
pub const MAX_PARALLEL_TOOLS: usize = 16;

/// Whether a call under one of these grants can change a folder or store that a call under the other can use.
pub fn can_interfere(first: &Grants, second: &Grants) -> bool {
    let overlap = |one: &FolderGrant, other: &FolderGrant| {
        let is_nested = Path::new(&one.root).starts_with(&other.root) || Path::new(&other.root).starts_with(&one.root);
        is_nested && (one.writable || other.writable)
    };
    first.folders.iter().any(|one| second.folders.iter().any(|other| overlap(one, other)))
        || first.stores.iter().any(|store| second.stores.contains(store))
}

/// The tool calls that have been asked for and have not ended.
pub(crate) struct CallQueue {
    /// For each pair of components, by position, whether their calls can interfere.
    interferes: Vec<Vec<bool>>,
    /// The calls by number, which rises in the order asked.
    calls: Mutex<BTreeMap<u64, QueuedCall>>,
}

struct QueuedCall {
    /// The position of its component.
    position: usize,
    /// Wakes the call, if it is waiting to run.
    start: Option<oneshot::Sender<()>>,
    is_running: bool,
}

/// A call's place in the queue. Dropping it lets the calls behind it run.
pub(crate) struct Turn {
    /// A harness has no place, since it must not hold up its own calls.
    place: Option<(Arc<CallQueue>, u64)>,
    is_due: bool,
    /// Stops this call, whether it is waiting or running.
    pub interrupt: CancellationToken,
}

impl CallQueue {
    pub fn new(components: &[&Grants]) -> Arc<Self> {
        let row = |first: &&Grants| components.iter().map(|second| can_interfere(first, second)).collect();
        Arc::new(Self { interferes: components.iter().map(row).collect(), calls: Mutex::default() })
    }

    /// Puts a call of the component at `position` behind all that are in the queue.
    pub fn join(self: &Arc<Self>, position: usize, interrupt: CancellationToken) -> Turn {
        let mut calls = self.calls.lock().unwrap();
        let number = calls.last_key_value().map_or(0, |(last, _)| last + 1);
        calls.insert(number, QueuedCall { position, start: None, is_running: false });
        Turn { place: Some((self.clone(), number)), is_due: false, interrupt }
    }

    /// Changes the queue, and then starts each waiting call that nothing holds up any more.
    fn update(&self, change: impl FnOnce(&mut BTreeMap<u64, QueuedCall>)) {
        let mut calls = self.calls.lock().unwrap();
        change(&mut calls);
        let mut running = calls.values().filter(|call| call.is_running).count();
        let mut ahead = BTreeSet::<usize>::new();
        for call in calls.values_mut() {
            let is_held_up = ahead.iter().any(|earlier| self.interferes[*earlier][call.position]);
            if let Some(start) = call.start.take_if(|_| !is_held_up && running < MAX_PARALLEL_TOOLS) {
                call.is_running = true;
                running += 1;
                // A call that was interrupted meanwhile is about to leave the queue.
                let _ = start.send(());
            }
            ahead.insert(call.position);
        }
    }
}

impl Turn {
    /// A turn that waits for no call, and that no call waits for.
    pub fn immediate(interrupt: CancellationToken) -> Self {
        Self { place: None, is_due: true, interrupt }
    }

    /// Returns when the call may run, or has been interrupted.
    pub async fn wait(&mut self) {
        let Some((queue, number)) = self.place.as_ref().filter(|_| !self.is_due) else { return };
        let (start, started) = oneshot::channel();
        queue.update(|calls| calls.get_mut(number).expect("a call is queued until it ends").start = Some(start));
        self.interrupt.run_until_cancelled(started).await;
        self.is_due = true;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some((queue, number)) = &self.place {
            queue.update(|calls| drop(calls.remove(number)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(root: &str, writable: bool) -> Grants {
        Grants {
            folders: vec![FolderGrant { at: "/".into(), root: root.into(), writable, ..FolderGrant::default() }],
            ..Grants::default()
        }
    }

    #[test]
    fn calls_interfere_only_through_what_one_of_them_can_change() {
        let store = |name: &str| Grants { stores: vec![name.into()], ..Grants::default() };
        for (first, second, expected) in [
            (folder("/a", true), folder("/a", false), true),
            (folder("/a", true), folder("/a/b", false), true),
            (folder("/a", false), folder("/a/b", true), true),
            (folder("/a", false), folder("/a", false), false),
            (folder("/a", true), folder("/ab", true), false),
            (store("a"), store("a"), true),
            (store("a"), store("b"), false),
        ] {
            assert_eq!([can_interfere(&first, &second), can_interfere(&second, &first)], [expected; 2], "{first:?}");
        }
    }
}
