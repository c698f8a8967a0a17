//! The sessions of a home, listed without reading them. The catalogue says where to look, never what is true.
//!
//! Recorders do not touch it. Each reader compares it with the journals' stamps, and reads those that have changed.

mod marks;
mod row;
mod table;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use verbatim_format::{Home, Journal, os};
use verbatim_inspect::view::{Filter, Summary, Term, Test, View};

use self::marks::Sieve;
use self::row::Row;
use self::table::Table;

/// Journals that are read between two commits, which is all that an interrupted rebuild loses.
const BATCH: usize = 1000;

pub struct Session {
    pub path: PathBuf,
    /// It has no prompt: see [`prompt`].
    pub summary: Summary,
}

#[derive(Default)]
pub struct Listing {
    /// Newest first.
    pub sessions: Vec<Session>,
    /// With the cause.
    pub unreadable: Vec<(PathBuf, String)>,
    /// Journals that were written outside the home, and are no longer there.
    pub moved: u64,
}

/// Whether the catalogue's file is believed.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Catalogue,
    Journals,
}

/// The sessions in which a step may match the filter; only a journal can tell whether one does.
///
/// `progress` hears how many journals have been read, and how many must be.
pub fn list(home: &Home, filter: &Filter, source: Source, mut progress: impl FnMut(u64, u64)) -> Result<Listing> {
    let mut listing = Listing::default();
    let found: Vec<_> = home.journals()?.into_par_iter().map(|path| (locate(&path), path)).collect();
    let mut unread = HashMap::with_capacity(found.len());
    for (located, path) in found {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        match located {
            Ok((stamp, target)) => drop(unread.insert(name, (stamp, target.is_some(), target.unwrap_or(path)))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => listing.moved += 1,
            Err(error) => listing.unreadable.push((path, error.to_string())),
        }
    }

    let (table, sieve) = (Table::of(home), Sieve::new(filter));
    let add =
        |listing: &mut Listing, name: &str, is_link: bool, path: PathBuf, summary: Summary, marks: Option<&[u8]>| {
            if is_link && !name.starts_with(&summary.session.to_string()) {
                // Another session has been written in its place.
                listing.moved += 1;
            } else if marks.is_none_or(|marks| sieve.passes(marks))
                && filter.terms.iter().all(|term| holds_for_session(term, &summary) != Some(false))
            {
                listing.sessions.push(Session { path, summary });
            }
        };
    let mut stale = Vec::new();
    if source == Source::Catalogue {
        table.read(|name, (stamp, figures, marks)| {
            let is_fresh = unread.get(name).is_some_and(|(current, ..)| *current == stamp);
            match row::summary(figures).filter(|_| is_fresh).and_then(|summary| Some((summary, unread.remove(name)?))) {
                Some((summary, (_, is_link, path))) => add(&mut listing, name, is_link, path, summary, marks),
                None => stale.push(name.to_owned()),
            }
        });
    }

    let unread: Vec<_> = unread.into_iter().collect();
    for (number, batch) in unread.chunks(BATCH).enumerate() {
        progress((number * BATCH) as u64, unread.len() as u64);
        let rows: Vec<_> = batch.par_iter().map(|(_, (.., path))| Row::read(path)).collect();
        let mut added = Vec::new();
        for ((name, (stamp, is_link, path)), row) in batch.iter().zip(rows) {
            match row {
                Ok(row) => {
                    let summary = row::summary(&row.figures).expect("it was just encoded");
                    add(&mut listing, name, *is_link, path.clone(), summary, row.marks.as_deref());
                    added.push((name.as_str(), *stamp, row));
                }
                Err(error) => listing.unreadable.push((path.clone(), format!("{error:#}"))),
            }
        }
        if source == Source::Catalogue && !added.is_empty() {
            let _ = table.write(&std::mem::take(&mut stale), &added);
        }
    }
    if !stale.is_empty() {
        let _ = table.write(&stale, &[]);
    }
    listing.sessions.sort_unstable_by_key(|session| std::cmp::Reverse((session.summary.time, session.summary.session)));
    listing.unreadable.sort();
    Ok(listing)
}

/// The journal's stamp, and where it is if it is linked.
fn locate(path: &Path) -> io::Result<(os::Stamp, Option<PathBuf>)> {
    let metadata = path.symlink_metadata()?;
    if !metadata.is_symlink() {
        return Ok((os::stamp_of(&metadata), None));
    }
    Ok((os::stamp(path)?, Some(path.with_file_name("").join(path.read_link()?))))
}

/// None for a term that only steps can answer. A time holds if it does for any moment of the session.
fn holds_for_session(term: &Term, summary: &Summary) -> Option<bool> {
    let moments = [summary.time, summary.time.after(summary.duration_us)];
    Some(match &term.test {
        Test::Name(patterns) => patterns.iter().any(|pattern| pattern.matches(&summary.name)) != term.is_negated,
        Test::Since(time) => moments.iter().any(|moment| (moment >= time) != term.is_negated),
        Test::Until(time) => moments.iter().any(|moment| (moment <= time) != term.is_negated),
        _ => return None,
    })
}

/// Whether [`list`] alone answers the filter.
pub fn is_about_sessions(filter: &Filter) -> bool {
    filter.terms.iter().all(|term| matches!(term.test, Test::Name(_) | Test::Since(_) | Test::Until(_)))
}

/// The start of the first thing that the user asked, from the first few megabytes of the journal.
pub fn prompt(path: &Path) -> Option<String> {
    let journal = Journal::open(path).ok()?;
    let (mut view, mut read) = (View::new(&journal), 0);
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
