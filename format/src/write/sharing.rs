//! Finds what a body shares with recent ones. Agents resend their history every turn; this keeps a journal linear.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ops::Range;

use super::anchors::{ANCHOR, Anchors};
use super::layout::Layout;
use super::queue::FrameQueue;
use crate::vocabulary::Body;

/// Enough for several conversations at once, each in its neutral and its wire form.
const MAX_REMEMBERED: usize = 32;
const MAX_REMEMBERED_BYTES: usize = 64 << 20;
/// Shorter repeats save nothing, and would show that two small texts are equal.
const MIN_MATCH: usize = 64;
/// A new body is looked up at every so many bytes. This shares no factor with [`ANCHOR`], so a match that is long enough
/// to keep has an anchor at one of those places.
const STRIDE: usize = 3;
/// The bytes of one sample of a new body.
const SAMPLE: usize = 2 * MIN_MATCH;
/// Reading may follow `depth` copies for each segment. When depth times segments would pass this, a body's copies point
/// straight at the pieces.
const MAX_READ_COST: usize = 1 << 20;

#[derive(Default)]
pub(super) struct RecentBodies {
    /// Newest first.
    bodies: VecDeque<RecentBody>,
}

struct RecentBody {
    bytes: Vec<u8>,
    /// Made when a new body is first compared with this one by samples.
    anchors: OnceCell<Anchors>,
    start: u64,
    depth: usize,
    segments: Vec<Segment>,
}

/// Part of a body, and where the run holds it in pieces.
#[derive(Clone, Copy)]
struct Segment {
    offset: usize,
    length: usize,
    /// None for new text, whose place is known once the body is appended.
    source: Option<u64>,
}

struct Match {
    new: usize,
    old: usize,
    length: usize,
}

pub(super) struct SharingPlan {
    pub frames: FrameQueue,
    depth: usize,
    segments: Vec<Segment>,
    /// The remembered body that this one contains almost whole, and so replaces.
    supersedes: Option<usize>,
}

impl RecentBodies {
    pub fn is_worth_sharing(bytes: &[u8]) -> bool {
        bytes.len() >= SAMPLE
    }

    pub fn plan(&self, bytes: &[u8], may_share: bool) -> SharingPlan {
        let base = self.closest(bytes).filter(|_| may_share);
        let matches = base.map(|base| find_matches(&self.bodies[base].bytes, bytes)).unwrap_or_default();
        let mut plan = SharingPlan { frames: FrameQueue::default(), depth: 0, segments: Vec::new(), supersedes: None };
        let mut done = 0;
        if let Some(index) = base {
            let base = &self.bodies[index];
            let is_flat = (base.depth + 1) * (base.segments.len() + 2 * matches.len() + 1) > MAX_READ_COST;
            plan.depth = if is_flat { 1 } else { base.depth + 1 };
            for found in &matches {
                plan.add_text(bytes, done..found.new);
                plan.add_copy(base, found, is_flat);
                done = found.new + found.length;
            }
            let shared: usize = matches.iter().map(|found| found.length).sum();
            plan.supersedes = (shared >= base.bytes.len() / 10 * 9).then_some(index);
        }
        plan.add_text(bytes, done..bytes.len());
        plan
    }

    pub fn remember(&mut self, bytes: &[u8], plan: SharingPlan, body: Body) {
        let SharingPlan { depth, mut segments, supersedes, .. } = plan;
        for segment in &mut segments {
            segment.source.get_or_insert(body.start + segment.offset as u64);
        }
        // The old buffer is reused, because allocating for each turn's whole history would be the largest cost.
        let mut kept = supersedes.and_then(|index| self.bodies.remove(index)).map(|old| old.bytes).unwrap_or_default();
        kept.clear();
        kept.extend_from_slice(bytes);
        self.bodies.push_front(RecentBody {
            bytes: kept,
            anchors: OnceCell::new(),
            start: body.start,
            depth,
            segments,
        });
        self.bodies.truncate(MAX_REMEMBERED);
        while self.bodies.len() > 2
            && self.bodies.iter().map(|body| body.bytes.len()).sum::<usize>() > MAX_REMEMBERED_BYTES
        {
            self.bodies.pop_back();
        }
    }

