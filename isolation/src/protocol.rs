//! What the host, init and the first process say to each other.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

use crate::plan::Plan;
use crate::sys::signals::SignalState;

/// The host's first message to init. It comes with the three standard streams, and then the terminal if there is one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub plan: Plan,
    pub uid: u32,
    pub gid: u32,
    /// Whether the caller owns the kernel's files in `/proc`.
    pub is_machine_root: bool,
    pub signals: SignalState,
}

/// The host's later messages to init.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Signal(i32),
    SignalGroup(i32),
}

/// What the host is told.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// From init, for each listener in turn. It comes with the socket.
    Bound,
    /// From init, with a channel to the first process and the log of the mounts that are put back.
    Forked,
    /// From the first process, with its folder in the host's `/proc` and the filter's listener.
    Waiting,
    /// From init.
    Changed(Change),
    Failed(Failure),
}

/// What became of the first program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// It was stopped, as by Ctrl-Z.
    Stopped,
    /// It exited with this status.
    Exited(u8),
    /// It was ended by this signal.
    Killed(i32),
}

/// The part of the work in which something failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// Creating the namespaces.
    Namespaces,
    /// What every sandbox needs of the machine.
    Walls,
    /// Installing the seccomp filter.
    Filter,
    /// What this plan asks for.
    Plan,
    /// Finding or running the command.
    Command,
}

/// An error in a form that can be sent.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub stage: Stage,
    pub errno: Option<i32>,
    pub cause: String,
}

/// Turns a system's error into a [`Failure`].
pub(crate) trait During<T> {
    /// `action` completes the sentence "cannot …".
    fn during(self, stage: Stage, action: impl Display) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, stage: Stage, action: impl Display) -> Result<T, Failure> {
        self.map_err(|error| {
            let error = error.into();
            Failure { stage, errno: error.raw_os_error(), cause: format!("cannot {action}: {error}") }
        })
    }
}
