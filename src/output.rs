//! Printing. Results go to stdout and all else to stderr; nothing that is printed can drive the terminal.

use std::io::{self, Write};
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use verbatim_format::text::{inert, inert_json, inert_line};

use crate::exit::Exit;

/// Recorded text inside a line should be passed through `inert_line` first, so that it cannot start a line of its own.
pub fn print(text: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(text.as_ref()))
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert_json(value))
}

/// A report, with the journal that it is about.
#[derive(serde::Serialize)]
pub struct About<'a, R> {
    journal: std::borrow::Cow<'a, str>,
    #[serde(flatten)]
    report: R,
}

impl<'a, R> About<'a, R> {
    pub fn new(journal: &'a Path, report: R) -> Self {
        Self { journal: journal.to_string_lossy(), report }
    }
}

pub fn print_report(journal: &Path, report: &impl serde::Serialize) -> io::Result<()> {
    print_json(&About::new(journal, report))
}

/// The first line of a report for people.
pub fn headline(verdict: &str, journal: &Path) -> String {
    format!("{verdict}  {}", inert_line(&journal.to_string_lossy()))
}

pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", inert(text.as_ref()));
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// A closed pipe is silent, but no success: a verdict may have gone unheard.
pub fn report_error(error: &anyhow::Error) -> Exit {
    if !is_closed_pipe(error) {
        note(format!("error: {error:#}"));
    }
    Exit::CouldNotRun
}

/// Drawn only on a terminal, and only for work that is large enough to wait for.
pub fn byte_progress(action: &'static str, total: u64) -> ProgressBar {
    if total < 64 << 20 {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}").expect("a valid template");
    ProgressBar::new(total).with_style(style).with_message(action).with_finish(indicatif::ProgressFinish::AndClear)
}

/// Drawn only on a terminal. Its length is set once it is known.
pub fn count_progress(action: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}").expect("a valid template");
    ProgressBar::new(0).with_style(style).with_message(action).with_finish(indicatif::ProgressFinish::AndClear)
}
