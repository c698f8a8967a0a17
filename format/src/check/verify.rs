//! Checks a whole journal.

use std::path::Path;

use super::report::Report;
use super::scanner::Scanner;
use crate::trust::Trust;

/// Checks a whole journal in bounded memory. `progress` is called with the number of bytes that are done.
pub fn verify(path: &Path, trust: &Trust, mut progress: impl FnMut(u64)) -> std::io::Result<Report> {
    let mut scanner = Scanner::open(path)?;
    while scanner.pass_batch()? {
        progress(scanner.position());
    }
    Ok(scanner.findings().report(trust))
}

/// Checks a journal that is in memory.
pub fn verify_bytes(journal: &[u8], trust: &Trust) -> Report {
    let mut scanner = Scanner::on(std::io::Cursor::new(journal));
    while scanner.pass_batch().expect("memory can be read") {}
    scanner.findings().report(trust)
}
