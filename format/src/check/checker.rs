//! Follows the chain frame by frame, as "Verifying" in `docs/format.md` describes. No I/O.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::Arc;

use serde::Deserialize;

use super::content_list::ListChecker;
use super::erasures::ErasedPieces;
use super::report::{Findings, Place, Problem, ProblemKind};
use super::session::{ExpectedParent, SessionChain};
use crate::frame::{
    ChainCheckpoint, Frame, HEADER_LEN, Leaf, MAGIC, MAX_BODY, MAX_ERASED_CONTENTS, MAX_FORK_DEPTH, MAX_NOTES,
    MAX_START, kind, max_run,
};
use crate::trailer::{ErasedContents, Note, open_proof};
use crate::vocabulary::{Digest, FORMAT_VERSION, Op, Record, SessionId, Start};
use crate::{cbor, piece};

/// A frame after the work that needs no context, which is done in parallel.
pub(crate) struct ParsedFrame<'a> {
    pub frame: Frame<'a>,
    pub leaf: Option<Leaf>,
    /// For a piece of a codec that this release knows, whether it is well formed.
    pub is_well_formed: Option<bool>,
    /// After checking, present only if it is a coherent record of the journal's own session.
    pub record: Option<Record>,
}

/// Why the walk cannot go on.
type Stop = (ProblemKind, String);

#[derive(Default)]
pub(super) struct Checker {
    /// Its problem is the first broken rule. [`Self::findings`] adds what the signatures show.
    findings: Findings,
    pub place: Place,
    /// Nothing after this place can be interpreted.
    pub has_stopped: bool,
    /// The `count` of the checkpoint that ends at the proven place.
    pub proven_count: u64,
    /// The journal's own session first.
    sessions: Vec<SessionChain>,
    /// The parent whose start frame comes next.
    awaited: Option<ExpectedParent>,
    run: u64,
    /// Something was not understood or not coherent, so later frames are only chained.
    only_chains: bool,
    /// Something that this release does not understand. It counts as unknown only once a signature covers it, since
    /// until then it may be damage.
    unsigned_unknown: Option<Problem>,
    is_sealed: bool,
    /// The current session's components that may still be attached or erased.
    declared: HashSet<Digest>,
    pub erased: ErasedPieces,
    /// The running hash in the own session's last snapshot.
    signed_contents: Option<Digest>,
    content_list: Option<ListChecker>,
}

impl Checker {
    pub fn skip_magic(&mut self) {
        self.place.offset = MAGIC.len() as u64;
    }

    pub fn session_id(&self) -> Option<SessionId> {
        self.findings.start.as_ref().map(|start| start.session)
    }

    /// Whether the chain is over, so that no crash can explain what follows.
    pub fn is_in_trailer(&self) -> bool {
        matches!(&self.sessions[..], [own] if own.has_left_chain())
    }

    /// The findings as of the last [`Self::check_signatures`].
    pub fn findings(&self) -> Findings {
        let mut findings = self.findings.clone();
        let Some(own) = self.sessions.first() else { return findings };
        if let Some(failed) = &own.failed
            && findings.problem.as_ref().is_none_or(|first| failed.place.offset < first.place.offset)
        {
            let cause = "a signature does not match the frames before it";
            findings.problem = Some(ProblemKind::Signature.at(failed.place, cause));
        }
        findings.is_broken |= own.goes_on_after_failure() || (self.is_sealed && findings.problem.is_some());
        findings
    }

    /// Notes that a frame breaks a rule. The chain is still followed, to learn whether that frame was signed.
    fn note_problem(&mut self, kind: ProblemKind, cause: impl Into<String>) {
        if self.findings.problem.is_none() {
            self.check_signatures();
            self.findings.problem = Some(kind.at(self.place, cause));
        }
        self.only_chains = true;
    }

    pub fn stop(&mut self, kind: ProblemKind, cause: impl Into<String>) {
        self.note_problem(kind, cause);
        self.findings.is_broken |= self.is_in_trailer();
        self.has_stopped = true;
    }

