//! Lists the sessions of a home without reading their journals. The catalogue only says where to look, and no verdict
//! rests on it.
//!
//! Recorders do not touch it. Each reader compares it with the journals' stamps, and reads those that have changed.

mod row;
mod table;
mod word_hashes;

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use verbatim_format::{Home, Journal, MissingJournal, SessionId, os};
use verbatim_inspect::view::{Filter, Summary, Term, Test, View};

use self::row::Row;
use self::table::Table;
use self::word_hashes::Prefilter;
use crate::search::JournalSearch;

/// The number of journals that are read between two commits. An interrupted rebuild loses at most this many.
const BATCH: usize = 1000;

/// A session in a listing.
pub struct ListedSession {
    /// Where its journal is.
    pub path: PathBuf,
    /// Its summary, without the prompt, which [`prompt`] reads.
    pub summary: Summary,
    may_have_labels: bool,
}

impl ListedSession {
    /// The session's labels. They can be erased, so they are read from the journal.
    pub fn labels(&self) -> BTreeMap<String, String> {
        if self.may_have_labels { labels(&self.path) } else { BTreeMap::new() }
    }
}

/// Labels come before the first step.
fn labels(path: &Path) -> BTreeMap<String, String> {
    let Ok(journal) = Journal::open(path) else { return BTreeMap::new() };
    while journal.step_count() == 0 && journal.advance().unwrap_or(false) {}
    journal.context().labels
}

/// Whether the filter's terms about labels hold. The labels are read only if there is such a term.
fn holds_for_labels(filter: &Filter, read: impl FnOnce() -> BTreeMap<String, String>) -> bool {
    let labels = LazyCell::new(read);
    filter.terms.iter().all(|term| match &term.test {
        Test::Label(patterns) => patterns.iter().any(|pattern| pattern.matches(&labels)) != term.is_negated,
        _ => true,
    })
}

/// The sessions that were found, and the journals that could not be listed.
#[derive(Default)]
pub struct SessionListing {
    /// The sessions, newest first.
    pub sessions: Vec<ListedSession>,
    /// The journals that cannot be read, each with the cause.
    pub unreadable: Vec<(PathBuf, String)>,
    /// The journals that are no longer where the home lists them.
    pub missing: Vec<MissingJournal>,
}

impl SessionListing {
    /// Notes that the journal at `path`, which the home has as `listed`, cannot be read.
    fn add_failure(&mut self, listed: &Path, path: PathBuf, cause: String) {
        match MissingJournal::at(listed) {
            Some(missing) => self.missing.push(missing),
            None => self.unreadable.push((path, cause)),
        }
    }
}

/// Where a listing gets its summaries.
#[derive(Clone, Copy, PartialEq)]
pub enum ListingSource {
    /// The catalogue is used for unchanged journals, and is brought up to date.
    Catalogue,
    /// Every journal is read, and the catalogue is ignored.
    Journals,
}

/// The sessions in which a step may match the filter; only a journal can tell whether one does.
///
/// `progress` is given the number of journals that have been read, and the number to read.
pub fn list(
    home: &Home,
    filter: &Filter,
    source: ListingSource,
    mut progress: impl FnMut(u64, u64),
) -> Result<SessionListing> {
    let mut listing = SessionListing::default();
    let mut unread = locate_all(home, &mut listing)?;
    let table = Table::of(home);
    let folder = home.root().join("journals");
    let prefilter = Prefilter::new(filter);
    let add = |listing: &mut SessionListing,
               name: &str,
               is_link: bool,
               path: PathBuf,
               summary: Summary,
               word_hashes: Option<&[u8]>| {
        if !name.starts_with(&summary.session.to_string()) {
            // Another session has been written in its place.
            listing.missing.extend(MissingJournal::at(&folder.join(name)));
            if is_link && name.trim_end_matches(".vbj").parse::<SessionId>().is_ok() {
                return;
            }
        }
        if word_hashes.is_none_or(|word_hashes| prefilter.passes(word_hashes))
            && filter.terms.iter().all(|term| holds_for_session(term, &summary) != Some(false))
        {
            let may_have_labels = word_hashes.is_none_or(word_hashes::has_labels);
            listing.sessions.push(ListedSession { path, summary, may_have_labels });
        }
    };
    let mut stale = Vec::new();
    if source == ListingSource::Catalogue {
        table.read(|name, (stamp, encoded_summary, word_hashes)| {
            let is_fresh = unread.get(name).is_some_and(|file| file.stamp == stamp);
            match row::summary(encoded_summary)
                .filter(|_| is_fresh)
                .and_then(|summary| Some((summary, unread.remove(name)?)))
            {
                Some((summary, JournalFile { is_link, path, .. })) => {
                    add(&mut listing, name, is_link, path, summary, word_hashes)
                }
                None => stale.push(name.to_owned()),
            }
        });
    }

    let unread: Vec<_> = unread.into_iter().collect();
    for (number, batch) in unread.chunks(BATCH).enumerate() {
        progress((number * BATCH) as u64, unread.len() as u64);
        let rows: Vec<_> = batch.par_iter().map(|(_, file)| Row::read(&file.path)).collect();
        let mut added = Vec::new();
        for ((name, JournalFile { stamp, is_link, path }), row) in batch.iter().zip(rows) {
            match row {
                Ok(row) => {
                    let summary = row::summary(&row.encoded_summary).expect("it was just encoded");
                    add(&mut listing, name, *is_link, path.clone(), summary, row.word_hashes.as_deref());
                    added.push((name.as_str(), *stamp, row));
                }
                Err(error) => listing.add_failure(&folder.join(name), path.clone(), format!("{error:#}")),
            }
        }
        if source == ListingSource::Catalogue && !added.is_empty() {
            let _ = table.write(&std::mem::take(&mut stale), &added);
        }
    }
    if !stale.is_empty() {
        let _ = table.write(&stale, &[]);
    }
    let has_labels = |session: &ListedSession| holds_for_labels(filter, || session.labels());
    listing.sessions = std::mem::take(&mut listing.sessions).into_par_iter().filter(has_labels).collect();
    listing.sessions.sort_unstable_by_key(|session| std::cmp::Reverse((session.summary.time, session.summary.session)));
    listing.unreadable.sort();
    listing.missing.sort();
    Ok(listing)
}

