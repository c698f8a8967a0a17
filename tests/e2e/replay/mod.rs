//! Replay as evidence and as a test tool.

mod diff;
mod exact;
mod forks;
mod golden;
mod rebuilds;
mod resume;
