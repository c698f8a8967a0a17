//! Recognises the reports that Verbatim writes, which are the only files that a report may replace.

use std::io::{self, BufRead, Read};

/// Every mark is this near the start of a report, or of a line of a trace.
const HEAD_SIZE: u64 = 1 << 20;

/// Whether the text is an HTML, JUnit or OTLP report of this release or an earlier one.
pub fn is_report(mut file: impl BufRead) -> io::Result<bool> {
    let first = next_line(&mut file)?;
    if first.starts_with("<?xml ") {
        return Ok(next_line(&mut file)?.starts_with(r#"<testsuites name="verbatim replay""#));
    }
    if first.starts_with("<!DOCTYPE html>") {
        let mut head = first.into_bytes();
        file.take(HEAD_SIZE).read_to_end(&mut head)?;
        return Ok(String::from_utf8_lossy(&head).contains(r#"<p class="kicker">Verbatim incident report</p>"#));
    }
    // A collector's file may hold a trace of ours among those of other programs.
    let mut line = first;
    while line.starts_with(r#"{"resourceSpans":"#) && line.contains(r#""scope":{"name":"verbatim""#) {
        line = next_line(&mut file)?;
        if line.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The start of the next line, with its line feed if that is near enough. It is empty at the end of the file.
fn next_line(file: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    file.take(HEAD_SIZE).read_until(b'\n', &mut line)?;
    if !line.ends_with(b"\n") {
        file.skip_until(b'\n')?;
    }
    Ok(String::from_utf8_lossy(&line).into())
}
