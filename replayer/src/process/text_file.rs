//! The file beside a journal that holds the short text of its calls.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use verbatim_format::Journal;
use verbatim_format::text::{bytes_without_bom, inert_line, shorten};
use verbatim_inspect::view::calls_text::{FORM, HEADING, calls_text};

/// The setting of a journal that was written with a text. Its value is the number of the form.
pub(crate) const SETTING: &str = "calls_text";
const MAX_SHOWN: usize = 160;

/// `NAME.txt` for `NAME.vbj`.
pub(crate) fn path_beside(journal: &Path) -> PathBuf {
    let has_extension = journal.extension().is_some_and(|extension| extension == "vbj");
    if has_extension { journal.with_extension("txt") } else { journal.with_added_extension("txt") }
}

/// The form of the text that a journal was written with, if it was written with one.
pub(crate) fn form_of(journal: &Journal) -> Option<String> {
    journal.start()?.settings.remove(SETTING)
}

/// Whether a file begins as a text of calls does.
pub(crate) fn has_heading(path: &Path) -> bool {
    path.is_file() && read(path, 64).is_ok_and(|start| bytes_without_bom(&start).starts_with(HEADING.as_bytes()))
}

/// How the text beside a journal disagrees with it, if it does.
///
/// A journal that was written with no text may have any other file beside it.
pub(crate) fn disagreement(journal: &Journal) -> Option<String> {
    let path = path_beside(journal.path());
    let form = form_of(journal);
    if if form.is_some() { !path.exists() } else { !has_heading(&path) } {
        return None;
    }
    let cause = match form.filter(|form| form != FORM) {
        Some(form) => format!("it has the form {form}, which this release does not know"),
        None => compare(journal, &path).unwrap_or_else(|error| Some(format!("they cannot be compared: {error}")))?,
    };
    Some(format!("{} does not agree with the journal: {cause}", path.display()))
}

fn compare(journal: &Journal, path: &Path) -> anyhow::Result<Option<String>> {
    anyhow::ensure!(path.is_file(), "it is not a file");
    let expected = calls_text(journal)?;
    let limit = 2 * expected.len() as u64 + (1 << 20);
    let stored = read(path, limit)?;
    anyhow::ensure!((stored.len() as u64) < limit, "it is far longer than the journal's text");
    Ok(first_difference(&expected, &String::from_utf8_lossy(bytes_without_bom(&stored))))
}

fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The ends of lines do not count, since git and editors change them.
fn first_difference(expected: &str, stored: &str) -> Option<String> {
    let mut expected = expected.trim_end().lines();
    let mut stored = stored.trim_end().lines().map(str::trim_end);
    let pairs = std::iter::repeat_with(|| (expected.next(), stored.next())).take_while(|pair| *pair != (None, None));
    let (number, (expected, stored)) = (1..).zip(pairs).find(|(_, (expected, stored))| expected != stored)?;
    let shown = |line: Option<&str>| {
        line.map_or("nothing".into(), |line| format!("`{}`", inert_line(&shorten(line.trim(), MAX_SHOWN))))
    };
    Some(format!("line {number} has {}, where the journal gives {}", shown(stored), shown(expected)))
}
