//! Confined sessions, with components that really try to get out.

mod addresses;
mod approvals;
mod changes;
mod commands;
mod engine;
mod files;
mod limits;
mod model;
mod order;
mod replacement;
mod requests;
mod secrets;
mod spec;
mod stores;
mod tools;
