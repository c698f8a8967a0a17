//! Recorded reads of files and stores, indexed by the changes that had been made before each.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use anyhow::Result;
use verbatim_format::{Answer, Body, Call, FileAction, FileStat, Journal, Op, Step, Via};
use verbatim_inspect::compare::without_handles;

/// The length of the longest read that the host records.
const MAX_READ: u64 = 1 << 20;

/// A period of an instance during which nothing but its own writes is known to have changed a file.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Epoch {
    /// The number of side effects after which anything may be different.
    number: u64,
    /// The requests whose responses have begun since, and those whose responses have ended. Whoever gets a request may
    /// change files too, at any time before the answer is over.
    begun: BTreeSet<u32>,
    ended: BTreeSet<u32>,
}

/// All that decides what a call through a handle does. Its number does not, and differs between builds.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Handle {
    /// The number of the granted folder that it was opened beneath, or 0 for the empty root.
    pub folder: u32,
    /// The file's identity.
    pub file: u64,
    /// The number of its [`FileType`](verbatim_format::FileType).
    pub file_type: u64,
    pub can_write: bool,
    can_read: bool,
    /// A handle whose opening was a change needs no further approval.
    was_change: bool,
    /// It is empty for a granted folder.
    pub path: Vec<u8>,
    /// A later file can have the path and the identity of one that was removed.
    opened: Epoch,
}

impl Handle {
    /// Describes the handle for a report.
    pub fn describe(&self) -> String {
        let rights = match (self.can_read, self.can_write) {
            (true, true) => "reading and writing",
            (false, true) => "writing",
            (_, false) => "reading",
        };
        if self.path.is_empty() {
            return format!("granted folder {}", self.folder);
        }
        let path = String::from_utf8_lossy(&self.path);
        let Self { folder, opened, .. } = self;
        format!("{path} in granted folder {folder}, opened for {rights} after {} other side effects", opened.number)
    }
}

/// Counts changes. The recorded build and the new one see the same files and stores wherever their counts agree.
#[derive(Default)]
pub(super) struct ChangeCounts {
    pub epoch: Epoch,
    /// The number of openings that could create or empty a file.
    pub file_changes: u64,
    store_changes: u64,
    /// The bytes written to each file since the last other change to files, so the size of the writes does not matter.
    written: BTreeMap<u64, u64>,
    handles: HashMap<u32, Handle>,
    /// The number of times that each file was opened in a way that could change it, and of the bytes written to it.
    versions: HashMap<u64, u64>,
}

impl ChangeCounts {
    /// The handle with this number. One that was never opened is a granted folder.
    pub fn handle(&self, number: u32) -> Handle {
        self.handles.get(&number).cloned().unwrap_or_else(|| Handle { folder: number, ..Handle::default() })
    }

    /// The handles that an operation goes through.
    pub fn handles_of(&self, op: &Op) -> Vec<Handle> {
        match *op {
            Op::File { handle, action: FileAction::Rename { to } | FileAction::Link { to, .. } } => {
                vec![self.handle(handle), self.handle(to)]
            }
            Op::File { handle, .. } => vec![self.handle(handle)],
            _ => Vec::new(),
        }
    }

    pub fn follow<B>(&mut self, call: &Call, data_size: u64, answer: Option<&Answer<B>>) {
        match &call.op {
            Op::File { handle, action: FileAction::Open { opened, mode } } => {
                let file = answer.and_then(Answer::opened_identity).unwrap_or_default();
                if answer.is_some_and(Answer::is_ok) {
                    let handle = Handle {
                        folder: self.handle(*handle).folder,
                        file,
                        file_type: answer.map(Answer::file_type).unwrap_or_default().into(),
                        can_write: mode.write,
                        can_read: mode.read,
                        was_change: mode.changes(),
                        path: call.target.clone(),
                        opened: self.epoch.clone(),
                    };
                    self.handles.insert(*opened, handle);
                }
                if mode.changes() {
                    self.file_changes += 1;
                    self.written.clear();
                    *self.versions.entry(file).or_default() += 1;
                }
            }
            Op::File { action: FileAction::Write { .. }, .. } if data_size == 0 => {}
            Op::File { handle, action: FileAction::Write { .. } } => {
                let file = self.handle(*handle).file;
                *self.versions.entry(file).or_default() += data_size;
                *self.written.entry(file).or_default() += data_size;
            }
            Op::File { handle, action: FileAction::Close } => drop(self.handles.remove(handle)),
            Op::Store(action) if action.changes() => self.store_changes += 1,
            Op::Response { request } if answer.and_then(Answer::http_status).is_some() => {
                self.epoch.begun.insert(*request);
            }
            Op::Receive { request, .. } if answer.is_some_and(Answer::is_end) => {
                self.epoch.ended.insert(*request);
            }
            op if super::is_side_effect(op) => {
                self.epoch = Epoch { number: self.epoch.number + 1, ..Epoch::default() };
                self.written.clear();
            }
            _ => {}
        }
    }

