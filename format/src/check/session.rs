//! One session's chain, and the signatures over it.

use super::report::Place;
use super::rules::RecordRules;
use crate::frame::{Chain, ChainCheckpoint, Leaf, kind};
use crate::key::PublicKey;
use crate::vocabulary::{Digest, Parent, SessionId, Start};

/// What a fork says of its parent, and the frame before which the parent ends.
pub(super) type ExpectedParent = (Parent, u64);

/// The journal's own session, or one that it forked from.
pub(super) struct SessionChain {
    pub id: SessionId,
    signer: PublicKey,
    pub chain: Chain,
    pub rules: RecordRules,
    /// The kind of the last frame.
    pub last: u8,
    pub expected: Option<ExpectedParent>,
    /// The `count` of the last checkpoint.
    signed: u64,
    pending: Vec<FoundCheckpoint>,
    /// The first checkpoint after the last one that holds.
    pub failed: Option<FoundCheckpoint>,
}

/// A checkpoint as it must be at its place, with the signature that was found there.
pub(super) struct FoundCheckpoint {
    pub place: Place,
    pub checkpoint: ChainCheckpoint,
    kind: u8,
    head: Digest,
}

impl SessionChain {
    pub fn new(start: &Start, leaf: &Leaf, expected: Option<ExpectedParent>) -> Self {
        let mut chain = Chain::default();
        chain.push(leaf);
        Self {
            id: start.session,
            signer: start.signer.clone(),
            chain,
            rules: RecordRules::default(),
            last: kind::START,
            expected,
            signed: 0,
            pending: Vec::new(),
            failed: None,
        }
    }

    pub fn has_left_chain(&self) -> bool {
        matches!(self.last, kind::SEAL | kind::NOTE | kind::ATTACHMENT | kind::FIRST_RESERVED..)
    }

    /// The checkpoint that would come next.
    pub fn next_checkpoint(&self, signature: [u8; 64]) -> ChainCheckpoint {
        ChainCheckpoint { session: self.id, count: self.chain.count, previous: self.signed, signature }
    }

    pub fn add_checkpoint(&mut self, place: Place, kind: u8, checkpoint: ChainCheckpoint) {
        // Only a parent's last signature counts.
        if self.expected.is_some() {
            self.pending.clear();
        }
        self.signed = checkpoint.count;
        self.pending.push(FoundCheckpoint { place, checkpoint, kind, head: self.chain.head });
    }

    fn holds(&self, found: &FoundCheckpoint) -> bool {
        self.signer.verifies(&found.checkpoint.message(found.kind, &found.head), &found.checkpoint.signature)
    }

    /// Checks the pending signatures, and gives the last that holds, which covers all before it. A verdict rests on the
    /// last two alone, so it is the same however they were batched. The others only locate damage.
    pub fn check_signatures(&mut self) -> Option<FoundCheckpoint> {
        let mut pending = std::mem::take(&mut self.pending);
        let good = match pending.iter().rev().take(2).position(|found| self.holds(found)) {
            Some(from_end) => pending.len() - from_end,
            None if self.failed.is_some() => 0,
            None => pending[..pending.len().saturating_sub(2)].partition_point(|found| self.holds(found)),
        };
        let failed = pending.drain(good..).next();
        if good > 0 || self.failed.is_none() {
            self.failed = failed;
        }
        pending.pop()
    }

    /// Whether the chain goes on past a checkpoint that fails. A writer adds nothing until a commit is on the disk.
    pub fn goes_on_after_failure(&self) -> bool {
        self.failed.as_ref().is_some_and(|found| self.chain.count > found.checkpoint.count + 1)
    }

    /// Whether this is the parent that its fork names, and ends with a signature that holds.
    pub fn is_as_expected(&self) -> bool {
        let is_named = |(parent, _): &ExpectedParent| (parent.session, parent.head) == (self.id, self.chain.head);
        let is_signed = |found: &FoundCheckpoint| found.checkpoint.count + 1 == self.chain.count && self.holds(found);
        self.expected.as_ref().is_some_and(is_named) && self.pending.last().is_some_and(is_signed)
    }
}
