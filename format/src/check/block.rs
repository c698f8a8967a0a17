//! Consecutive frames that other cores hash and decode while the checker takes earlier ones.

use std::ops::Range;
use std::sync::Arc;

use super::checker::ParsedFrame;
use crate::frame::{Frame, HEADER_LEN, Leaf, kind};
use crate::jobs::Jobs;
use crate::vocabulary::Record;
use crate::{cbor, piece};

/// Bounds the memory for a block of tiny frames.
const MAX_FRAMES: usize = 1 << 13;
/// Below this, waking other threads costs more than it saves.
const PARALLEL_BYTES: usize = 256 << 10;
const JOB_BYTES: usize = 64 << 10;
const JOB_FRAMES: usize = 256;

/// A frame's kind, and where its payload lies in the block.
type Extent = (u8, Range<usize>);

/// The work on some frames that needs no context.
struct ParsedGroup {
    /// Each frame with its leaf and, for a piece, whether it is well formed.
    frames: Vec<(Extent, Option<Leaf>, Option<bool>)>,
    /// One for each frame of that kind. They are kept apart because they are large.
    records: Vec<Option<Record>>,
}

pub(super) struct Block {
    bytes: Arc<Vec<u8>>,
    jobs: Jobs<ParsedGroup>,
    /// How many frames it has.
    pub count: usize,
    /// Whether its work was offered to other cores.
    pub is_parallel: bool,
}

impl Block {
    /// Takes the wanted frames from the front of `buffer`, if there are any. What is left moves to `spare`'s memory.
    pub fn cut(buffer: &mut Vec<u8>, spare: &mut Vec<u8>, is_wanted: impl Fn(&Frame) -> bool) -> Option<Self> {
        let mut groups: Vec<Vec<Extent>> = Vec::new();
        let mut end = 0;
        for frame in Frame::split(buffer).take_while(is_wanted).take(MAX_FRAMES) {
            let extent = (frame.kind, end + HEADER_LEN..end + frame.size());
            end += frame.size();
            match groups.last_mut() {
                Some(group) if group.len() < JOB_FRAMES && end - group[0].1.start < JOB_BYTES => group.push(extent),
                _ => groups.push(vec![extent]),
            }
        }
        if groups.is_empty() {
            return None;
        }
        let is_parallel = buffer.len() >= PARALLEL_BYTES;
        spare.clear();
        spare.extend_from_slice(&buffer[end..]);
        buffer.truncate(end);
        let bytes = Arc::new(std::mem::replace(buffer, std::mem::take(spare)));
        let count = groups.iter().map(Vec::len).sum();
        let mut jobs = Jobs::default();
        for group in groups {
            let bytes = bytes.clone();
            let work = move || parse(&bytes, group);
            if is_parallel { jobs.spawn(work) } else { jobs.push(work) }
        }
        Some(Self { bytes, jobs, count, is_parallel })
    }

    /// The bytes of its frames.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Gives its frames to `take` in order, each as soon as it is parsed.
    pub fn for_each_frame<'a>(&'a mut self, mut take: impl FnMut(&mut ParsedFrame<'a>)) {
        let bytes: &'a [u8] = &self.bytes;
        while let Some(ParsedGroup { frames, records }) = self.jobs.pop() {
            let mut records = records.into_iter();
            for ((kind, payload), leaf, is_well_formed) in frames {
                let record = if kind == kind::RECORD { records.next().flatten() } else { None };
                take(&mut ParsedFrame {
                    frame: Frame { kind, payload: &bytes[payload] },
                    leaf,
                    is_well_formed,
                    record,
                });
            }
        }
    }

    /// Gives its memory for a later block.
    pub fn into_spare(self) -> Vec<u8> {
        Arc::into_inner(self.bytes).unwrap_or_default()
    }
}

fn parse(bytes: &[u8], group: Vec<Extent>) -> ParsedGroup {
    let mut frames = Vec::with_capacity(group.len());
    let mut records = Vec::with_capacity(group.iter().filter(|extent| extent.0 == kind::RECORD).count());
    for extent in group {
        let frame = Frame { kind: extent.0, payload: &bytes[extent.1.clone()] };
        let is_well_formed = (frame.kind == kind::PIECE).then(|| piece::is_well_formed(frame.payload)).flatten();
        frames.push((extent, frame.leaf(), is_well_formed));
        if frame.kind == kind::RECORD {
            records.push(cbor::decode::<Record>(frame.payload));
            // No rule or index needs these, and in memory they can be eight times their size in the file.
            if let Some(Some(Record::Outcome(outcome))) = records.last_mut() {
                outcome.answer.numbers = Default::default();
            }
        }
    }
    ParsedGroup { frames, records }
}