    pub fn version(&self, file: u64) -> u64 {
        self.versions.get(&file).copied().unwrap_or_default()
    }

    fn content(&self, number: u32) -> FileVersion {
        let handle = self.handle(number);
        FileVersion { epoch: self.epoch.clone(), version: self.version(handle.file), handle }
    }

    fn query_key(&self, call: &Call) -> QueryKey {
        let mut written = BTreeMap::new();
        if let Op::File { handle, action: FileAction::Stat { via } } = call.op {
            // The journal does not say which file a path leads to, so it may be any that was written.
            written.clone_from(&self.written);
            let own = self.handle(handle).file;
            written.retain(|file, _| via != Via::Handle || *file == own);
        }
        QueryKey {
            epoch: self.epoch.clone(),
            changes: if matches!(call.op, Op::Store(_)) { self.store_changes } else { self.file_changes },
            written,
            handles: self.handles_of(&call.op),
            op: format!("{:?}", without_handles(&call.op)),
            target: call.target.clone(),
            detail: call.detail.clone(),
        }
    }
}

/// A file's content as one handle sees it.
#[derive(PartialEq, Eq, Hash)]
struct FileVersion {
    epoch: Epoch,
    handle: Handle,
    version: u64,
}

/// A query, and all that its answer can depend on.
#[derive(PartialEq, Eq, Hash)]
struct QueryKey {
    epoch: Epoch,
    changes: u64,
    written: BTreeMap<u64, u64>,
    handles: Vec<Handle>,
    op: String,
    target: Vec<u8>,
    detail: Vec<u8>,
}

#[derive(Clone)]
struct RecordedAnswer {
    answer: Answer<Body>,
    size: u64,
    step: u64,
    /// The step since which the recorded build had been getting this answer.
    since: u64,
}

/// When the recorded build got an answer.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub step: u64,
    /// The step since which it had been getting the same answer.
    pub since: u64,
    /// The step at which it last got that answer.
    pub until: u64,
}

impl Seen {
    /// An answer that was given at one step only.
    pub fn at(step: u64) -> Self {
        Self { step, since: step, until: step }
    }
}

type Ranges = BTreeMap<u64, VecDeque<RecordedAnswer>>;

/// The recorded answers to queries. Several answers to one query are given in order, and then the last is repeated.
#[derive(Default)]
pub(super) struct RecordedReads {
    answers: HashMap<QueryKey, VecDeque<RecordedAnswer>>,
    contents: HashMap<FileVersion, Ranges>,
    /// For each `since` of an answer that was given again, the step at which it was last given.
    repeats: HashMap<u64, u64>,
    /// Whether the answers show that someone else changed a file or store.
    pub has_outside_change: bool,
}

fn next<T: Clone>(queue: &mut VecDeque<T>) -> Option<T> {
    if queue.len() > 1 { queue.pop_front() } else { queue.front().cloned() }
}

/// Whether two answers to a query say the same. Reading a file can change its time of access, so that is left out.
fn is_same_answer(op: &Op, old: &Answer<Body>, new: &Answer<Body>, journal: &Journal) -> bool {
    let [Ok(old), Ok(new)] = [old, new].map(|answer| journal.read_answer(answer)) else { return false };
    if matches!(op, Op::File { action: FileAction::Stat { .. }, .. }) && old.is_ok() && new.is_ok() {
        return old.file_stat() == FileStat { accessed: old.file_stat().accessed, ..new.file_stat() };
    }
    old == new
}

/// Whether two reads, each with its offset, could have come from one content.
fn is_same_content(reads: [(u64, &RecordedAnswer); 2], journal: &Journal) -> bool {
    let [(old_start, old), (new_start, new)] = reads;
    if !old.answer.is_ok() || !new.answer.is_ok() {
        return old_start != new_start || old.answer.is_ok() == new.answer.is_ok();
    }
    let [old_end, new_end] = reads.map(|(start, read)| start.saturating_add(read.size));
    let has_grown = old.answer.is_end() && new.size > 0 && new_end > old_end;
    let has_shrunk = new.answer.is_end() && old.size > 0 && old_end > new_end;
    let from = old_start.max(new_start);
    let shared = old_end.min(new_end).saturating_sub(from);
    let part = |(start, read): (u64, &RecordedAnswer)| journal.read_part(read.answer.data, from - start, shared);
    !has_grown && !has_shrunk && (shared == 0 || matches!(reads.map(part), [Ok(old), Ok(new)] if old == new))
}

