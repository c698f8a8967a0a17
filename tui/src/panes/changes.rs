//! The files and store keys that had been changed by a step, as diffs where both contents are at hand.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag};
use verbatim_format::text::count;
use verbatim_format::{Home, Journal, Origin, ReadError};
use verbatim_inspect::view::changes::{
    ChangeIndex, ChangeQuery, ChangeTarget, ComponentChange, KnownContent, repository_lines, uncaptured_lines,
};
use verbatim_inspect::view::{View, byte_size};
use verbatim_snapshot::{Change, Contents, Entry, History, JournalContents};

use super::reported_changes;
use crate::document::Document;
use crate::state::checks::OpenJournal;
use crate::state::row::RowId;
use crate::styled::{Line, Tone};

pub(super) const MAX_SHOWN: usize = 50;
/// The size of the largest content that is shown.
const MAX_CONTENT: u64 = 256 << 10;
const DIFF_TIME: Duration = Duration::from_millis(50);

/// Builds the Changes pane.
pub struct Changes {
    home: Home,
    index: ChangeIndex,
    /// The snapshots that have been read, with the number of components that the journal had then.
    snapshots: Option<(History, usize)>,
}

impl Changes {
    pub fn new(home: Home) -> Self {
        Self { home, index: ChangeIndex::default(), snapshots: None }
    }

    pub fn document(
        &mut self,
        open_journal: &OpenJournal,
        view: &mut View,
        row: RowId,
        is_stale: &dyn Fn() -> bool,
    ) -> Result<Document, ReadError> {
        let journal = &*open_journal.journal;
        let focus = open_journal.last_covered(row.step);
        let mut document = Document::default();
        let has = |origin| journal.components().iter().any(|component| component.origin == origin);
        let is_unconfined = has(Origin::Observed) || has(Origin::Imported);
        if is_unconfined {
            reported_changes::add(&mut document, &open_journal.checks(), view, focus)?;
        }
        if has(Origin::Contained)
            && let Err(error) = self.describe_snapshots(&mut document, journal, focus)
        {
            document.gap();
            document.paragraph(Tone::Bad, &format!("The changes are not known: {error:#}"));
        }
        let query = ChangeQuery {
            step: focus,
            is_step_alone: false,
            max_targets: MAX_SHOWN + 1,
            max_content: MAX_CONTENT,
            is_stale,
        };
        let changed = self.index.changes(journal, &query)?;
        for each in changed.iter().take(MAX_SHOWN) {
            describe(&mut document, journal, each)?;
        }
        if changed.is_empty() && !is_unconfined && !has(Origin::Contained) {
            document.gap();
            document.paragraph(Tone::Faint, "No change to a file or a store is recorded by this step.");
        }
        note_if_cut(&mut document, changed.len());
        Ok(document)
    }

    fn describe_snapshots(&mut self, document: &mut Document, journal: &Journal, focus: u64) -> anyhow::Result<()> {
        let components = journal.components().len();
        let history = match self.snapshots.take().filter(|(_, known)| *known == components) {
            Some((history, _)) => history,
            None => History::read(journal)?,
        };
        let (history, _) = self.snapshots.insert((history, components));
        history.catch_up(journal);
        let is_covered = history.scans().last().is_some_and(|scan| scan.step >= focus);
        let state = if is_covered { history.at(focus)? } else { history.latest()? };
        let start = history.start()?;
        let words =
            format!("As the scan at step {} saw them. A change between two scans may be the user's own.", state.step());
        document.paragraph(Tone::Faint, &words);
        if !is_covered {
            document.paragraph(Tone::Warning, "No scan has followed this step, so more may have changed.");
        }

        let contents = JournalContents::of(journal, &self.home)?;
        let changes = state.changes_since(&start);
        let mut files: Vec<_> = changes.iter().filter_map(|change| Some((change, change.kind()?))).collect();
        files.sort_by_key(|(change, _)| Reverse(change.last_step));
        for (change, kind) in files.iter().take(MAX_SHOWN) {
            let noun = change.files().into_iter().flatten().last().map(|entry| entry.kind.to_string());
            let title = format!("{} {}, seen at step", noun.unwrap_or_default(), change.path.display());
            heading(document, journal, &kind.to_string(), &title, change.last_step);
            if let Err(error) = describe_contents(document, change, &contents) {
                document.paragraph(Tone::Warning, &format!("It cannot be shown: {error:#}"));
            }
        }
        if files.is_empty() {
            document.gap();
            document.paragraph(Tone::Faint, "No captured file had changed.");
        }
        note_if_cut(document, files.len());
        for line in uncaptured_lines(&changes).iter().take(MAX_SHOWN) {
            document.paragraph(Tone::Warning, &format!("Changed, and not captured: {line}"));
        }
        for repository in state.repository_changes(&start, &contents).iter().take(MAX_SHOWN) {
            document.gap();
            repository_lines(repository).iter().for_each(|line| document.paragraph(Tone::Plain, line));
        }
        Ok(())
    }
}

pub(super) fn note_if_cut(document: &mut Document, changes: usize) {
    if changes > MAX_SHOWN {
        document.gap();
        document
            .paragraph(Tone::Faint, &format!("These are the last {MAX_SHOWN}. Earlier steps show earlier changes."));
    }
}

