//! Looks for likely secrets in a journal before it is handed to someone else.

use std::path::Path;

use anyhow::{Context, Result};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, Journal, Origin, Trust, os};
use verbatim_inspect::redact::{self, MatchedBody, SecretMasker, Selection, UnerasableMatch};

use crate::{journals, output};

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
        lines.push("Without --keep-secrets they are left out.".into());
        output::note(lines.join("\n  "));
    }
    Ok(found)
}

/// The values of a contained session's own secrets, which a file in its snapshots may hold. A journal that is not
/// trusted gives none, since it could name any file as a secret's.
pub fn of_contained_session(journal: &Journal, trust: &Trust) -> Vec<String> {
    let report = journal.report(trust);
    if !report.trusted || report.origin != Some(Origin::Contained) {
        return Vec::new();
    }
    let grants = journal.components().into_iter().filter_map(|party| journal.read_grants(&party).ok().flatten());
    grants.flat_map(|grants| verbatim_recorder::readable_secrets(&grants)).collect()
}

/// Learns the likely secrets of a loaded journal, in order to mask them.
pub fn masker(journal: &Journal) -> Result<SecretMasker> {
    let progress = output::byte_progress("Looking for secrets", journal.progress().1);
    SecretMasker::of(journal, |done| progress.set_position(done))
        .with_context(|| format!("cannot look for secrets in {}", journal.path().display()))
}

/// Erases the likely secrets of a new journal that has confined steps. Those steps hold exactly what a component saw,
/// so nothing in them could be masked while it was recorded.
pub fn erase_from_confined_steps(home: &Home, path: &Path) -> Result<()> {
    let journal = journals::load(path)?;
    if journal.components().iter().all(|component| component.origin != Origin::Confined) {
        return Ok(());
    }
    let folder = tempfile::tempdir_in(os::folder_of(path))?;
    let copy = folder.path().join("erased");
    let selection =
        Selection { secrets: true, reason: "likely secrets".into(), allows_remaining: true, ..Selection::default() };
    let key = home.signing_key()?;
    let redaction = redact::redact(&journal, &selection, &copy, (&key, &Trust::of([])), &|_| None, |_| {})?;
    note_remaining(&redaction.remaining);
    if !redaction.erased.is_empty() {
        std::fs::rename(&copy, path)?;
        os::sync_folder_of(path)?;
        output::note(format!("verbatim: erased likely secrets in {}", count(redaction.erased.len() as u64, "place")));
    }
    Ok(())
}

/// Says on stderr which matches cannot be erased.
pub fn note_remaining(remaining: &[UnerasableMatch]) {
    for UnerasableMatch { cause, part } in remaining {
        output::note(format!("{cause} is still in the copy's {}, which cannot be erased", part.replace('_', " ")));
    }
}
