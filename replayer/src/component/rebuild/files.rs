//! Recorded reads of files and stores, indexed by the changes that had been made before each.

use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::Result;
use verbatim_format::{Answer, Body, Call, FileAction, Journal, Op, Step};
use verbatim_inspect::compare::without_handles;

/// The length of the longest read that the host records.
const MAX_READ: u64 = 1 << 20;

/// Counts changes. The recorded build and the new one see the same files and stores wherever their counts agree.
#[derive(Default)]
pub(super) struct ChangeCounts {
    /// The number of events after which anything may be different.
    epoch: u64,
    file_changes: u64,
    store_changes: u64,
    /// The number of changes to each file. Each byte written counts as one, so the size of the writes does not matter.
    versions: HashMap<u64, u64>,
    files_by_handle: HashMap<u32, u64>,
    files_by_path: HashMap<Vec<u8>, u64>,
}

impl ChangeCounts {
    pub fn file(&self, handle: u32) -> u64 {
        self.files_by_handle.get(&handle).copied().unwrap_or_default()
    }

    pub fn follow<B>(&mut self, call: &Call, data_size: u64, answer: Option<&Answer<B>>) {
        match &call.op {
            Op::File { action: FileAction::Open { opened, mode }, .. } => {
                let file = answer.and_then(Answer::opened_identity).unwrap_or_default();
                self.files_by_handle.insert(*opened, file);
                self.files_by_path.insert(call.target.clone(), file);
                if mode.changes() {
                    self.file_changes += 1;
                    *self.versions.entry(file).or_default() += 1;
                }
            }
            Op::File { handle, action: FileAction::Write { .. } } => {
                *self.versions.entry(self.file(*handle)).or_default() += data_size
            }
            Op::File { handle, action: FileAction::Close } => drop(self.files_by_handle.remove(handle)),
            Op::Store(action) if action.changes() => self.store_changes += 1,
            // Whoever gets a request may change files too, at any time before they answer.
            Op::Response { .. } if answer.and_then(Answer::http_status).is_some() => self.epoch += 1,
            op if super::is_side_effect(op) => self.epoch += 1,
            _ => {}
        }
    }

    fn version(&self, file: u64) -> u64 {
        self.versions.get(&file).copied().unwrap_or_default()
    }

    fn content(&self, handle: u32) -> FileVersion {
        (self.epoch, self.file(handle), self.version(self.file(handle)))
    }

    fn query_key(&self, call: &Call) -> QueryKey {
        let changes = match call.op {
            Op::Store(_) => [self.store_changes, 0],
            _ => [self.file_changes, self.files_by_path.get(&call.target).map_or(0, |file| self.version(*file))],
        };
        (self.epoch, changes, format!("{:?}", without_handles(&call.op)), call.target.clone(), call.detail.clone())
    }
}

/// The epoch, the file's identity and its version.
type FileVersion = (u64, u64, u64);
/// The epoch, the change counts, and the query's operation, target and detail.
type QueryKey = (u64, [u64; 2], String, Vec<u8>, Vec<u8>);

#[derive(Clone)]
struct RecordedRange {
    answer: Answer<Body>,
    size: u64,
}

/// The recorded answers to queries. Several answers to one query are given in order, and then the last is repeated.
#[derive(Default)]
pub(super) struct RecordedReads {
    answers: HashMap<QueryKey, VecDeque<Answer<Body>>>,
    contents: HashMap<FileVersion, BTreeMap<u64, VecDeque<RecordedRange>>>,
}

fn next<T: Clone>(queue: &mut VecDeque<T>) -> Option<T> {
    if queue.len() > 1 { queue.pop_front() } else { queue.front().cloned() }
}

impl RecordedReads {
    pub fn learn(&mut self, changes: &ChangeCounts, call: &Call, step: &Step, journal: &Journal) {
        let Some(answer) = step.answer().cloned() else { return };
        match call.op {
            Op::File { action: FileAction::Close, .. } => {}
            Op::File { handle, action: FileAction::Read { offset, .. } } => {
                let range = RecordedRange { size: journal.size(answer.data), answer };
                self.contents.entry(changes.content(handle)).or_default().entry(offset).or_default().push_back(range);
            }
            _ => self.answers.entry(changes.query_key(call)).or_default().push_back(answer),
        }
    }

    pub fn answer(&mut self, changes: &ChangeCounts, call: &Call, journal: &Journal) -> Result<Option<Answer>> {
        if let Op::File { handle, action: FileAction::Read { offset, length } } = call.op {
            let Some(ranges) = self.contents.get_mut(&changes.content(handle)) else { return Ok(None) };
            return read(ranges, offset, length, journal);
        }
        let answer = self.answers.get_mut(&changes.query_key(call)).and_then(next);
        Ok(answer.map(|answer| journal.read_answer(&answer)).transpose()?)
    }
}

/// The host never cuts a read short, so one that the journal can fill only in part has no answer.
fn read(
    ranges: &mut BTreeMap<u64, VecDeque<RecordedRange>>,
    offset: u64,
    length: u64,
    journal: &Journal,
) -> Result<Option<Answer>> {
    let mut bytes = Vec::new();
    while (bytes.len() as u64) < length {
        let position = offset.saturating_add(bytes.len() as u64);
        let tells_of_position = |(start, queue): &(&u64, &mut VecDeque<RecordedRange>)| {
            let RecordedRange { answer, size } = &queue[0];
            let within = position - **start;
            within < *size || answer.is_end() && (*size > 0 || within == 0) || !answer.is_ok() && within == 0
        };
        let mut nearby = ranges.range_mut(position.saturating_sub(MAX_READ)..=position).rev();
        let Some((start, queue)) = nearby.find(tells_of_position) else { return Ok(None) };
        let RecordedRange { answer, size } = queue[0].clone();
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
