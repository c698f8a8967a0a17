//! Reads a journal's snapshots, and gives the state of the folders at each.

use std::collections::{BTreeMap, HashSet};
use std::ops::Bound;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use verbatim_format::{Digest, Journal, Kind, Op, Origin, Status, UserError};

use crate::contents::{NO_CONTENTS, running_hash};
use crate::entry::{ContentId, Entry, Omission};
use crate::manifest::{ManifestLine, Moment};
use crate::paths;
use crate::scope::Scope;

/// One `snapshot` step.
#[derive(Clone, Debug)]
pub struct Scan {
    /// The step's number.
    pub step: u64,
    /// When it was taken, unless that cannot be read.
    pub moment: Option<Moment>,
    /// Why it gives no state: the scan failed, or its manifest or an earlier one cannot be read.
    pub failure: Option<String>,
}

/// What a path held from a step on.
pub(crate) struct Version {
    pub step: u64,
    pub entry: Option<Entry>,
}

/// All that a journal's snapshots say. It does not check who signed them, or that signatures cover them.
pub struct History {
    scope: Scope,
    scans: Vec<Scan>,
    /// When the scan at each step was recorded, in microseconds from the Unix epoch.
    pub(crate) times: BTreeMap<u64, i64>,
    pub(crate) versions: BTreeMap<Vec<u8>, Vec<Version>>,
    contents: Vec<ContentId>,
    named: HashSet<ContentId>,
    running_hash: Digest,
    /// Why a manifest cannot be read. Each builds on the one before, so none after it is read either.
    damage: Option<String>,
    steps_read: u64,
}

impl History {
    /// Reads the snapshots of a journal as far as it is indexed.
    pub fn read(journal: &Journal) -> Result<Self> {
        let mut grants = Vec::new();
        for component in journal.components().iter().filter(|component| component.origin == Origin::Contained) {
            grants.extend(journal.read_grants(component).context("cannot read the session's grants")?);
        }
        let mut history = Self {
            scope: Scope::new(&grants.iter().collect::<Vec<_>>())?,
            scans: Vec::new(),
            times: BTreeMap::new(),
            versions: BTreeMap::new(),
            contents: Vec::new(),
            named: HashSet::new(),
            running_hash: NO_CONTENTS,
            damage: None,
            steps_read: 0,
        };
        history.catch_up(journal);
        Ok(history)
    }

    /// Reads the snapshots that a growing journal has gained.
    pub fn catch_up(&mut self, journal: &Journal) {
        while let Some(outline) = journal.outline(self.steps_read + 1) {
            if outline.kind == Kind::Snapshot {
                if outline.status.is_none() && journal.end().is_none() {
                    return;
                }
                let scan = self.read_scan(journal, outline.step).unwrap_or_else(|error| {
                    let cause = format!("the snapshot at step {} cannot be read: {error:#}", outline.step);
                    Scan { step: outline.step, moment: None, failure: Some(self.damage.get_or_insert(cause).clone()) }
                });
                self.scans.push(scan);
                let began = journal.start().map_or(0, |start| start.time);
                self.times.insert(outline.step, began.saturating_add_unsigned(outline.began));
            }
            self.steps_read += 1;
        }
    }

    fn read_scan(&mut self, journal: &Journal, step: u64) -> Result<Scan> {
        self.ensure_readable()?;
        let records = journal.step(step)?;
        let call = &records.intent.call;
        let moment = journal.read_text(call.target, 64)?.parse().ok();
        let answer = records.answer().context("it has no outcome")?;
        if answer.status != Status::Ok && !self.scans.is_empty() {
            let cause = journal.read_text(answer.message, 4096)?;
            return Ok(Scan { step, moment, failure: Some(format!("the scan at step {step} failed: {cause}")) });
        }
        ensure!(answer.status == Status::Ok, "the scan failed: {}", journal.read_text(answer.message, 4096)?);
        let manifest = journal.read(call.data)?;
        let lines = ManifestLine::parse_all(&manifest).collect::<Option<Vec<_>>>().context("it is malformed")?;
        for ManifestLine { path, entry, .. } in lines {
            if let Some(id) = entry.and_then(|entry| entry.content).filter(|id| self.named.insert(*id)) {
                self.running_hash = running_hash(&self.running_hash, &id);
                self.contents.push(id);
            }
            self.versions.entry(path).or_insert_with(|| Vec::with_capacity(1)).push(Version { step, entry });
        }
        ensure!(call.op == Op::Snapshot { contents: self.running_hash }, "it does not match its hash of contents");
        Ok(Scan { step, moment, failure: None })
    }

