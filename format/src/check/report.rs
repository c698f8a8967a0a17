//! What checking found, and the verdict that follows from it once trust is known.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use crate::{Digest, Origin, PublicKey, SessionId, Start, Trust};

/// From strongest to weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Verdict {
    Intact,
    Redacted,
    Unsealed,
    Untrusted,
    Unsupported,
    /// The journal contradicts a checkpoint that was kept elsewhere.
    Conflict,
    Broken,
}

/// A point between two frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Place {
    /// Bytes before it.
    pub offset: u64,
    /// Frames before it.
    pub frame: u64,
    /// Steps begun before it.
    pub step: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    #[serde(flatten)]
    pub place: Place,
    pub kind: ProblemKind,
    pub cause: String,
}

/// `docs/format.md` says when each is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    Magic,
    Cut,
    Header,
    Size,
    Start,
    Version,
    Unknown,
    Checksum,
    Checkpoint,
    Signature,
    Record,
    Run,
    Parent,
    Trailer,
    Note,
    Attachment,
    Erasure,
    /// Found by comparing with evidence from outside the file.
    Conflict,
}

impl ProblemKind {
    pub fn at(self, place: Place, cause: impl Into<String>) -> Problem {
        Problem { place, kind: self, cause: cause.into() }
    }
}

/// Pieces that one signer says they erased.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Erasure {
    pub signer: PublicKey,
    pub trusted: bool,
    /// Microseconds since the Unix epoch.
    #[serde(skip)]
    pub time: i64,
    pub reason: String,
    pub pieces: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    pub verdict: Verdict,
    pub session: Option<SessionId>,
    /// The weakest of the parties' origins.
    pub origin: Option<Origin>,
    /// The key that the file names.
    pub signer: Option<PublicKey>,
    /// That key, and the key of every session that this one forked from, is trusted and has signed something here.
    pub trusted: bool,
    pub sealed: bool,
    pub steps: u64,
    /// Signatures cover everything before this place.
    pub proven: Place,
    /// The first thing that is wrong. Damage may lie anywhere between `proven` and here.
    pub problem: Option<Problem>,
    pub erasures: Vec<Erasure>,
    /// The chain head after the seal.
    pub head: Option<Digest>,
}

/// Everything that the file alone can tell.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    pub start: Option<Start>,
    pub ancestors: Vec<PublicKey>,
    pub origin: Option<Origin>,
    pub steps: u64,
    pub proven: Place,
    pub head: Option<Digest>,
    pub problem: Option<Problem>,
    /// No crash can explain the problem.
    pub is_broken: bool,
    /// The first frame that this release does not understand, of those that are signed or in a trailer.
    pub unknown: Option<Problem>,
    pub erasures: Vec<Erasure>,
    /// Where each attached component lies.
    pub attachments: BTreeMap<Digest, Range<u64>>,
}

impl Findings {
    pub fn report(&self, trust: &Trust) -> Report {
        let signer = self.start.as_ref().map(|start| start.signer.clone());
        // A fork's head binds its parents, so a ledger that dates the one dates the others.
        let keys_are_trusted = signer.iter().chain(&self.ancestors).all(|key| trust.trusts_journal(key, self.head));
        let mut erasures = self.erasures.clone();
        for erasure in &mut erasures {
            erasure.trusted = trust.trusts(&erasure.signer);
        }
        let verdict = if self.is_broken {
            Verdict::Broken
        } else if self.unknown.is_some() {
            Verdict::Unsupported
        } else if !keys_are_trusted && self.proven.frame > 0 {
            Verdict::Untrusted
        } else if self.head.is_none() || self.problem.is_some() {
            Verdict::Unsealed
        } else if erasures.iter().any(|erasure| !erasure.trusted) {
            Verdict::Redacted
        } else {
            Verdict::Intact
        };
        Report {
            verdict,
            session: self.start.as_ref().map(|start| start.session),
            origin: self.origin,
            signer,
            trusted: keys_are_trusted && self.proven.frame > 0,
            sealed: self.head.is_some(),
            steps: self.steps,
            proven: self.proven,
            problem: if verdict == Verdict::Unsupported { self.unknown.clone() } else { self.problem.clone() },
            erasures,
            head: self.head,
        }
    }
}
