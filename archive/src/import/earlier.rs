//! The home's index of what it has imported, by which a source is known again when it is the same or has grown.
//!
//! The digests are not in the journals, where they would let a reader test guesses at erased text. The index is only a
//! guide: an entry counts while its journal is whole and the ledger has its seal.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use verbatim_format::ledger::{History, Retirement};
use verbatim_format::{Digest, EndReason, Hex, Home, Journal, MissingJournal, SessionId, Trust, os};

use super::counts::Counts;
use crate::prune::load_whole;

/// The first `length` bytes of one file or trace, counting one line feed after each record but the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prefix {
    /// What stays the same as the part grows.
    key: Digest,
    length: u64,
    digest: Digest,
}

/// One file or trace of a session's source.
pub struct Part {
    pub whole: Prefix,
    /// Its prefixes at the lengths that earlier imports had.
    shorter: Vec<Prefix>,
}

pub struct PartHasher {
    key: Digest,
    hasher: blake3::Hasher,
    /// The lengths at which a prefix is wanted.
    stops: BTreeSet<u64>,
    shorter: Vec<Prefix>,
}

impl PartHasher {
    pub fn new(key: Digest) -> Self {
        Self { key, hasher: blake3::Hasher::new(), stops: BTreeSet::new(), shorter: Vec::new() }
    }

    pub fn add(&mut self, record: &[u8]) {
        if self.hasher.count() > 0 {
            self.update(b"\n");
        }
        self.update(record);
    }

    /// A stop may lie inside a record, because an earlier import may have ended in a line that was half written.
    fn update(&mut self, mut bytes: &[u8]) {
        while let Some(&stop) = self.stops.first()
            && let Some((before, after)) = bytes.split_at_checked((stop - self.hasher.count()) as usize)
        {
            self.hasher.update(before);
            self.shorter.push(self.prefix());
            self.stops.pop_first();
            bytes = after;
        }
        self.hasher.update(bytes);
    }

    fn prefix(&self) -> Prefix {
        Prefix { key: self.key, length: self.hasher.count(), digest: Hex(self.hasher.finalize().into()) }
    }

    pub fn finish(self) -> Part {
        Part { whole: self.prefix(), shorter: self.shorter }
    }
}

/// A line of the index.
#[derive(Serialize, Deserialize)]
struct Entry {
    session: SessionId,
    parts: Vec<Prefix>,
    #[serde(default)]
    records: u64,
}

/// A line of the index which says that a later session holds all of an earlier one's source.
#[derive(Serialize, Deserialize)]
struct Succession {
    session: SessionId,
    superseded_by: SessionId,
}

/// How a source compares with the earlier imports that began as it does.
#[derive(Default)]
pub struct Comparison {
    /// The session that holds all of it already.
    pub held_by: Option<(SessionId, Counts)>,
    /// The sessions of which it holds all, and more.
    pub outgrown: Vec<(SessionId, verbatim_format::Context)>,
    /// The other sessions, each with the reason why it has to stay.
    pub kept: Vec<(SessionId, &'static str)>,
}

pub struct EarlierImports {
    home: Home,
    /// It is locked, so that two imports at once do not both take a source for new.
    index: File,
    history: History,
    entries: Vec<Entry>,
    /// For each key, the position of each entry that has such a part, and that part's length.
    by_key: HashMap<Digest, Vec<(usize, u64)>>,
    /// The last session that was made of each part, even if it is gone.
    imported_as: HashMap<Prefix, SessionId>,
    /// For each session that was ever superseded, the one that superseded it.
    successors: HashMap<SessionId, SessionId>,
    /// The sessions that are still to be retired.
    superseded: BTreeSet<SessionId>,
}

impl EarlierImports {
    pub fn open(home: &Home) -> Result<Self> {
        let path = home.folder("")?.join("imports");
        let read = || {
            let mut index = os::open_private_file(&path)?;
            index.lock()?;
            index.seek(SeekFrom::End(0))?;
            std::io::Result::Ok((index, std::fs::read(&path)?))
        };
        let (index, bytes) = read().with_context(|| format!("cannot read {}", path.display()))?;
        let mut earlier = Self {
            home: home.clone(),
            index,
            history: home.ledger().read()?,
            entries: Vec::new(),
            by_key: HashMap::new(),
            imported_as: HashMap::new(),
            successors: HashMap::new(),
            superseded: BTreeSet::new(),
        };
        for line in bytes.split(|byte| *byte == b'\n') {
            if let Ok(Succession { session, superseded_by }) = serde_json::from_slice::<Succession>(line) {
                earlier.successors.insert(session, superseded_by);
            }
            let Ok(entry) = serde_json::from_slice::<Entry>(line) else { continue };
            earlier.imported_as.extend(entry.parts.iter().map(|part| (*part, entry.session)));
            if earlier.history.has_seal(entry.session) && MissingJournal::at(&home.listed_path(entry.session)).is_none()
            {
                earlier.list(entry);
            }
        }
        Ok(earlier)
    }

