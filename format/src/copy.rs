//! Writes a copy of a journal to hand over, and checks it before it gets its name.

use std::collections::HashSet;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::check::{Report, Verdict, verify};
use crate::content_list::ListWriter;
use crate::frame::{self, Frame, MAGIC, kind};
use crate::read::{Journal, ReadError};
use crate::trailer::proof_payload;
use crate::transparency::Proof;
use crate::trust::Trust;
use crate::vocabulary::{Component, Digest, Record};
use crate::{cbor, os};

/// Why a copy could not be made.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    /// The original is broken, unsupported or not signed at all.
    #[error("it is {0}; `verbatim verify` says more")]
    Unusable(&'static str),
    /// A file has the copy's name already.
    #[error("{} exists already, and a journal is never overwritten; remove it or name another file", .0.display())]
    Exists(PathBuf),
    /// The copy could not be written.
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    /// The finished copy did not verify as the original does.
    #[error("the copy would not verify, so none was made: {0}")]
    Spoiled(String),
    /// The original could not be read.
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// A copy of a journal that is being written.
pub struct JournalCopy<'a> {
    journal: &'a Journal,
    original: Report,
    path: &'a Path,
    draft: BufWriter<NamedTempFile>,
}

impl<'a> JournalCopy<'a> {
    /// Begins a copy that will be named `path`. The journal must be loaded whole.
    pub fn new(journal: &'a Journal, path: &'a Path) -> Result<Self, CopyError> {
        let original = journal.report(&Trust::default());
        match original.verdict {
            Verdict::Broken | Verdict::Unsupported => return Err(CopyError::Unusable(original.verdict.into_str())),
            _ if original.proven.frame == 0 => {
                return Err(CopyError::Unusable("cut short before its first signature"));
            }
            _ if path.symlink_metadata().is_ok() => return Err(CopyError::Exists(path.into())),
            _ => (),
        }
        let draft = NamedTempFile::new_in(os::folder_of(path)).map_err(|cause| CopyError::Write(path.into(), cause))?;
        Ok(Self { journal, original, path, draft: BufWriter::new(draft) })
    }

    /// How many frames signatures cover. What a crash left after them is not copied, since no trailer could follow it.
    pub fn signed_frames(&self) -> u64 {
        self.original.proven.frame
    }

    /// The components that the journal's own session declares in its signed frames.
    pub fn signed_components(&self) -> Result<Vec<Component>, ReadError> {
        let mut components = self.journal.components();
        let mut unsigned = 0;
        if !self.original.sealed {
            self.journal.for_each_frame(|number, frame| {
                let is_unsigned_record = number >= self.signed_frames() && frame.kind == kind::RECORD;
                let record = is_unsigned_record.then(|| cbor::decode(frame.payload)).flatten();
                unsigned += usize::from(matches!(record, Some(Record::Component(_))));
                Ok::<_, ReadError>(())
            })?;
        }
        components.truncate(components.len().saturating_sub(unsigned));
        Ok(components)
    }

    /// Appends bytes as they are.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), CopyError> {
        self.draft.write_all(bytes).map_err(|cause| CopyError::Write(self.path.into(), cause))
    }

    /// Appends a frame with its header.
    pub fn write_frame(&mut self, kind: u8, payload: &[u8]) -> Result<(), CopyError> {
        self.write(&frame::header(kind, payload.len()))?;
        self.write(payload)
    }

    /// Appends a proof that the journal's seal is in a ledger.
    pub fn write_proof(&mut self, proof: &Proof) -> Result<(), CopyError> {
        self.write_frame(kind::PROOF, &proof_payload(&proof.to_string()))
    }

    /// Appends the list of file contents, which comes after the notes.
    pub fn content_list(&mut self) -> ListWriter<'_> {
        ListWriter::new(&mut self.draft)
    }

    /// Copies the chain and the notes, and gives the digests of the pieces that it erased.
    pub fn write_chain(&mut self, erased: &HashSet<u64>) -> Result<Vec<Digest>, CopyError> {
        let journal = self.journal;
        let mut digests = Vec::new();
        self.write(&MAGIC)?;
        journal.for_each_frame(|number, frame @ Frame { kind, payload }| {
            if number >= self.signed_frames() && kind != kind::NOTE {
                return Ok(());
            }
            if !erased.contains(&number) {
                return self.write_frame(kind, payload);
            }
            let leaf = frame.leaf().ok_or(ReadError::Changed)?;
            digests.push(leaf.digest);
            self.write_frame(kind::ERASED, &leaf.erased_payload())
        })?;
        Ok(digests)
    }

    /// Loads what has been written so far, so that it can be read before it gets its name.
    pub fn load_draft(&mut self) -> Result<Journal, CopyError> {
        self.draft.flush().map_err(|cause| CopyError::Write(self.path.into(), cause))?;
        Journal::load(self.draft.get_ref().path()).map_err(|cause| CopyError::Write(self.path.into(), cause))
    }

    /// Verifies the copy, gives it its name, and returns its report.
    pub fn finish(self, trust: &Trust) -> Result<Report, CopyError> {
        let failed = |cause| CopyError::Write(self.path.into(), cause);
        let draft = self.draft.into_inner().map_err(|error| failed(error.into_error()))?;
        draft.as_file().sync_all().map_err(failed)?;
        let report = verify(draft.path(), trust, |_| ()).map_err(failed)?;
        let signed = |report: &Report| (report.proven.frame, report.head);
        if report.problem.is_some() || signed(&report) != signed(&self.original) {
            return Err(CopyError::Spoiled(report.problem.map_or("it is cut".into(), |problem| problem.cause)));
        }
        draft.persist_noclobber(self.path).map_err(|refusal| match refusal.error.kind() {
            io::ErrorKind::AlreadyExists => CopyError::Exists(self.path.into()),
            _ => failed(refusal.error),
        })?;
        os::sync_folder_of(self.path).map_err(failed)?;
        Ok(report)
    }
}

/// The components in the trailer, each once, with a name.
pub fn attachments(journal: &Journal) -> impl Iterator<Item = Result<(String, Vec<u8>), ReadError>> {
    let mut seen = HashSet::new();
    let attached = journal.components().into_iter().filter(move |component| {
        component.digest.is_some_and(|digest| journal.is_attached(&digest) && seen.insert(digest))
    });
    attached.map(|component| Ok((component.name.clone(), journal.read_code(&component)?.unwrap_or_default())))
}

/// Those of the components whose code lies outside the chain and was not erased, each once and with its digest. Only
/// these may be attached to a copy, or sent and fetched with the journal.
pub fn outside_chain(journal: &Journal, components: Vec<Component>) -> Vec<(Digest, Component)> {
    let erasures = journal.report(&Trust::default()).erasures;
    let mut excluded: HashSet<_> = erasures.iter().filter_map(|erasure| erasure.component).collect();
    // A fork may declare the same code twice, once within the chain.
    let is_erased = |component: &&Component| {
        journal.extents(component.code).is_ok_and(|extents| extents.iter().any(|extent| extent.is_erased))
    };
    excluded.extend(components.iter().filter(is_erased).filter_map(|component| component.digest));
    let outside = components.into_iter().filter(|component| component.code.is_empty());
    outside.filter_map(|component| Some((component.digest.filter(|it| excluded.insert(*it))?, component))).collect()
}
