//! Follows the chain frame by frame. No I/O.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::report::{Erasure, Findings, Place, Problem};
use super::rules::Rules;
use crate::frame::{Chain, Checkpoint, Frame, HEADER_LEN, Leaf, MAGIC, MAX_BODY, MAX_FORK_DEPTH, kind, max_run};
use crate::trailer::Note;
use crate::{Digest, FORMAT_VERSION, Parent, Record, Start, piece};

/// A frame after the work that needs no context, which is done in parallel.
pub(crate) struct Parsed<'a> {
    pub frame: Frame<'a>,
    pub leaf: Option<Leaf>,
    /// After checking, present only if it is a coherent record of the journal's own session.
    pub record: Option<Record>,
}

impl<'a> Parsed<'a> {
    pub fn new(frame: Frame<'a>) -> Self {
        let record = (frame.kind == kind::RECORD).then(|| decode(frame.payload)).flatten();
        Self { frame, leaf: frame.leaf(), record }
    }
}

/// One CBOR item, with nothing after it.
fn decode<'a, T: Deserialize<'a>>(payload: &'a [u8]) -> Option<T> {
    let mut deserializer = minicbor_serde::Deserializer::new(payload);
    let value = T::deserialize(&mut deserializer).ok()?;
    (deserializer.decoder().position() == payload.len()).then_some(value)
}

/// The journal's own session, or one that it forked from.
struct Session {
    start: Start,
    chain: Chain,
    rules: Rules,
    /// The `count` of the last checkpoint.
    signed: u64,
    /// The kind of the last frame.
    last: u8,
    /// For a parent: what its fork says of it, and the frame before which it ends.
    expected: Option<(Parent, u64)>,
}

impl Session {
    fn is_at_checkpoint(&self) -> bool {
        self.signed > 0 && self.chain.count == self.signed + 1
    }

    fn has_left_chain(&self) -> bool {
        matches!(self.last, kind::SEAL | kind::NOTE | kind::ATTACHMENT)
    }
}

/// A checkpoint whose signature is still to be checked.
struct Claim {
    message: Vec<u8>,
    signature: [u8; 64],
    count: u64,
    place: Place,
}

#[derive(Default)]
pub(super) struct Checker {
    pub findings: Findings,
    pub place: Place,
    /// Nothing further can be made sense of.
    pub has_stopped: bool,
    /// The `count` of the last good checkpoint of the journal's own session.
    pub proven_count: u64,
    /// The journal's own session first.
    sessions: Vec<Session>,
    /// The parent whose start frame comes next.
    awaited: Option<(Parent, u64)>,
    claims: Vec<Claim>,
    run: u64,
    /// Something was not understood or not coherent, so later records are only chained.
    skips_records: bool,
    /// Unknown, unless a signature then fails and shows it to be damage.
    unsigned_unknown: Option<Problem>,
    has_bad_signature: bool,
    declared: HashSet<Digest>,
    /// The span of each erased piece, and whether a note names it.
    erased: HashMap<Digest, (u32, bool)>,
    first_erased: Option<Place>,
}

impl Checker {
    pub fn skip_magic(&mut self) {
        self.place.offset = MAGIC.len() as u64;
    }

    /// Whether the chain is over, so that no crash can explain what follows.
    pub fn is_in_trailer(&self) -> bool {
        self.sessions.len() == 1 && self.sessions[0].has_left_chain()
    }

    /// Something that a crash might explain.
    fn flag(&mut self, place: Place, cause: String) {
        if self.findings.problem.as_ref().is_none_or(|first| place.offset < first.place.offset) {
            self.findings.problem = Some(Problem { place, cause });
        }
    }

    pub fn stop(&mut self, cause: impl Into<String>) {
        self.settle();
        self.findings.is_broken |= self.is_in_trailer();
        self.flag(self.place, cause.into());
        self.has_stopped = true;
    }

    pub fn push(&mut self, parsed: &mut Parsed) {
        let record = parsed.record.take();
        if let Err(cause) = self.admit(parsed, record) {
            return self.stop(cause);
        }
        self.pass(parsed.frame.size() as u64);
        if let Err(cause) = self.leave_parent() {
            self.stop(cause);
        }
    }

    pub fn push_attachment(&mut self, digest: Digest, length: u64) {
        self.settle();
        let [session] = &mut self.sessions[..] else { return self.stop("a component is attached in the wrong place") };
        session.last = kind::ATTACHMENT;
        if !self.declared.remove(&digest) && !self.skips_records {
            return self.stop(format!("the attached component {digest} is not declared, or is attached twice"));
        }
        let start = self.place.offset + HEADER_LEN as u64;
        self.findings.attachments.push((digest, start..start + length));
        self.pass(HEADER_LEN as u64 + length);
    }

