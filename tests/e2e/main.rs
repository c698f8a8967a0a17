//! End-to-end tests, through the binary. They form one test program, because each program takes long to link.

mod audit;
mod catalogue;
mod contained;
mod context;
mod conversations;
mod export;
mod handover;
mod host;
mod import;
mod journal_files;
mod keys;
mod ledger;
mod log;
mod manual;
mod outputs;
mod policy;
mod presets;
mod process;
mod prune;
mod redact;
mod replay;
mod report;
mod storage;
mod support;
mod verify;
mod view;
