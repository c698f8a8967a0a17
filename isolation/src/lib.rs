//! Runs a process in Linux namespaces of its own, and reports what it starts. This crate knows nothing of journals.
//!
//! It is internal to Verbatim: its Rust API may change in any release.

#![warn(missing_docs)]

mod event;
mod plan;
#[cfg(all(target_os = "linux", test))]
mod sys;
#[cfg(all(target_os = "linux", test))]
mod watch;

pub use event::{Event, ProgramId};
pub use plan::{Listener, Mount, Plan, Watched};