impl RecordedReads {
    pub fn learn(&mut self, changes: &ChangeCounts, call: &Call, step: &Step, journal: &Journal) {
        let Some(answer) = step.answer().cloned() else { return };
        let step = step.intent.step;
        let mut new = RecordedAnswer { size: journal.size(answer.data), answer, step, since: step };
        let (queue, is_same) = match call.op {
            Op::File { action: FileAction::Close, .. } => return,
            Op::File { handle, action: FileAction::Read { offset, .. } } => {
                let ranges = self.contents.entry(changes.content(handle)).or_default();
                let before = ranges.range(..offset).next_back();
                let nearby = before.into_iter().chain(ranges.range(offset..=offset.saturating_add(new.size)));
                let mut latest = nearby.filter_map(|(start, queue)| Some((*start, queue.back()?)));
                let is_same = latest.all(|old| is_same_content([old, (offset, &new)], journal));
                (ranges.entry(offset).or_default(), is_same)
            }
            _ => {
                let queue = self.answers.entry(changes.query_key(call)).or_default();
                let is_same =
                    queue.back().is_none_or(|old| is_same_answer(&call.op, &old.answer, &new.answer, journal));
                (queue, is_same)
            }
        };
        if !is_same {
            self.has_outside_change = true;
        } else if let Some(old) = queue.back().filter(|old| old.size >= new.size) {
            new.since = old.since;
            // A shorter read says nothing of the rest.
            if old.size == new.size && self.repeats.get(&old.since).is_none_or(|until| *until == old.step) {
                self.repeats.insert(new.since, step);
            } else {
                self.repeats.entry(old.since).or_insert(old.step);
            }
        }
        queue.push_back(new);
    }

    /// Answers a query, and calls `on_use` for each recorded answer that it draws on.
    pub fn answer(
        &mut self,
        changes: &ChangeCounts,
        call: &Call,
        journal: &Journal,
        mut on_use: impl FnMut(Seen) -> Result<()>,
    ) -> Result<Option<Answer>> {
        let mut on_use = |&RecordedAnswer { step, since, .. }: &RecordedAnswer| {
            on_use(Seen { step, since, until: self.repeats.get(&since).map_or(step, |until| step.max(*until)) })
        };
        if let Op::File { handle, action: FileAction::Read { offset, length } } = call.op {
            let Some(ranges) = self.contents.get_mut(&changes.content(handle)) else { return Ok(None) };
            return read(ranges, offset, length, journal, on_use);
        }
        let Some(recorded) = self.answers.get_mut(&changes.query_key(call)).and_then(next) else { return Ok(None) };
        on_use(&recorded)?;
        Ok(Some(journal.read_answer(&recorded.answer)?))
    }
}

/// The host never cuts a read short, so one that the journal can fill only in part has no answer.
fn read(
    ranges: &mut Ranges,
    offset: u64,
    length: u64,
    journal: &Journal,
    mut on_use: impl FnMut(&RecordedAnswer) -> Result<()>,
) -> Result<Option<Answer>> {
    let mut bytes = Vec::new();
    while (bytes.len() as u64) < length {
        let position = offset.saturating_add(bytes.len() as u64);
        let tells_of_position = |(start, queue): &(&u64, &mut VecDeque<RecordedAnswer>)| {
            let RecordedAnswer { answer, size, .. } = &queue[0];
            let within = position - **start;
            within < *size || answer.is_end() && (*size > 0 || within == 0) || !answer.is_ok() && within == 0
        };
        let mut nearby = ranges.range_mut(position.saturating_sub(MAX_READ)..=position).rev();
        let Some((start, queue)) = nearby.find(tells_of_position) else { return Ok(None) };
        on_use(&queue[0])?;
        let RecordedAnswer { answer, size, .. } = queue[0].clone();
        let within = position - start;
        let taken = size.saturating_sub(within).min(length - bytes.len() as u64);
        let is_used_up = within + taken >= size;
        if is_used_up && (taken > 0 || within == 0) {
            next(queue);
        }
        if !answer.is_ok() {
            return Ok(Some(journal.read_answer(&answer)?));
        }
        bytes.extend(journal.read_part(answer.data, within, taken)?);
        if is_used_up && answer.is_end() {
            return Ok(Some(Answer::bytes(bytes, true)));
        }
    }
    Ok(Some(Answer::ok(bytes)))
}
