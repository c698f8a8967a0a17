//! Prints results to stdout and everything else to stderr. Control characters are escaped, so that recorded text
//! cannot send commands to the terminal.

use std::io::{self, Write};
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use verbatim_format::text::{inert, inert_json, inert_line};

/// Prints a result. Pass recorded text through `inert_line` first, so that it cannot start a line of its own.
pub fn print(text: impl AsRef<str>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(text.as_ref()))
}

/// Prints a value as one line of JSON.
pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert_json(value))
}

/// A report, with the journal that it is about.
#[derive(serde::Serialize)]
pub struct JournalReport<'a, R> {
    journal: std::borrow::Cow<'a, str>,
    #[serde(flatten)]
    report: R,
}

impl<'a, R> JournalReport<'a, R> {
    pub fn new(journal: &'a Path, report: R) -> Self {
        Self { journal: journal.to_string_lossy(), report }
    }
}

/// Prints a report as one line of JSON, with its journal's name added.
pub fn print_report(journal: &Path, report: &impl serde::Serialize) -> io::Result<()> {
    print_json(&JournalReport::new(journal, report))
}

/// The first line of a report for people.
pub fn headline(verdict: &str, journal: &Path) -> String {
    format!("{verdict}  {}", inert_line(&journal.to_string_lossy()))
}

/// Prints a line on stderr. A failure to print it does not stop the command. Pass recorded text through `inert_line`
/// first, or use [`note_labelled`].
pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", inert(text.as_ref()));
}

/// Prints an error or a warning, which may hold recorded text. Each line after the first is marked as part of it, so
/// that none can pass for a line of our own.
pub fn note_labelled(label: &str, message: impl std::fmt::Display) {
    note(format!("{label}: {}", message.to_string().trim_end_matches('\n').replace('\n', "\n  | ")));
}

/// A bar that counts bytes. It is drawn only on a terminal, and only for work that is large enough to wait for.
pub fn byte_progress(action: &'static str, total: u64) -> ProgressBar {
    if total < 64 << 20 {
        return ProgressBar::hidden();
    }
    let progress = transfer_progress(action);
    progress.set_length(total);
    progress
}

/// A bar that counts bytes from the network, where any amount can be slow. The caller sets its length.
pub fn transfer_progress(action: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}").expect("a valid template");
    ProgressBar::new(0).with_style(style).with_message(action).with_finish(indicatif::ProgressFinish::AndClear)
}

/// A bar that counts items. It is drawn only on a terminal, and the caller sets its length.
pub fn count_progress(action: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}").expect("a valid template");
    ProgressBar::new(0).with_style(style).with_message(action).with_finish(indicatif::ProgressFinish::AndClear)
}

/// A count of items whose total is not known. It is drawn only on a terminal.
pub fn item_progress(action: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {pos}").expect("a valid template");
    ProgressBar::no_length().with_style(style).with_message(action).with_finish(indicatif::ProgressFinish::AndClear)
}
