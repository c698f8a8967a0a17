//! Keeps parallel tool calls from going live until all of them have followed their record to its end.

use std::sync::{Arc, Condvar, Mutex};

#[derive(Default)]
pub(super) struct Muster {
    roll: Mutex<Roll>,
    changed: Condvar,
}

#[derive(Default)]
struct Roll {
    behind: usize,
    has_failure: bool,
}

/// A call that is still following its record. Dropped before [`Self::arrive`], it has failed to.
pub(super) struct Straggler {
    muster: Arc<Muster>,
    has_arrived: bool,
}

/// The error of the call that failed is the one to report.
#[derive(Debug, thiserror::Error)]
#[error("another call did not follow its record")]
pub(super) struct CalledOff;

impl Muster {
    pub fn expect(self: &Arc<Self>) -> Straggler {
        self.roll.lock().unwrap().behind += 1;
        Straggler { muster: self.clone(), has_arrived: false }
    }

    pub fn wait(&self) -> Result<(), CalledOff> {
        let roll = self.changed.wait_while(self.roll.lock().unwrap(), |roll| roll.behind > 0).unwrap();
        if roll.has_failure { Err(CalledOff) } else { Ok(()) }
    }
}

impl Straggler {
    pub fn arrive(mut self) {
        self.has_arrived = true;
    }
}

impl Drop for Straggler {
    fn drop(&mut self) {
        let mut roll = self.muster.roll.lock().unwrap();
        roll.behind -= 1;
        roll.has_failure |= !self.has_arrived;
        self.muster.changed.notify_all();
    }
}