/// A journal of the home, as the file system shows it.
struct JournalFile {
    stamp: os::Stamp,
    /// It was written elsewhere, and the home holds a link to it.
    is_link: bool,
    path: PathBuf,
}

/// Finds the home's journals by file name. Those that cannot be found are recorded in `listing`.
fn locate_all(home: &Home, listing: &mut SessionListing) -> Result<HashMap<String, JournalFile>> {
    let found: Vec<_> = home.journals()?.into_par_iter().map(|path| (locate(&path), path)).collect();
    let mut files = HashMap::with_capacity(found.len());
    for (located, path) in found {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        match located {
            Ok((stamp, target)) => {
                files.insert(name, JournalFile { stamp, is_link: target.is_some(), path: target.unwrap_or(path) });
            }
            Err(error) => listing.add_failure(&path, path.clone(), error.to_string()),
        }
    }

    Ok(files)
}

/// The journal's stamp, and where it is if it is linked.
fn locate(path: &Path) -> io::Result<(os::Stamp, Option<PathBuf>)> {
    let metadata = path.symlink_metadata()?;
    if !metadata.is_symlink() {
        return Ok((os::stamp_of(&metadata), None));
    }
    Ok((os::stamp(path)?, Some(path.with_file_name("").join(path.read_link()?))))
}

/// Whether a session satisfies a term, or None if only its steps can tell. A time term holds if it holds at any moment
/// of the session.
fn holds_for_session(term: &Term, summary: &Summary) -> Option<bool> {
    let moments = [summary.time, summary.time.after(summary.duration_us)];
    Some(match &term.test {
        Test::Name(patterns) => patterns.iter().any(|pattern| pattern.matches(&summary.name)) != term.is_negated,
        Test::Since(time) => moments.iter().any(|moment| (moment >= time) != term.is_negated),
        Test::Until(time) => moments.iter().any(|moment| (moment <= time) != term.is_negated),
        // A session has the weakest origin of its steps, so it holds none with a weaker one.
        Test::Origin(origins) if !term.is_negated && origins.iter().all(|origin| *origin > summary.origin) => false,
        _ => return None,
    })
}

/// Whether [`list`] alone answers the filter.
pub fn is_about_sessions(filter: &Filter) -> bool {
    filter
        .terms
        .iter()
        .all(|term| matches!(term.test, Test::Name(_) | Test::Label(_) | Test::Since(_) | Test::Until(_)))
}

/// Whether `ls` lists a session for a filter, judged from its journal alone.
pub(crate) fn matches(path: &Path, summary: &Summary, filter: &Filter) -> Result<bool> {
    let may_match = filter.terms.iter().all(|term| holds_for_session(term, summary) != Some(false))
        && holds_for_labels(filter, || labels(path));
    Ok(may_match && (is_about_sessions(filter) || JournalSearch::open(path, filter)?.has_hits()))
}

/// Removes the rows of journals that the home no longer has. If that fails, the next listing removes them.
pub(crate) fn remove_unlisted_rows(home: &Home) {
    let table = Table::of(home);
    let folder = home.root().join("journals");
    let mut unlisted = Vec::new();
    table.read(|name, _| unlisted.extend((!folder.join(name).exists()).then(|| name.to_owned())));
    if !unlisted.is_empty() {
        let _ = table.write(&unlisted, &[]);
    }
}

/// The start of the first thing that the user asked, from the first few megabytes of the journal.
pub fn prompt(path: &Path) -> Option<String> {
    let journal = Journal::open(path).ok()?;
    let mut view = View::new(&journal);
    let mut read = 0;
    for _ in 0..8 {
        let has_more = journal.advance().ok()?;
        for outline in (read + 1..).map_while(|step| journal.outline(step)) {
            if let Some(prompt) = view.prompt(outline.step).ok()? {
                return Some(prompt);
            }
            read = outline.step;
        }
        if !has_more {
            break;
        }
    }
    None
}
