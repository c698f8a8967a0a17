//! Confined sessions, with components that really try to get out.

mod addresses;
mod approvals;
mod changes;
mod commands;
mod engine;
mod files;
mod imports;
mod limits;
mod model;
mod order;
mod replacement;
mod requests;
mod secrets;
mod spec;
mod stalled_reader;
mod stores;
mod tools;
mod wasmtime;
