//! What `changes` and `restore` share: loading a journal for its snapshots, and naming paths.

use std::path::Path;

use anyhow::{Result, ensure};
use verbatim_format::text::inert_line;
use verbatim_format::{ErrorKind, Home, Journal, Report, UserError, Verdict};

use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::{journals, output};

/// The most items that a list on standard error names.
const MAX_LISTED: usize = 40;

/// Loads and verifies a journal, and refuses it if it is broken.
pub fn load_unbroken(home: &Home, name: &Path, trust: &TrustArguments) -> Result<(Journal, Report)> {
    let trust = trust.trust(home)?;
    let path = home.find_journal(name)?;
    let journal = journals::load(&path)?;
    let report = journal.report(&trust);
    ensure!(
        report.verdict != Verdict::Broken,
        UserError::new(format!("{} is broken", path.display()), "`verbatim verify` says where")
            .of_kind(ErrorKind::Failed)
    );
    Ok((journal, report))
}

/// Says so if a journal is not intact. One that may lack steps leaves the answer unproven.
pub fn warn_unless_intact(report: &Report) -> Exit {
    if report.verdict != Verdict::Intact {
        output::note(format!("warning: the journal is {}; `verbatim verify` says why", report.verdict));
    }
    if report.sealed && report.verdict != Verdict::Unsupported { Exit::Yes } else { Exit::Unproven }
}

/// A recorded path on one line.
pub fn shown(path: &Path) -> String {
    inert_line(&path.to_string_lossy()).into()
}

/// Prints a heading and its items on standard error, unless there are none.
pub fn note_list(heading: &str, items: impl IntoIterator<Item = String>) {
    let mut items = items.into_iter();
    let listed: String = items.by_ref().take(MAX_LISTED).map(|item| format!("\n  {item}")).collect();
    match items.count() {
        _ if listed.is_empty() => {}
        0 => output::note(format!("{heading}:{listed}")),
        more => output::note(format!("{heading}:{listed}\n  and {more} more")),
    }
}