    fn pass(&mut self, bytes: u64) {
        self.place =
            Place { offset: self.place.offset + bytes, frame: self.place.frame + 1, step: self.findings.steps };
    }

    fn admit(&mut self, parsed: &mut Parsed, record: Option<Record>) -> Result<(), String> {
        let frame = parsed.frame;
        let leaf = parsed.leaf.ok_or("a frame has the wrong size for its kind")?;
        if self.sessions.is_empty() || self.awaited.is_some() {
            return self.begin_session(frame, &leaf);
        }
        if frame.kind == kind::NOTE {
            self.settle();
            self.session().last = kind::NOTE;
            return self.admit_note(frame.payload);
        }
        let is_own = self.sessions.len() == 1;
        if self.session().has_left_chain() {
            return Err("there is more after the end of the chain".into());
        }
        // A writer adds nothing after a checkpoint until all before it is on the disk.
        self.findings.is_broken |=
            is_own && self.sessions[0].last == kind::CHECKPOINT && self.findings.problem.is_some();
        let content = match frame.kind {
            kind::CHECKPOINT | kind::SEAL => Ok(self.claim(frame)?),
            _ if self.skips_records => Ok(()),
            kind::RECORD => self.admit_record(record).map(|record| parsed.record = record.filter(|_| is_own)),
            kind::PIECE | kind::ERASED | kind::COPY => self.extend_run(frame, &leaf),
            kind::START => Err("a second session starts inside this one".into()),
            other => Ok(self.not_understood(format!("a frame of kind {other}"))),
        };
        if let Err(cause) = content {
            self.settle();
            self.flag(self.place, cause);
            self.skips_records = true;
        }
        let session = self.session();
        session.chain.push(&leaf);
        session.last = frame.kind;
        if frame.kind == kind::SEAL {
            self.admit_seal();
        }
        Ok(())
    }

    fn session(&mut self) -> &mut Session {
        self.sessions.last_mut().expect("the start frame comes first")
    }

    fn not_understood(&mut self, what: String) {
        let cause = format!("{what} is not known to this release of Verbatim");
        self.unsigned_unknown.get_or_insert(Problem { place: self.place, cause });
        self.skips_records = true;
    }