    /// The folders that the snapshots cover.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The snapshot steps, in order. There are none for a session that was not contained.
    pub fn scans(&self) -> &[Scan] {
        &self.scans
    }

    /// Fails if a manifest was erased or is malformed.
    pub fn ensure_readable(&self) -> Result<()> {
        self.damage.as_ref().map_or(Ok(()), |cause| Err(anyhow!("{cause}")))
    }

    /// The distinct contents in the order in which the manifests first name them, which is that of the running hash.
    /// The list is whole only if [`Self::ensure_readable`] succeeds.
    pub fn contents(&self) -> &[ContentId] {
        &self.contents
    }

    fn state(&self, scan: Option<&Scan>) -> Result<State<'_>> {
        let none = || UserError::new("the journal has no snapshot", "only `record --spec` and `--preset` take them");
        let scan = scan.with_context(none)?;
        match &scan.failure {
            Some(cause) => bail!("{cause}"),
            None => Ok(State { history: self, step: scan.step }),
        }
    }

    /// The folders before the session.
    pub fn start(&self) -> Result<State<'_>> {
        self.state(self.scans.first())
    }

    /// The folders as the session left them. No earlier snapshot stands in for that one.
    pub fn end(&self) -> Result<State<'_>> {
        let last = self.state(self.scans.last())?;
        let has_ended = self.scans.last().is_some_and(|scan| scan.moment == Some(Moment::End));
        ensure!(has_ended, "the session has no final snapshot: it is still running, or it was cut short");
        Ok(last)
    }

    /// The folders as the last good scan saw them, which may be before the session's end.
    pub fn latest(&self) -> Result<State<'_>> {
        self.ensure_readable()?;
        self.state(self.scans.iter().rfind(|scan| scan.failure.is_none()))
    }

    /// The folders as the first scan at or after a step saw them. For a model call, that is before its reply was used.
    pub fn at(&self, step: u64) -> Result<State<'_>> {
        self.start()?;
        ensure!((1..=self.steps_read).contains(&step), "the journal has no step {step}");
        let scan = self.scans.iter().find(|scan| scan.step >= step);
        self.state(Some(scan.with_context(|| format!("no snapshot was taken at or after step {step}"))?))
    }
}

/// The folders as one scan saw them.
#[derive(Clone, Copy)]
pub struct State<'a> {
    pub(crate) history: &'a History,
    pub(crate) step: u64,
}

impl<'a> State<'a> {
    /// The step of the scan.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// What the good scan before this one saw, unless this is the first.
    pub fn previous(&self) -> Option<Self> {
        let scan = self.history.scans.iter().rfind(|scan| scan.step < self.step && scan.failure.is_none())?;
        Some(Self { step: scan.step, ..*self })
    }

    /// What was at a real path.
    pub fn get(&self, path: &Path) -> Option<&'a Entry> {
        self.entry(paths::as_bytes(path))
    }

    /// Every path with its entry, each folder before what it holds. The kept home is as it was at the start.
    pub fn entries(&self) -> impl Iterator<Item = (&'a Path, &'a Entry)> + use<'a> {
        self.beneath(b"").map(|(path, entry)| (paths::as_path(path), entry))
    }

    pub(crate) fn entry(&self, path: &[u8]) -> Option<&'a Entry> {
        self.among(self.history.versions.get(path)?)
    }

    pub(crate) fn among(&self, versions: &'a [Version]) -> Option<&'a Entry> {
        versions[..versions.partition_point(|version| version.step <= self.step)].last()?.entry.as_ref()
    }

    /// All that is beneath a folder, each folder before what it holds.
    pub(crate) fn beneath(&self, folder: &[u8]) -> impl Iterator<Item = (&'a [u8], &'a Entry)> + use<'a> {
        let state = *self;
        // `0` is the byte after `/`.
        let range = (Bound::Included([folder, b"/"].concat()), Bound::Excluded([folder, b"0"].concat()));
        let paths = self.history.versions.range(range);
        paths.filter_map(move |(path, versions)| Some((path.as_slice(), state.among(versions)?)))
    }

    /// The folder above a path that the scan did not look into, if that is why the path has no entry.
    pub(crate) fn closed_above<'p>(&self, path: &'p [u8]) -> Option<(&'p [u8], Omission)> {
        if self.entry(path).is_some() {
            return None;
        }
        let (folder, entry) = paths::ancestors(path).find_map(|folder| Some((folder, self.entry(folder)?)))?;
        Some((folder, entry.omission.filter(|_| entry.is_folder())?))
    }
}
