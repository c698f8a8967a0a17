//! Runs WebAssembly components under their grants, and records what they do.

pub mod builtin;
mod earlier_agent;
pub mod engine;
pub mod handler;
pub mod live;
mod opening;
pub mod queue;
pub(crate) mod sandbox;
pub mod session;
pub mod tools;
pub mod workload;

pub use self::opening::confined_opening;
