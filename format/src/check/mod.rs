//! The verifier. Every reader of a journal goes through it.

mod checker;
mod erasures;
mod report;
mod rules;
mod scanner;
mod session;

use std::path::Path;

pub(crate) use report::Findings;
pub use report::{Erasure, Place, Problem, ProblemKind, Report, Verdict};
pub(crate) use scanner::{Batch, Scanner};

use crate::Trust;

/// Checks a whole journal in bounded memory. `progress` hears how many bytes are done.
pub fn verify(path: &Path, trust: &Trust, mut progress: impl FnMut(u64)) -> std::io::Result<Report> {
    let mut scanner = Scanner::open(path)?;
    while scanner.advance(|_| ())? {
        progress(scanner.position());
    }
    Ok(scanner.findings().report(trust))
}

/// Checks a journal that is in memory.
pub fn verify_bytes(journal: &[u8], trust: &Trust) -> Report {
    let mut scanner = Scanner::on(std::io::Cursor::new(journal));
    while scanner.advance(|_| ()).expect("memory can be read") {}
    scanner.findings().report(trust)
}