    fn list(&mut self, entry: Entry) {
        for part in &entry.parts {
            self.by_key.entry(part.key).or_default().push((self.entries.len(), part.length));
        }
        self.entries.push(entry);
    }

    /// A hasher that also finds the prefixes which [`Self::compare`] needs.
    pub fn hasher(&self, key: Digest) -> PartHasher {
        let stops = self.by_key.get(&key).into_iter().flatten().map(|(_, length)| *length).collect();
        PartHasher { stops, ..PartHasher::new(key) }
    }

    fn load(&self, session: SessionId) -> Result<Journal> {
        let journal = load_whole(&self.home.listed_path(session), &self.history)?;
        ensure!(journal.end().is_some_and(|end| end.reason == EndReason::Completed), "it is cut short");
        Ok(journal)
    }

    /// The session that holds all of an older copy of its source, which was imported once and then superseded.
    fn successor_of(&self, parts: &[Part]) -> Option<&Entry> {
        let newest = |part: &Part| {
            let first = self.imported_as.get(&part.whole);
            // A damaged index could hold a circle.
            let chain = std::iter::successors(first, |session| self.successors.get(*session));
            chain.take(self.successors.len() + 1).last().copied()
        };
        let session = newest(parts.first()?)?;
        let holds_all = parts.iter().all(|part| newest(part) == Some(session));
        self.entries.iter().find(|entry| holds_all && entry.session == session)
    }

    pub fn compare(&self, parts: &[Part]) -> Comparison {
        let prefixes: HashSet<_> = parts.iter().flat_map(|part| part.shorter.iter().chain([&part.whole])).collect();
        let related = parts.iter().filter_map(|part| self.by_key.get(&part.whole.key)).flatten();
        let related: BTreeSet<_> = related.map(|(position, _)| *position).collect();
        let mut comparison = Comparison::default();
        let mut holder = None;
        // The newest comes first, so that it is the one that stays if two hold the source.
        for entry in related.iter().rev().map(|position| &self.entries[*position]) {
            let session = entry.session;
            if self.superseded.contains(&session) {
                continue;
            }
            let held: HashSet<_> = entry.parts.iter().collect();
            let holds_all = parts.iter().all(|part| held.contains(&part.whole));
            if !holds_all && !held.is_subset(&prefixes) {
                comparison.kept.push((session, "the source has changed since, and not only by growing"));
                continue;
            }
            match self.load(session) {
                Err(_) => comparison.kept.push((session, "its journal is damaged")),
                Ok(journal) if holds_all => holder = holder.or(Some((entry, journal))),
                Ok(journal) if !journal.report(&Trust::default()).erasures.is_empty() => {
                    comparison.kept.push((session, "parts of its journal were erased, which the new one shows again"));
                }
                Ok(journal) => comparison.outgrown.push((session, journal.context())),
            }
        }
        let holder = holder.or_else(|| {
            let entry = self.successor_of(parts)?;
            Some((entry, self.load(entry.session).ok()?))
        });
        if let Some((entry, journal)) = holder
            && let Ok(counts) = Counts::of(&journal, entry.records)
        {
            // No new journal takes over labels, so a session stays if the holder lacks one of its own.
            let labels = journal.context().labels;
            comparison
                .outgrown
                .retain(|(_, context)| context.labels.iter().all(|(key, value)| labels.get(key) == Some(value)));
            comparison.held_by = Some((entry.session, counts));
        }
        comparison
    }

    fn append(&mut self, line: &impl Serialize) -> Result<()> {
        // The line feed in front ends any line that a crash cut short.
        let line = format!("\n{}", serde_json::to_string(line)?);
        let written = self.index.write_all(line.as_bytes()).and_then(|()| self.index.sync_data());
        written.context("cannot add to the home's index of imports")
    }

    /// Notes a session that is about to be sealed. The entry comes first, so that no crash leaves a sealed journal
    /// without one.
    pub fn add(&mut self, session: SessionId, parts: &[Part], records: u64) -> Result<()> {
        let entry = Entry { session, parts: parts.iter().map(|part| part.whole).collect(), records };
        self.append(&entry)?;
        self.imported_as.extend(entry.parts.iter().map(|part| (*part, session)));
        self.list(entry);
        Ok(())
    }

    pub fn supersede(&mut self, session: SessionId, superseded_by: SessionId) -> Result<()> {
        self.append(&Succession { session, superseded_by })?;
        self.successors.insert(session, superseded_by);
        self.superseded.insert(session);
        Ok(())
    }

    /// Retires the superseded sessions, all at once because that reads the whole ledger. If this is never reached, the
    /// next import of their sources finds them outgrown again.
    pub fn retire_superseded(self) -> Result<()> {
        if self.superseded.is_empty() {
            return Ok(());
        }
        let sessions = || self.superseded.iter().copied();
        let retirements: Vec<_> = sessions().map(|session| Retirement { session, was_lost: false }).collect();
        Ok(self.home.retire(&retirements, || sessions().try_for_each(|session| self.home.unlist(session)))??)
    }
}