    /// Finds the most similar body by comparing starts and ends and, in case both changed, a few samples from the
    /// middle.
    fn closest(&self, bytes: &[u8]) -> Option<usize> {
        let best = |score: &dyn Fn(&RecentBody) -> usize| {
            self.bodies.iter().map(score).enumerate().rev().max_by_key(|(_, score)| *score)
        };
        let by_ends = best(&|old| common_prefix(&old.bytes, bytes).saturating_add(common_suffix(&old.bytes, bytes)))?;
        if by_ends.1 >= bytes.len() / 2 {
            return Some(by_ends.0);
        }
        let samples = (0..8).map(|eighth| &bytes[(bytes.len() - SAMPLE) * eighth / 8..][..SAMPLE]);
        let by_samples =
            best(&|old| samples.clone().filter(|sample| old.shares_with(sample)).count() * bytes.len() / 8)?;
        let (index, score) = if by_samples.1 > by_ends.1 { by_samples } else { by_ends };
        (score >= MIN_MATCH).then_some(index)
    }
}

impl RecentBody {
    /// Whether it holds enough of a sample to make a match.
    fn shares_with(&self, sample: &[u8]) -> bool {
        let anchors = self.anchors.get_or_init(|| Anchors::of(&self.bytes));
        (0..=sample.len() - ANCHOR).any(|position| {
            let (before, after) = sample.split_at(position);
            anchors.find(&self.bytes, after).is_some_and(|found| {
                common_suffix(&self.bytes[..found], before) + common_prefix(&self.bytes[found..], after) >= MIN_MATCH
            })
        })
    }
}

impl SharingPlan {
    fn add_text(&mut self, bytes: &[u8], range: Range<usize>) {
        if !range.is_empty() {
            self.segments.push(Segment { offset: range.start, length: range.len(), source: None });
            self.frames.push_pieces(&bytes[range], Layout::Shared);
        }
    }

    fn add_copy(&mut self, base: &RecentBody, found: &Match, is_flat: bool) {
        if !is_flat {
            self.frames.push_copy(Body { start: base.start + found.old as u64, span: found.length as u64 });
        }
        let end = found.old + found.length;
        let first = base.segments.partition_point(|segment| segment.offset + segment.length <= found.old);
        for segment in base.segments[first..].iter().take_while(|segment| segment.offset < end) {
            let from = segment.offset.max(found.old);
            let length = (segment.offset + segment.length).min(end) - from;
            let start = segment.source.expect("remembered segments have a place") + (from - segment.offset) as u64;
            self.segments.push(Segment { offset: found.new + from - found.old, length, source: Some(start) });
            if is_flat {
                self.frames.push_copy(Body { start, span: length as u64 });
            }
        }
    }
}

fn common_prefix(left: &[u8], right: &[u8]) -> usize {
    let blocks = left.chunks_exact(256).zip(right.chunks_exact(256)).take_while(|(left, right)| left == right).count();
    let same = blocks * 256;
    same + left[same..].iter().zip(&right[same..]).take_while(|(left, right)| left == right).count()
}

fn common_suffix(left: &[u8], right: &[u8]) -> usize {
    let blocks =
        left.rchunks_exact(256).zip(right.rchunks_exact(256)).take_while(|(left, right)| left == right).count();
    let left = &left[..left.len() - blocks * 256];
    let right = &right[..right.len() - blocks * 256];
    blocks * 256 + left.iter().rev().zip(right.iter().rev()).take_while(|(left, right)| left == right).count()
}

/// Segments of `new` that `old` has too, in order.
fn find_matches(old: &[u8], new: &[u8]) -> Vec<Match> {
    let long_enough = |length| if length >= MIN_MATCH { length } else { 0 };
    let prefix = long_enough(common_prefix(old, new));
    let suffix = long_enough(common_suffix(&old[prefix..], &new[prefix..]));
    let old_end = old.len() - suffix;
    let new_end = new.len() - suffix;
    let mut matches = vec![Match { new: 0, old: 0, length: prefix }];

    let middle = &old[prefix..old_end];
    let anchors = Anchors::of(middle);
    let mut done = prefix;
    let mut position = prefix;
    while middle.len() >= ANCHOR && position + ANCHOR <= new_end {
        if let Some(found) = anchors.find(middle, &new[position..]).map(|found| prefix + found) {
            let before = common_suffix(&old[..found], &new[done..position]);
            let length = before + common_prefix(&old[found..], &new[position..new_end]);
            // Each match splits a piece and adds a copy frame, which a short one does not repay.
            if length >= 4 * MIN_MATCH {
                matches.push(Match { new: position - before, old: found - before, length });
                position += length - before;
                done = position;
                continue;
            }
        }
        position += STRIDE;
    }
    matches.push(Match { new: new_end, old: old_end, length: suffix });
    matches.retain(|found| found.length > 0);
    matches
}
