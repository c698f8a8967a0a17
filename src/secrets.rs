//! Warns that a journal may hold secrets before it is handed to someone else.

use anyhow::{Context, Result};
use verbatim_format::Journal;
use verbatim_format::text::{count, inert_line};
use verbatim_inspect::redact::{self, MatchedBody};

use crate::output;

/// Says in one line where something was found, and why it was picked.
pub fn describe_spot(spot: &MatchedBody) -> String {
    let causes: Vec<_> = spot.causes.iter().map(ToString::to_string).collect();
    format!("{}: {}", inert_line(&spot.location.to_string()), causes.join(", "))
}

/// Lists the likely secrets of a loaded journal on stderr, and returns them.
pub fn warn_of_secrets(journal: &Journal) -> Result<Vec<MatchedBody>> {
    const SHOWN: usize = 10;
    let progress = output::byte_progress("Looking for secrets", journal.progress().1);
    let found = redact::likely_secrets(journal, |done| progress.set_position(done));
    let found = found.with_context(|| format!("cannot look for secrets in {}", journal.path().display()))?;
    drop(progress);
    if !found.is_empty() {
        let name = journal.path().to_string_lossy();
        let mut lines = vec![format!("warning: {} may hold secrets", inert_line(&name))];
        lines.extend(found.iter().take(SHOWN).map(describe_spot));
        lines.extend(
            (found.len() > SHOWN).then(|| format!("and {}", count((found.len() - SHOWN) as u64, "more place"))),
        );
        lines.push("`verbatim redact JOURNAL --secrets -o FILE` makes a copy without them.".into());
        output::note(lines.join("\n  "));
    }
    Ok(found)
}
