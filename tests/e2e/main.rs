//! End-to-end tests, through the binary. They are one program, since each would take long to link.

mod support;

mod audit;
mod catalogue;
mod export;
mod host;
mod import;
mod keys;
mod ledger;
mod process;

mod log;
mod redact;
mod replay;
mod verify;
mod view;
