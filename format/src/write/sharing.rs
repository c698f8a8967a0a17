//! Finds what a body shares with recent ones. Agents resend their history every turn; this keeps a journal linear.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use super::tail::{Layout, Prepared};
use crate::Body;

/// Enough for several conversations at once, each in its neutral and its wire form.
const MAX_REMEMBERED: usize = 32;
const MAX_REMEMBERED_BYTES: usize = 64 << 20;
/// Shorter repeats save nothing, and would show that two small texts are equal.
const MIN_MATCH: usize = 64;
const ANCHOR: usize = 32;
/// Reading may follow `depth` copies for each stretch. Past this product, a body points straight at the pieces.
const MAX_READ_COST: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Recent {
    /// Newest first.
    bodies: VecDeque<Remembered>,
}

struct Remembered {
    bytes: Vec<u8>,
    start: u64,
    depth: usize,
    stretches: Vec<Stretch>,
}

/// Part of a body, and where the run holds it in pieces.
#[derive(Clone, Copy)]
struct Stretch {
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

pub(super) struct Plan {
    pub frames: Vec<Prepared>,
    depth: usize,
    stretches: Vec<Stretch>,
    /// The remembered body that this one all but contains.
    supersedes: Option<usize>,
}

impl Recent {
    pub fn is_worth_sharing(bytes: &[u8]) -> bool {
        bytes.len() >= 2 * MIN_MATCH
    }

    pub fn plan(&self, bytes: &[u8], may_share: bool) -> Plan {
        let base = self.closest(bytes).filter(|_| may_share);
        let matches = base.map(|base| find_matches(&self.bodies[base].bytes, bytes)).unwrap_or_default();
        let mut plan = Plan { frames: Vec::new(), depth: 0, stretches: Vec::new(), supersedes: None };
        let mut done = 0;
        if let Some(index) = base {
            let base = &self.bodies[index];
            let is_flat = (base.depth + 1) * (base.stretches.len() + 2 * matches.len() + 1) > MAX_READ_COST;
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

    pub fn remember(&mut self, bytes: &[u8], plan: Plan, body: Body) {
        let Plan { depth, mut stretches, supersedes, .. } = plan;
        for stretch in &mut stretches {
            stretch.source.get_or_insert(body.start + stretch.offset as u64);
        }
        // Fresh memory for each turn's whole history would cost more than all the rest.
        let mut kept = supersedes.and_then(|index| self.bodies.remove(index)).map(|old| old.bytes).unwrap_or_default();
        kept.clear();
        kept.extend_from_slice(bytes);
        self.bodies.push_front(Remembered { bytes: kept, start: body.start, depth, stretches });
        self.bodies.truncate(MAX_REMEMBERED);
        while self.bodies.len() > 2
            && self.bodies.iter().map(|body| body.bytes.len()).sum::<usize>() > MAX_REMEMBERED_BYTES
        {
            self.bodies.pop_back();
        }
    }

    /// Judges by the common ends and, in case both ends changed, by a few samples from the middle.
    fn closest(&self, bytes: &[u8]) -> Option<usize> {
        let best = |score: &dyn Fn(&[u8]) -> usize| {
            self.bodies.iter().map(|body| score(&body.bytes)).enumerate().rev().max_by_key(|(_, score)| *score)
        };
        let by_ends = best(&|old| common_prefix(old, bytes).saturating_add(common_suffix(old, bytes)))?;
        if by_ends.1 >= bytes.len() / 2 {
            return Some(by_ends.0);
        }
        let samples = (0..8).map(|eighth| &bytes[(bytes.len() - MIN_MATCH) * eighth / 8..][..MIN_MATCH]);
        let samples: Vec<_> = samples.map(memchr::memmem::Finder::new).collect();
        let by_samples =
            best(&|old| samples.iter().filter(|sample| sample.find(old).is_some()).count() * bytes.len() / 8)?;
        let (index, score) = if by_samples.1 > by_ends.1 { by_samples } else { by_ends };
        (score >= MIN_MATCH).then_some(index)
    }
}

impl Plan {
    fn add_text(&mut self, bytes: &[u8], range: Range<usize>) {
        if !range.is_empty() {
            self.stretches.push(Stretch { offset: range.start, length: range.len(), source: None });
            self.frames.extend(Prepared::pieces(&bytes[range], Layout::Shared));
        }
    }

    fn add_copy(&mut self, base: &Remembered, found: &Match, is_flat: bool) {
        if !is_flat {
            self.frames.push(Prepared::copy(Body { start: base.start + found.old as u64, span: found.length as u64 }));
        }
        let end = found.old + found.length;
        let first = base.stretches.partition_point(|stretch| stretch.offset + stretch.length <= found.old);
        for stretch in base.stretches[first..].iter().take_while(|stretch| stretch.offset < end) {
            let from = stretch.offset.max(found.old);
            let length = (stretch.offset + stretch.length).min(end) - from;
            let start = stretch.source.expect("remembered stretches have a place") + (from - stretch.offset) as u64;
            self.stretches.push(Stretch { offset: found.new + from - found.old, length, source: Some(start) });
            if is_flat {
                self.frames.push(Prepared::copy(Body { start, span: length as u64 }));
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
    let (left, right) = (&left[..left.len() - blocks * 256], &right[..right.len() - blocks * 256]);
    blocks * 256 + left.iter().rev().zip(right.iter().rev()).take_while(|(left, right)| left == right).count()
}

/// Stretches of `new` that `old` has too, in order.
fn find_matches(old: &[u8], new: &[u8]) -> Vec<Match> {
    let long_enough = |length| if length >= MIN_MATCH { length } else { 0 };
    let prefix = long_enough(common_prefix(old, new));
    let suffix = long_enough(common_suffix(&old[prefix..], &new[prefix..]));
    let (old_end, new_end) = (old.len() - suffix, new.len() - suffix);
    let mut matches = vec![Match { new: 0, old: 0, length: prefix }];

    let mut anchors = HashMap::new();
    for (index, anchor) in old[prefix..old_end].chunks_exact(ANCHOR).enumerate() {
        anchors.entry(anchor).or_insert(prefix + index * ANCHOR);
    }
    let (mut done, mut position) = (prefix, prefix);
    while !anchors.is_empty() && position + ANCHOR <= new_end {
        if let Some(&found) = anchors.get(&new[position..position + ANCHOR]) {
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
        position += 1;
    }
    matches.push(Match { new: new_end, old: old_end, length: suffix });
    matches.retain(|found| found.length > 0);
    matches
}