    fn begin_session(&mut self, frame: Frame, leaf: &Leaf) -> Result<(), String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let versioned = (frame.kind == kind::START).then(|| decode(frame.payload)).flatten();
        let Versioned { version } = versioned.ok_or("the start of the session is missing or unreadable")?;
        if version != FORMAT_VERSION {
            let cause = format!("format version {version} is not known to this release of Verbatim");
            self.findings.unknown = Some(Problem { place: self.place, cause: cause.clone() });
            return Err(cause);
        }
        let start: Start = decode(frame.payload).ok_or("the start of the session is unreadable")?;
        let expected = self.awaited.take();
        if let Some(parent) = &start.parent {
            let end = parent.frames.saturating_add(self.place.frame + 1);
            if self.sessions.len() >= MAX_FORK_DEPTH || expected.as_ref().is_some_and(|(_, outer)| end >= *outer) {
                return Err("forks are nested too deeply, or overlap".into());
            }
            self.awaited = Some((parent.clone(), end));
        }
        match expected {
            Some(_) => self.findings.ancestors.push(start.signer.clone()),
            None => self.findings.start = Some(start.clone()),
        }
        self.findings.origin = self.findings.origin.max(Some(start.origin));
        let mut chain = Chain::default();
        chain.push(leaf);
        self.sessions.push(Session { start, chain, rules: Rules::default(), signed: 0, last: kind::START, expected });
        Ok(())
    }

    fn leave_parent(&mut self) -> Result<(), String> {
        let frame = self.place.frame;
        let Some((parent, _)) = self.session().expected.clone().filter(|(_, end)| *end <= frame) else { return Ok(()) };
        self.settle();
        let session = self.sessions.pop().expect("a parent is a session");
        if !session.is_at_checkpoint() || session.chain.head != parent.head || session.start.session != parent.session {
            return Err("the parent's frames are not the ones that this fork names".into());
        }
        Ok(())
    }

    fn admit_record(&mut self, record: Option<Record>) -> Result<Option<Record>, String> {
        let Some(record) = record else {
            self.not_understood("a record".into());
            return Ok(None);
        };
        let run = self.run;
        self.session().rules.admit(&record, run)?;
        self.findings.steps = self.sessions[0].rules.steps;
        if let Record::Component(component) = &record {
            self.declared.extend(component.digest);
            self.findings.origin = self.findings.origin.max(Some(component.origin));
        }
        Ok(Some(record))
    }

    fn extend_run(&mut self, frame: Frame, leaf: &Leaf) -> Result<(), String> {
        let span = u64::from(leaf.span);
        let is_sound = match frame.kind {
            kind::COPY => span <= MAX_BODY && frame.copied().is_some_and(|source| source.end() <= self.run),
            kind::ERASED => leaf.span <= piece::MAX_SPAN,
            _ => match piece::is_well_formed(frame.payload) {
                Some(is_well_formed) => is_well_formed && leaf.span <= piece::MAX_SPAN,
                None => {
                    self.not_understood("a piece's codec".into());
                    return Ok(());
                }
            },
        };
        if !is_sound || span == 0 {
            return Err(format!("a piece or copy of {span} bytes is malformed or too large"));
        }
        self.run += span;
        if self.run > max_run(self.place.frame) {
            return Err(format!("{} frames expand to {} bytes, past the limit", self.place.frame + 1, self.run));
        }
        if frame.kind == kind::ERASED {
            self.erased.insert(leaf.digest, (leaf.span, false));
            self.first_erased.get_or_insert(self.place);
        }
        Ok(())
    }

    fn admit_note(&mut self, payload: &[u8]) -> Result<(), String> {
        let Note { signer, time, reason, pieces } =
            Note::open(payload).ok_or("an erasure note's signature is wrong")?;
        let mut erasure = Erasure { signer, trusted: false, time, reason, pieces: 0, bytes: 0, digests: Vec::new() };
        for digest in pieces {
            if let Some((span, is_noted)) = self.erased.get_mut(&digest) {
                *is_noted = true;
                erasure.pieces += 1;
                erasure.bytes += u64::from(*span);
                erasure.digests.push(digest);
            }
        }
        if erasure.pieces == 0 && !self.skips_records {
            return Err("an erasure note names no piece that is erased".into());
        }
        self.findings.erasures.push(erasure);
        Ok(())
    }

    /// Where bytes are missing and no note says why. Notes come last, so this holds only at the end of the file.
    pub fn unexplained_erasure(&self) -> Option<Problem> {
        let missing = self.erased.values().filter(|(_, is_noted)| !is_noted).count();
        let cause = format!("{} erased with no signed note", crate::text::count(missing as u64, "piece"));
        self.first_erased.filter(|_| missing > 0).map(|place| Problem { place, cause })
    }

    fn claim(&mut self, frame: Frame) -> Result<(), String> {
        let found = Checkpoint::decode(frame.payload).ok_or("a checkpoint fails its checksum")?;
        let (place, session) = (self.place, self.session());
        let (count, previous) = (session.chain.count, session.signed);
        let expected = Checkpoint { session: session.start.session, count, previous, signature: found.signature };
        session.signed = count;
        if expected.encode() == frame.payload {
            let message = expected.message(frame.kind, &session.chain.head);
            self.claims.push(Claim { message, signature: found.signature, count, place });
        } else {
            self.settle();
            self.has_bad_signature = true;
            let cause = format!(
                "a checkpoint is for frame {} of session {}, but this is frame {count} of session {}",
                found.count, found.session, expected.session
            );
            self.flag(place, cause);
        }
        Ok(())
    }

    fn admit_seal(&mut self) {
        self.settle();
        if !self.session().rules.has_ended && !self.skips_records {
            self.flag(self.place, "the seal comes before the end of the session".into());
        }
        if let [session] = &self.sessions[..] {
            self.findings.is_broken |= self.findings.problem.is_some();
            self.findings.head = self.findings.problem.is_none().then_some(session.chain.head);
        }
    }

    /// Checks the newest checkpoint, which covers all earlier ones, and those only if it fails.
    pub fn settle(&mut self) {
        let claims = std::mem::take(&mut self.claims);
        let Some(session) = self.sessions.last().filter(|_| !self.has_bad_signature) else { return };
        let is_good = |claim: &Claim| session.start.signer.verifies(&claim.message, &claim.signature);
        let good = if claims.last().is_none_or(is_good) { claims.len() } else { claims.partition_point(is_good) };
        let is_own = self.sessions.len() == 1;
        if let Some(claim) = claims[..good].last().filter(|_| is_own) {
            // What is signed was meant: incoherence in it is no accident, and what is unknown in it is no damage.
            self.findings.is_broken |= self.findings.problem.is_some();
            if self.unsigned_unknown.as_ref().is_some_and(|unknown| unknown.place.frame < claim.place.frame) {
                self.findings.unknown = self.unsigned_unknown.clone();
            }
            if self.findings.problem.is_none() {
                let Place { offset, frame, step } = claim.place;
                self.findings.proven =
                    Place { offset: offset + (HEADER_LEN + Checkpoint::LEN) as u64, frame: frame + 1, step };
                self.proven_count = claim.count;
            }
        }
        if let Some(claim) = claims.get(good) {
            self.has_bad_signature = true;
            self.findings.is_broken |= is_own && claim.place.frame + 1 < self.place.frame;
            self.flag(claim.place, "a signature does not match the frames before it".into());
        }
    }
}
