//! Signal dispositions and masks.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::OnceLock;
use std::{mem, ptr};

use serde::{Deserialize, Serialize};

use super::check;

static AT_START: OnceLock<SignalState> = OnceLock::new();

/// What an exec passes on of a process's signals.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SignalState {
    ignored: Vec<i32>,
    blocked: Vec<i32>,
}

impl SignalState {
    /// The state with which this process was started. The first call must come before any handler is installed.
    pub fn at_start() -> Self {
        AT_START.get_or_init(Self::current).clone()
    }

    fn current() -> Self {
        let mut state = Self::default();
        let mut mask = set_of(&[]);
        // SAFETY: these calls change nothing, and write only to values of the right types, for which zeros are valid.
        unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut mask);
            for signal in 1..=libc::SIGRTMAX() {
                let mut action: libc::sigaction = mem::zeroed();
                libc::sigaction(signal, ptr::null(), &mut action);
                state.ignored.extend((action.sa_sigaction == libc::SIG_IGN).then_some(signal));
                state.blocked.extend((libc::sigismember(&mask, signal) == 1).then_some(signal));
            }
        }
        state
    }

    /// Gives this state to the calling process, which has one thread and no handler.
    pub fn restore(&self) {
        for signal in 1..=libc::SIGRTMAX() {
            set_ignored(signal, self.ignored.contains(&signal));
        }
        set_mask(&set_of(&self.blocked));
    }
}

/// Has a signal ignored, or gives it its default action.
pub(crate) fn set_ignored(signal: i32, is_ignored: bool) {
    // SAFETY: no handler is installed. The call fails, harmlessly, for signals that cannot be changed.
    unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Blocks every signal in the calling thread.
pub(super) fn block_all() {
    let mut all = set_of(&[]);
    // SAFETY: the set is initialised.
    unsafe { libc::sigfillset(&mut all) };
    set_mask(&all);
}

/// Opens a descriptor from which these signals, which must be blocked, are read.
pub(crate) fn descriptor_for(signals: &[i32]) -> io::Result<OwnedFd> {
    // SAFETY: the set is initialised, and nothing else owns the new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(check(libc::signalfd(-1, &set_of(signals), libc::SFD_CLOEXEC))?)) }
}

/// Sends any signal, as `kill(2)` does. A negative `target` is a process group.
pub(crate) fn send(target: i32, signal: i32) -> io::Result<()> {
    // SAFETY: the call touches no memory.
    check(unsafe { libc::kill(target, signal) }).map(drop)
}

fn set_mask(mask: &libc::sigset_t) {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, ptr::null_mut()) };
}

fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: zeros are a valid set, and the calls write only to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