    pub fn mark_broken(&mut self) {
        self.findings.is_broken = true;
    }

    pub fn push(&mut self, parsed: &mut ParsedFrame) {
        let size = parsed.frame.size() as u64;
        if let Err((kind, cause)) = self.accept(parsed).map(|()| self.pass(size)).and_then(|()| self.leave_parent()) {
            self.stop(kind, cause);
        }
    }

    pub fn push_attachment(&mut self, digest: Digest, length: u64) {
        let ([own], None) = (&mut self.sessions[..], &self.awaited) else {
            return self.stop(ProblemKind::Attachment, "a component is attached in the wrong place");
        };
        own.last = kind::ATTACHMENT;
        if self.declared.remove(&digest) {
            let start = self.place.offset + HEADER_LEN as u64;
            self.findings.attachments.insert(digest, start..start + length);
        } else if !self.only_chains {
            let cause = format!("the attached component {digest} is not declared, or is attached twice");
            return self.stop(ProblemKind::Attachment, cause);
        }
        self.pass(HEADER_LEN as u64 + length);
    }

    pub fn push_contents(&mut self, payload: &[u8]) {
        let ([own], None) = (&mut self.sessions[..], &self.awaited) else {
            return self.stop(ProblemKind::Contents, "file contents are in the wrong place");
        };
        own.last = kind::CONTENTS;
        let list = self.content_list.get_or_insert_with(|| ListChecker::new(self.place));
        list.push(self.place.offset, payload, &self.findings.erased_contents);
        self.findings.content_list = list.range();
        self.pass((HEADER_LEN + payload.len()) as u64);
    }

    /// What is wrong with the list of file contents. This holds only at the end of the file.
    pub fn contents_problem(&self) -> Option<Problem> {
        self.content_list.as_ref().filter(|_| !self.only_chains)?.problem(self.signed_contents)
    }

    fn pass(&mut self, bytes: u64) {
        self.place =
            Place { offset: self.place.offset + bytes, frame: self.place.frame + 1, step: self.findings.steps };
    }

    fn accept(&mut self, parsed: &mut ParsedFrame) -> Result<(), Stop> {
        let frame = parsed.frame;
        let leaf = parsed.leaf.ok_or_else(|| (ProblemKind::Size, "a frame has the wrong size for its kind".into()))?;
        if self.sessions.is_empty() || self.awaited.is_some() {
            return self.begin_session(frame, &leaf);
        }
        if frame.kind == kind::NOTE {
            self.session().last = kind::NOTE;
            return self.accept_note(frame.payload).map_err(|cause| (ProblemKind::Note, cause));
        }
        if frame.kind == kind::PROOF {
            self.session().last = kind::PROOF;
            return self.accept_proof(frame.payload).map_err(|cause| (ProblemKind::Proof, cause.into()));
        }
        if frame.kind >= kind::FIRST_RESERVED {
            self.session().last = frame.kind;
            let unknown = self.unknown(&format!("a trailer frame of kind {}", frame.kind));
            self.findings.unknown.get_or_insert(unknown);
            return Ok(());
        }
        if self.session().has_left_chain() {
            return Err((ProblemKind::Trailer, "there is more after the end of the chain".into()));
        }
        match frame.kind {
            kind::CHECKPOINT | kind::SEAL => self.accept_checkpoint(frame)?,
            _ if self.only_chains => (),
            kind::RECORD => match &parsed.record {
                Some(record) => self.accept_record(record),
                None => self.not_understood("a record"),
            },
            kind::PIECE | kind::ERASED | kind::COPY => {
                self.extend_run(parsed, &leaf).unwrap_or_else(|cause| self.note_problem(ProblemKind::Run, cause));
            }
            kind::START => self.note_problem(ProblemKind::Start, "a second session starts inside this one"),
            other => self.not_understood(&format!("a frame of kind {other}")),
        }
        let is_own = self.sessions.len() == 1;
        if self.only_chains || !is_own {
            parsed.record = None;
        }
        let session = self.session();
        session.chain.push(&leaf);
        session.last = frame.kind;
        if frame.kind == kind::SEAL && is_own {
            self.check_signatures();
            let own = &self.sessions[0];
            self.is_sealed = true;
            self.findings.head = (self.findings.problem.is_none() && own.failed.is_none()).then_some(own.chain.head);
        }
        Ok(())
    }

