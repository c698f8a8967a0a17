//! Runs a process in a sandbox under grants, and records or replays what crosses its walls.

mod advice;
mod commands;
pub mod launch;
pub mod layout;
pub mod network;
mod party;
mod recording;
mod requests;
mod session;
mod snapshots;
pub mod terminal;
pub mod tools;
mod tracked;

pub use self::advice::{Remedy, describe, explain, remedies};
pub use self::requests::RequestCounts;
pub use self::session::{ContainedOutcome, ContainedSession, check};
pub use self::snapshots::ScanProgress;
