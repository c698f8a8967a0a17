//! One session's chain, and the signatures over it.

use super::report::Place;
use super::rules::Rules;
use crate::frame::{Chain, Checkpoint, Leaf, kind};
use crate::{Parent, PublicKey, SessionId, Start};

/// What a fork says of its parent, and the frame before which the parent ends.
pub(super) type Expected = (Parent, u64);

/// The journal's own session, or one that it forked from.
pub(super) struct Session {
    id: SessionId,
    signer: PublicKey,
    pub chain: Chain,
    pub rules: Rules,
    /// The kind of the last frame.
    pub last: u8,
    pub expected: Option<Expected>,
    /// The `count` of the last checkpoint.
    signed: u64,
    claims: Vec<Claim>,
    /// The first checkpoint after the last one that holds.
    pub failed: Option<Claim>,
}

/// A checkpoint as it must be at its place, with the signature that was found there.
pub(super) struct Claim {
    pub place: Place,
    pub checkpoint: Checkpoint,
    kind: u8,
    head: crate::Digest,
}

impl Session {
    pub fn new(start: &Start, leaf: &Leaf, expected: Option<Expected>) -> Self {
        let mut chain = Chain::default();
        chain.push(leaf);
        Self {
            id: start.session,
            signer: start.signer.clone(),
            chain,
            rules: Rules::default(),
            last: kind::START,
            expected,
            signed: 0,
            claims: Vec::new(),
            failed: None,
        }
    }

    pub fn has_left_chain(&self) -> bool {
        matches!(self.last, kind::SEAL | kind::NOTE | kind::ATTACHMENT | kind::FIRST_RESERVED..)
    }

    /// The checkpoint that would come next.
    pub fn next_checkpoint(&self, signature: [u8; 64]) -> Checkpoint {
        Checkpoint { session: self.id, count: self.chain.count, previous: self.signed, signature }
    }

    pub fn claim(&mut self, place: Place, kind: u8, checkpoint: Checkpoint) {
        // Only a parent's last signature counts.
        if self.expected.is_some() {
            self.claims.clear();
        }
        self.signed = checkpoint.count;
        self.claims.push(Claim { place, checkpoint, kind, head: self.chain.head });
    }

    fn holds(&self, claim: &Claim) -> bool {
        self.signer.verifies(&claim.checkpoint.message(claim.kind, &claim.head), &claim.checkpoint.signature)
    }

    /// Checks the signatures that have gathered, and gives the last that holds: it covers all before it.
    ///
    /// A verdict rests on the last two alone, so it is the same however they were batched. The rest locate damage.
    pub fn settle(&mut self) -> Option<Claim> {
        let mut claims = std::mem::take(&mut self.claims);
        let good = match claims.iter().rev().take(2).position(|claim| self.holds(claim)) {
            Some(from_end) => claims.len() - from_end,
            None if self.failed.is_some() => 0,
            None => claims[..claims.len().saturating_sub(2)].partition_point(|claim| self.holds(claim)),
        };
        let failed = claims.drain(good..).next();
        if good > 0 || self.failed.is_none() {
            self.failed = failed;
        }
        claims.pop()
    }

    /// Whether the chain goes on past a checkpoint that fails. A writer adds nothing until a commit is on the disk.
    pub fn goes_on_after_failure(&self) -> bool {
        self.failed.as_ref().is_some_and(|claim| self.chain.count > claim.checkpoint.count + 1)
    }

    /// Whether this is the parent that its fork names, and ends with a signature that holds.
    pub fn is_as_expected(&self) -> bool {
        let is_named = |(parent, _): &Expected| (parent.session, parent.head) == (self.id, self.chain.head);
        let is_signed = |claim: &Claim| claim.checkpoint.count + 1 == self.chain.count && self.holds(claim);
        self.expected.as_ref().is_some_and(is_named) && self.claims.last().is_some_and(is_signed)
    }
}
