//! Keeps parallel tool calls from going live until all of them have followed their record to its end.

use std::sync::{Arc, Condvar, Mutex};

/// Counts the calls that are still following the journal, and lets others wait for them.
#[derive(Default)]
pub(super) struct CatchUpBarrier {
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    behind: usize,
    has_failure: bool,
}

/// Held by a call that is still following the journal. Dropping it without [`Self::arrive`] counts as a failure.
pub(super) struct CatchUpGuard {
    barrier: Arc<CatchUpBarrier>,
    has_arrived: bool,
}

/// Another call failed to catch up. That call's own error is the one to report.
#[derive(Debug, thiserror::Error)]
#[error("another call did not follow its record")]
pub(super) struct BatchCancelled;

impl CatchUpBarrier {
    pub fn register(self: &Arc<Self>) -> CatchUpGuard {
        self.progress.lock().unwrap().behind += 1;
        CatchUpGuard { barrier: self.clone(), has_arrived: false }
    }

    pub fn wait(&self) -> Result<(), BatchCancelled> {
        let progress = self.changed.wait_while(self.progress.lock().unwrap(), |progress| progress.behind > 0).unwrap();
        if progress.has_failure { Err(BatchCancelled) } else { Ok(()) }
    }
}

impl CatchUpGuard {
    pub fn arrive(mut self) {
        self.has_arrived = true;
    }
}

impl Drop for CatchUpGuard {
    fn drop(&mut self) {
        let mut progress = self.barrier.progress.lock().unwrap();
        progress.behind -= 1;
        progress.has_failure |= !self.has_arrived;
        self.barrier.changed.notify_all();
    }
}
