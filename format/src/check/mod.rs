//! The verifier. Every reader of a journal goes through it.

mod checker;
mod report;
mod rules;
mod scanner;

use std::path::Path;

pub(crate) use report::Findings;
pub use report::{Erasure, Place, Problem, Report, Verdict};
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