fn describe_contents(document: &mut Document, change: &Change, contents: &dyn Contents) -> anyhow::Result<()> {
    if let [Some(before), Some(after)] = change.files()
        && (before.kind, before.mode) != (after.kind, after.mode)
    {
        let words = format!("It was a {} of mode {:o}, and has mode {:o}.", before.kind, before.mode, after.mode);
        document.paragraph(Tone::Faint, &words);
    }
    let read = |entry: Option<&Entry>| match entry {
        None => Ok(KnownContent::Absent),
        Some(Entry { content: Some(id), size: size @ ..=MAX_CONTENT, .. }) => {
            contents.read(id, *size).map(KnownContent::Bytes)
        }
        Some(Entry { omission: Some(omission), .. }) => anyhow::bail!("it is {}", omission.reason()),
        Some(entry) => anyhow::bail!("it has {}; `verbatim changes` prints its patch", byte_size(entry.size)),
    };
    let [before, after] = change.files();
    compare(document, &read(before)?, &read(after)?);
    Ok(())
}

fn describe(document: &mut Document, journal: &Journal, changed: &ComponentChange) -> Result<(), ReadError> {
    let history = &changed.history;
    let before = changed.before();
    let now = &history.now;
    let verb = match (before, now) {
        (_, KnownContent::Unknown) if history.is_in_doubt => "in doubt",
        _ if history.is_untouched => "unchanged",
        (_, KnownContent::Absent) => "removed",
        (KnownContent::Absent, _) => "created",
        _ => "written",
    };
    let noun = match (&changed.target, now) {
        (ChangeTarget::Key(..), _) => "key",
        (_, KnownContent::Folder) => "folder",
        _ => "file",
    };
    heading(document, journal, verb, &format!("{noun} {}, at step", changed.name), changed.last_step);
    match now {
        KnownContent::Unknown if !history.written.is_empty() => {
            let size = byte_size(journal.size(history.written));
            document
                .paragraph(Tone::Faint, &format!("The whole content is not known. The last write, of {size}, began:"));
            document.quote(Tone::Plain, &journal.read_text(history.written, 1024)?);
        }
        _ => compare(document, before, now),
    }
    Ok(())
}

/// `title` is followed by the step's number.
fn heading(document: &mut Document, journal: &Journal, verb: &str, title: &str, step: u64) {
    document.gap();
    let is_proven = journal.outline(step).is_some_and(|outline| outline.is_proven);
    let proof = Line::of(Tone::Bad, if is_proven { "" } else { "UNPROVEN " });
    document.item(proof.and(Tone::Accent, format!("{verb:9} ")), Tone::Strong, &format!("{title} {step}"));
    document.link(step);
}

fn compare(document: &mut Document, before: &KnownContent, now: &KnownContent) {
    let text = |content: &'_ KnownContent| match content {
        KnownContent::Bytes(bytes) if !bytes.contains(&0) => String::from_utf8(bytes.clone()).ok(),
        KnownContent::Absent | KnownContent::Folder => Some(String::new()),
        _ => None,
    };
    match (text(before), text(now), now) {
        (Some(_), Some(_), KnownContent::Bytes(_)) if before == now => {
            document.paragraph(Tone::Faint, "The content is as it was.")
        }
        (Some(before), Some(now), _) => diff(document, &before, &now, Extent::WholeFile),
        (None, Some(now), KnownContent::Bytes(_)) => {
            document.paragraph(Tone::Faint, "The journal does not hold the earlier text. It now holds:");
            now.lines().for_each(|line| document.quote_line("", Tone::Plain, line));
        }
        (_, _, KnownContent::Bytes(bytes)) => {
            document.paragraph(
                Tone::Faint,
                &format!("It now holds {} that are not text.", count(bytes.len() as u64, "byte")),
            );
        }
        _ => {}
    }
}

/// How much of a file two texts are. A fragment's line numbers would not be the file's.
#[derive(PartialEq)]
pub(super) enum Extent {
    WholeFile,
    Fragment,
}

pub(super) fn diff(document: &mut Document, before: &str, now: &str, extent: Extent) {
    // Only a line feed ends a line, so that a carriage return shows.
    let [before, now] = [before, now].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let deadline = Some(Instant::now() + DIFF_TIME);
    let operations = similar::capture_diff_slices_deadline(Algorithm::Myers, &before, &now, deadline);
    for group in similar::group_diff_ops(operations, 3) {
        if extent == Extent::WholeFile && !before.is_empty() && !now.is_empty() {
            document.paragraph(Tone::Faint, &format!("from line {}", group[0].new_range().start + 1));
        }
        for change in group.iter().flat_map(|operation| operation.iter_changes(&before, &now)) {
            let (sign, tone) = match change.tag() {
                ChangeTag::Equal => ("  ", Tone::Plain),
                ChangeTag::Delete => ("- ", Tone::Bad),
                ChangeTag::Insert => ("+ ", Tone::Good),
            };
            document.quote_line(sign, tone, change.value().trim_end_matches('\n'));
        }
    }
}
