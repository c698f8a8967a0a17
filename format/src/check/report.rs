//! What checking found, and the verdict that follows from it once trust is known.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use crate::key::PublicKey;
use crate::trust::Trust;
use crate::vocabulary::{Digest, Origin, SessionId, Start};

/// What is known of a journal, ordered from strongest to weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// It is whole, sealed and signed by a trusted key.
    Intact,
    /// It would be intact, but a key that is not trusted has erased part of it.
    Redacted,
    /// It has no good seal, and a crash or a recording in progress can explain that.
    Unsealed,
    /// Its signer is not trusted, or the ledger lacks its seal.
    Untrusted,
    /// It holds something that this release does not understand.
    Unsupported,
    /// The journal contradicts a checkpoint that was kept elsewhere.
    Conflict,
    /// It is damaged in a way that no crash can explain.
    Broken,
}

impl Verdict {
    /// Its name, as it is stored and shown.
    pub fn into_str(&self) -> &'static str {
        self.into()
    }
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

/// Something that is wrong with a journal.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    /// Where it was found.
    #[serde(flatten)]
    pub place: Place,
    /// The rule that is broken.
    pub kind: ProblemKind,
    /// What is wrong, in words for the user.
    pub cause: String,
}

/// The rule that a journal breaks. `docs/format.md` says when each is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    /// The file does not begin as a journal does.
    Magic,
    /// The file ends inside a frame.
    Cut,
    /// A frame's header fails its checksum.
    Header,
    /// A frame is too large, or the wrong size for its kind.
    Size,
    /// A start frame is missing, unreadable or misplaced.
    Start,
    /// The format's version is not known.
    Version,
    /// A frame, record or codec is not known.
    Unknown,
    /// A checkpoint fails its checksum.
    Checksum,
    /// A checkpoint is for other frames or another session.
    Checkpoint,
    /// A signature does not match the frames before it.
    Signature,
    /// A record does not fit those before it.
    Record,
    /// A piece or copy is malformed, or expands too far.
    Run,
    /// A fork's parent is not the one that it names.
    Parent,
    /// A chained frame follows the end of the chain.
    Trailer,
    /// An erasure note is unreadable, wrongly signed or needless.
    Note,
    /// An attached component is misplaced, repeated or not declared.
    Attachment,
    /// The list of file contents is misplaced, malformed or not the signed one.
    Contents,
    /// The proof of the ledger is misplaced, repeated, damaged or for another seal.
    Proof,
    /// A piece is erased, and no note names it.
    Erasure,
    /// Found by comparing with evidence from outside the file.
    Conflict,
}

impl ProblemKind {
    /// A problem of this kind at a place.
    pub fn at(self, place: Place, cause: impl Into<String>) -> Problem {
        Problem { place, kind: self, cause: cause.into() }
    }
}

/// Pieces that one signer says they erased.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Erasure {
    /// Who signed the note.
    pub signer: PublicKey,
    /// Whether that key is trusted.
    pub trusted: bool,
    /// Microseconds since the Unix epoch.
    #[serde(skip)]
    pub time: i64,
    /// The start of the reason that the note gives.
    pub reason: String,
    /// How many pieces were erased.
    pub pieces: u64,
    /// The sum of their spans.
    pub bytes: u64,
    /// The digest of a component outside the chain whose code was erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub component: Option<Digest>,
    /// How many file contents were erased.
    #[serde(skip_serializing_if = "is_zero")]
    pub contents: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Erasure {
    /// Says how much was erased, as in `2 pieces (128 bytes)`.
    pub fn extent(&self) -> String {
        let pieces = format!("{} ({} bytes)", crate::text::count(self.pieces, "piece"), self.bytes);
        let component = self.component.map(|digest| format!("the component {digest}"));
        let contents = (self.contents > 0).then(|| crate::text::count(self.contents, "file content"));
        let has_pieces = self.pieces > 0 || (component.is_none() && contents.is_none());
        [has_pieces.then_some(pieces), component, contents].into_iter().flatten().collect::<Vec<_>>().join(" and ")
    }
}

/// The result of checking one journal.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    /// The conclusion.
    pub verdict: Verdict,
    /// The session's id, if its start frame can be read.
    pub session: Option<SessionId>,
    /// The weakest origin of the session and its components.
    pub origin: Option<Origin>,
    /// The key that the file names.
    pub signer: Option<PublicKey>,
    /// Whether that key, and the key of every session that this one forked from, is trusted and has signed something
    /// here.
    pub trusted: bool,
    /// Whether one of those keys is revoked, and nothing shows that the journal was sealed before that, or the
    /// key of an erasure note is revoked.
    #[serde(skip)]
    pub has_revoked_signer: bool,
    /// Whether the journal has a seal that holds.
    pub sealed: bool,
    /// How many steps were begun.
    pub steps: u64,
    /// Signatures cover everything before this place.
    pub proven: Place,
    /// The first thing that is wrong. Damage may lie anywhere between `proven` and here.
    pub problem: Option<Problem>,
    /// One item for each erasure note.
    pub erasures: Vec<Erasure>,
    /// The chain head after the seal.
    pub head: Option<Digest>,
    /// The text of the ledger's proof that the journal carries. It proves nothing until it is authenticated.
    #[serde(skip)]
    pub proof: Option<Arc<str>>,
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
    /// Where the frames of the list of file contents lie. It is empty if there are none.
    pub content_list: Range<u64>,
    pub erased_contents: Arc<HashSet<Digest>>,
    pub proof: Option<Arc<str>>,
}

impl Findings {
    pub fn report(&self, trust: &Trust) -> Report {
        let signer = self.start.as_ref().map(|start| start.signer.clone());
        // A fork's head covers its parents' frames, so if it was sealed before a revocation, they were signed before.
        let keys_are_trusted = signer.iter().chain(&self.ancestors).all(|key| trust.trusts_journal(key, self.head));
        let has_revoked_signer = signer.iter().chain(&self.ancestors).any(|key| trust.is_revoked_for(key, self.head))
            || self.erasures.iter().any(|erasure| trust.is_revoked_for(&erasure.signer, None));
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
            has_revoked_signer,
            sealed: self.head.is_some(),
            steps: self.steps,
            proven: self.proven,
            problem: if verdict == Verdict::Unsupported { self.unknown.clone() } else { self.problem.clone() },
            erasures,
            head: self.head,
            proof: self.proof.clone(),
        }
    }
}
