//! End-to-end tests, through the binary. They are one program, since each would take long to link.

mod audit;
mod catalogue;
mod export;
mod host;
mod import;
mod keys;
mod ledger;
mod log;
mod manual;
mod process;
mod redact;
mod replay;
mod support;
mod verify;
mod view;
