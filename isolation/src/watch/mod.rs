//! Filters the system calls of a sandbox, and reports its programs, connections and paths.
//!
//! The filter holds a watched call until the watcher, in the host, has read its arguments. The watcher grants nothing:
//! the namespaces decide what a call can reach.

mod attempt;
mod call;
mod exec;
mod filter;
mod paths;
mod procfs;
mod programs;
mod sockets;
#[cfg(test)]
mod tests;
mod watcher;

pub(crate) use filter::install_filter;
pub(crate) use watcher::Watcher;
