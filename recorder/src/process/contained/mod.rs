//! Runs a process in a sandbox under grants, and records or replays what crosses its walls.

mod advice;
mod commands;
mod interposer;
pub mod launch;
pub mod layout;
pub mod network;
mod party;
mod recording;
mod requests;
mod session;
pub mod settings;
mod snapshots;
pub mod terminal;
pub mod tools;
mod tracked;

pub use self::advice::{Remedy, describe, explain, remedies};
pub use self::interposer::{Interposer, LiveProcess};
pub use self::requests::RequestCounts;
pub use self::session::{ContainedOutcome, ContainedSession, check};
pub use self::snapshots::ScanProgress;
