//! The verifier. Every reader of a journal goes through it.

mod block;
mod checker;
mod content_list;
mod erasures;
mod report;
mod rules;
mod scanner;
mod session;
mod verify;

pub(crate) use report::Findings;
pub use report::{Erasure, Place, Problem, ProblemKind, Report, Verdict};
pub(crate) use rules::RecordRules;
pub(crate) use scanner::{Batch, Scanner};

pub use verify::{verify, verify_bytes};
