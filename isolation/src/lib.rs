//! Runs a process in Linux namespaces of its own, and reports what it starts. This crate knows nothing of journals.
//!
//! Three processes take part. The host calls [`prepare`], which starts this same program again as the sandbox's init.
//! Init builds the sandbox and forks the first process, which waits for [`Prepared::start`] and then runs the command.
//!
//! It is internal to Verbatim: its Rust API may change in any release.

#![warn(missing_docs)]

mod channel;
mod error;
mod event;
mod init_process;
mod inside;
mod mountinfo;
mod overlay;
mod plan;
mod ports;
mod protocol;
mod remount_log;
mod report;
mod sandbox;
mod sys;
mod watch;

pub use error::{Error, Obstacle};
pub use event::{Event, ProgramId};
pub use overlay::{FileChange, FileChangeKind, MachineView, Scratch};
#[cfg(feature = "weakened")]
pub use plan::Weakened;
pub use plan::{Listener, Mount, Plan, Watched};
pub use ports::as_dialled;
pub use protocol::Change;
pub use sandbox::{Handle, Prepared, Running, Stdio, prepare, probe};