    fn session(&mut self) -> &mut SessionChain {
        self.sessions.last_mut().expect("the start frame comes first")
    }

    fn unknown(&self, what: &str) -> Problem {
        ProblemKind::Unknown.at(self.place, format!("{what} is not known to this release of Verbatim"))
    }

    fn not_understood(&mut self, what: &str) {
        self.unsigned_unknown = Some(self.unknown(what));
        self.only_chains = true;
    }

    fn begin_session(&mut self, frame: Frame, leaf: &Leaf) -> Result<(), Stop> {
        #[derive(Deserialize)]
        struct Versioned {
            /// A crash leaves zeros, so 0 is no version.
            version: NonZeroU32,
        }
        let unreadable = || (ProblemKind::Start, "the start of the session is missing or unreadable".into());
        let payload = Some(frame.payload).filter(|payload| frame.kind == kind::START && payload.len() <= MAX_START);
        let Versioned { version } = payload.and_then(cbor::decode).ok_or_else(unreadable)?;
        if version.get() != FORMAT_VERSION {
            let cause = format!("format version {version} is not known to this release of Verbatim");
            self.findings.unknown = Some(ProblemKind::Version.at(self.place, &cause));
            return Err((ProblemKind::Version, cause));
        }
        let start: Start = payload.and_then(cbor::decode).ok_or_else(unreadable)?;
        let expected = self.awaited.take();
        if let Some(parent) = &start.parent {
            let end = parent.frames.saturating_add(self.place.frame + 1);
            if self.sessions.len() >= MAX_FORK_DEPTH || expected.as_ref().is_some_and(|(_, outer)| end >= *outer) {
                return Err((ProblemKind::Parent, "forks are nested too deeply, or overlap".into()));
            }
            self.awaited = Some((parent.clone(), end));
        }
        self.findings.origin = self.findings.origin.max(Some(start.origin));
        self.sessions.push(SessionChain::new(&start, leaf, expected));
        match self.sessions.len() {
            1 => self.findings.start = Some(start),
            _ => self.findings.ancestors.push(start.signer),
        }
        Ok(())
    }

    fn leave_parent(&mut self) -> Result<(), Stop> {
        let frame = self.place.frame;
        let has_ended = |session: &mut SessionChain| session.expected.as_ref().is_some_and(|(_, end)| *end <= frame);
        match self.sessions.pop_if(has_ended) {
            Some(parent) if !parent.is_as_expected() => {
                Err((ProblemKind::Parent, "the parent's frames are not the signed ones that this fork names".into()))
            }
            Some(_) => {
                self.declared.clear();
                Ok(())
            }
            None => Ok(()),
        }
    }

    fn accept_record(&mut self, record: &Record) {
        let run = self.run;
        let frames = self.place.frame;
        if let Err(cause) = self.session().rules.accept(record, run, frames) {
            return self.note_problem(ProblemKind::Record, cause);
        }
        self.findings.steps = self.sessions[0].rules.steps;
        if let (Record::Intent(intent), [_]) = (record, &self.sessions[..])
            && let Op::Snapshot { contents } = intent.call.op
        {
            self.signed_contents = Some(contents);
        }
        if let Record::Component(component) = record {
            self.declared.extend(component.digest);
            self.findings.origin = self.findings.origin.max(Some(component.origin));
        }
    }

