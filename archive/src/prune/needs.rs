//! Finds the contents and components that the remaining sessions need.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use verbatim_format::ledger::History;
use verbatim_format::{Digest, Home, Journal, Kind, MissingJournal, SessionId, os};
use verbatim_snapshot::ContentId;

use super::files::{load_whole, stem};
use super::{Progress, restores};

/// What must be kept of one kind of thing.
#[derive(Default)]
pub(super) struct Needed {
    pub ids: HashSet<Digest>,
    /// Why more may be needed than is known.
    pub doubts: Vec<String>,
}

#[derive(Default)]
pub(super) struct Needs {
    pub contents: Needed,
    pub components: Needed,
    /// The journals that were read without a doubt, each with the stamp that it had before.
    read: HashMap<PathBuf, os::Stamp>,
}

struct JournalNeeds {
    stamp: os::Stamp,
    components: Vec<Digest>,
    contents: Result<Vec<ContentId>>,
}

impl JournalNeeds {
    fn read(path: &Path, history: &History) -> Result<Self> {
        let stamp = os::stamp(path)?;
        let journal = load_whole(path, history)?;
        let mut sessions = journal.ancestors()?;
        sessions.push(journal);
        let components = sessions.iter().flat_map(Journal::components).filter_map(|component| component.digest);
        let contents = sessions.iter().map(contents_of).collect::<Result<Vec<_>>>().map(|lists| lists.concat());
        Ok(Self { stamp, components: components.collect(), contents })
    }
}

fn contents_of(journal: &Journal) -> Result<Vec<ContentId>> {
    if !(1..).map_while(|step| journal.outline(step)).any(|outline| outline.kind == Kind::Snapshot) {
        return Ok(Vec::new());
    }
    let snapshots = verbatim_snapshot::History::read(journal)?;
    snapshots.ensure_readable()?;
    Ok(snapshots.contents().into())
}

impl Needs {
    /// Adds the needs of every session but those that are `leaving`. A journal is read again only if it has changed.
    pub fn update(&mut self, home: &Home, leaving: &HashSet<SessionId>, progress: Progress) -> Result<()> {
        self.contents.doubts.clear();
        self.components.doubts.clear();
        let history = home.ledger().read()?;
        if history.is_damaged() {
            self.doubt("the ledger is damaged, so it may lack a session".into());
        }
        let retired = home.ledger().retirements(&history, &home.trust()?);
        for session in home.known_sessions(&history)? {
            let is_wanted = !leaving.contains(&session) && !retired.contains_key(&session);
            if is_wanted && MissingJournal::at(&home.listed_path(session)).is_some() {
                let advice = "`ledger relink` finds it again, and `prune --missing` retires it";
                self.doubt(format!("the journal of session {session} is out of reach; {advice}"));
            }
        }
        let mut paths = home.journals()?;
        paths.retain(|path| match MissingJournal::at(path) {
            // A file of the home that holds another session stays whatever is retired.
            Some(missing) => missing.replaced_by.is_some() && !missing.is_linked,
            None => !stem(path).parse().is_ok_and(|session: SessionId| leaving.contains(&session)),
        });
        paths.retain(|path| self.read.get(path).is_none_or(|stamp| os::stamp(path).ok() != Some(*stamp)));
        let mut done = 0;
        for batch in paths.chunks(4 * rayon::current_num_threads()) {
            progress("Reading the remaining journals", done, paths.len() as u64);
            let needs: Vec<_> = batch.par_iter().map(|path| JournalNeeds::read(path, &history)).collect();
            batch.iter().zip(needs).for_each(|(path, needs)| self.add(path, needs));
            done += batch.len() as u64;
        }
        match restores::contents(home, leaving) {
            Ok(contents) => self.contents.ids.extend(contents),
            Err(error) => self.contents.doubts.push(format!("{error:#}")),
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, needs: Result<JournalNeeds>) {
        let unknown = |error: anyhow::Error| format!("what {} needs is not known: {error:#}", path.display());
        let needs = match needs {
            Ok(needs) => needs,
            Err(error) => return self.doubt(unknown(error)),
        };
        self.components.ids.extend(needs.components);
        match needs.contents {
            Ok(contents) => {
                self.contents.ids.extend(contents);
                self.read.insert(path.into(), needs.stamp);
            }
            Err(error) => self.contents.doubts.push(unknown(error)),
        }
    }

    fn doubt(&mut self, cause: String) {
        self.contents.doubts.push(cause.clone());
        self.components.doubts.push(cause);
    }
}
