//! Replay as evidence and as a test tool.

mod diff;
mod exact;
mod forks;
mod generated;
mod golden;
mod rebuilds;
mod resume;
mod waits;