    fn extend_run(&mut self, parsed: &ParsedFrame, leaf: &Leaf) -> Result<(), String> {
        let frame = parsed.frame;
        let span = u64::from(leaf.span);
        let is_sound = match frame.kind {
            kind::COPY => span <= MAX_BODY && frame.copied().is_some_and(|source| source.end() <= self.run),
            kind::ERASED => leaf.span <= piece::MAX_SPAN,
            _ => match parsed.is_well_formed {
                Some(is_well_formed) => is_well_formed && leaf.span <= piece::MAX_SPAN,
                None => {
                    self.not_understood("a piece's codec");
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
        if frame.kind == kind::ERASED { self.erased.add(leaf, self.place) } else { Ok(()) }
    }

    fn accept_note(&mut self, payload: &[u8]) -> Result<(), String> {
        if self.findings.erasures.len() >= MAX_NOTES {
            return Err(format!("there are more than {MAX_NOTES} erasure notes"));
        }
        let mut note = Note::open(payload).ok_or("an erasure note is unreadable, or its signature is wrong")?;
        let contents = note.contents.take().map_or(Ok(0), |contents| self.erase_contents(contents))?;
        let mut erasure = self.erased.name(note);
        erasure.contents = contents;
        erasure.component = erasure.component.filter(|digest| self.declared.remove(digest));
        if erasure.pieces == 0 && erasure.component.is_none() && contents == 0 && !self.only_chains {
            return Err("an erasure note names no erased piece that earlier notes do not".into());
        }
        self.findings.erasures.push(erasure);
        Ok(())
    }

    fn accept_proof(&mut self, payload: &[u8]) -> Result<(), &'static str> {
        if !self.is_sealed || self.findings.proof.is_some() {
            return Err("a ledger's proof is repeated, or follows no seal");
        }
        let own = &self.sessions[0];
        let text = open_proof(payload, own.id, own.chain.head);
        self.findings.proof = Some(text.ok_or("the ledger's proof is damaged, or is for another journal")?.into());
        Ok(())
    }

    /// Gives the number of contents that a note gains.
    fn erase_contents(&mut self, contents: ErasedContents) -> Result<u64, String> {
        if contents.session != self.session().id || self.content_list.is_some() {
            return Ok(0);
        }
        let erased = Arc::make_mut(&mut self.findings.erased_contents);
        let before = erased.len();
        for id in contents.ids {
            if erased.insert(id) && erased.len() > MAX_ERASED_CONTENTS {
                return Err(format!("more than {MAX_ERASED_CONTENTS} file contents are erased"));
            }
        }
        Ok((erased.len() - before) as u64)
    }

    fn accept_checkpoint(&mut self, frame: Frame) -> Result<(), Stop> {
        let found = ChainCheckpoint::decode(frame.payload)
            .ok_or_else(|| (ProblemKind::Checksum, "a checkpoint fails its checksum".into()))?;
        let expected = self.session().next_checkpoint(found.signature);
        if found != expected {
            let cause = format!(
                "a checkpoint is for frames {} to {} of session {}, but these are frames {} to {} of session {}",
                found.previous, found.count, found.session, expected.previous, expected.count, expected.session
            );
            self.note_problem(ProblemKind::Checkpoint, cause);
        }
        if frame.kind == kind::SEAL && !self.session().rules.has_ended && !self.only_chains {
            self.note_problem(ProblemKind::Record, "the seal comes before the end of the session");
        }
        let place = self.place;
        self.session().add_checkpoint(place, frame.kind, expected);
        Ok(())
    }

    /// Brings the proven place up to date.
    pub fn check_signatures(&mut self) {
        let Some(found) = self.sessions.first_mut().and_then(SessionChain::check_signatures) else { return };
        let Place { offset, frame, step } = found.place;
        // A crash cannot explain signed frames. A broken rule in them makes the journal broken, and something
        // unknown in them comes from a later release.
        if self.findings.problem.as_ref().is_some_and(|flaw| flaw.place.frame <= frame) {
            return self.mark_broken();
        }
        if let Some(unknown) = self.unsigned_unknown.take_if(|unknown| unknown.place.frame < frame) {
            self.findings.unknown.take_if(|other| other.place.frame > unknown.place.frame);
            self.findings.unknown.get_or_insert(unknown);
        }
        let offset = offset + (HEADER_LEN + ChainCheckpoint::LEN) as u64;
        self.findings.proven = Place { offset, frame: frame + 1, step };
        self.proven_count = found.checkpoint.count;
    }
}
