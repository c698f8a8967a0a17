//! Replay as evidence and as a test tool.

mod changed_spec;
mod diff;
mod exact;
mod forks;
mod generated;
mod golden;
mod golden_second;
mod guesses;
mod rebuilds;
mod resume;
mod same_build;
mod waits;
