//! Makes copies of a journal to share, with text erased or with components and file contents added. `docs/reference/redaction.md`
//! says which text is found.

mod components;
mod decoded;
mod deltas;
mod encodings;
mod file_search;
mod files;
mod known;
mod labelled;
mod mask;
mod matcher;
mod search;
mod secrets;
mod shown;
mod steps;
mod texts;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;

use serde::Serialize;
use verbatim_format::copy::{self, CopyError, JournalCopy};
use verbatim_format::frame::kind;
use verbatim_format::ledger::Proof;
use verbatim_format::trailer::{ErasedContents, Note};
use verbatim_format::{Digest, Journal, ReadError, Report, SigningKey, Trust};
use verbatim_snapshot::{History, JournalContents};

use self::components::OutsideCode;
use self::files::Files;
use self::matcher::TextMatcher;
use self::search::{Marks, Search};
use self::shown::ViewSearch;

pub use self::components::{AttachedComponent, FindCode, PARENT_REDACTED, may_have_lost_code, possibly_erased};
pub use self::files::{AddContents, ContentsReport, FileProgress};
pub use self::mask::{MASK, SecretMasker, likely_secret_ranges, mask_and_count, mask_likely_secrets};
pub use self::matcher::Cause;
pub use self::texts::Location;

const MAX_REASON: usize = 500;

/// Why a redacted or packed copy cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum RedactError {
    /// A text to erase is empty.
    #[error("a text to erase is empty; if it comes from a variable, check that the variable is set")]
    EmptyText,
    /// A pattern does not compile, for this reason.
    #[error("{0} is not a regular expression: {1}")]
    Pattern(Cause, String),
    /// The texts or patterns are too large to search for together.
    #[error("{0}; erase in several rounds")]
    TooLarge(&'static str),
    /// The reason is longer than the limit.
    #[error("the reason is longer than {MAX_REASON} letters; shorten it")]
    LongReason,
    /// The reason holds something that is to be erased.
    #[error("the reason holds {0}, and a reason can never be erased; word it differently")]
    ReasonHoldsMatch(Cause),
    /// A selected step is not in the journal.
    #[error("it has no step {step}: its steps are 1 to {count}, as `verbatim log` lists them")]
    NoStep {
        /// The step that was selected.
        step: u64,
        /// The number of steps in the journal.
        count: u64,
    },
    /// This step's URL is already erased, so its API is not known.
    #[error("the URL of step {0} is erased, so its content cannot be told from its wrapping; redact the original")]
    ErasedUrl(u64),
    /// The code of the component with this name and digest cannot be found.
    #[error("the component {0} ({1}) is neither in it nor in this home; pack it where it was recorded")]
    NoComponent(String, Digest),
    /// The contents of files cannot be read or copied.
    #[error(transparent)]
    Contents(anyhow::Error),
    /// The copy cannot be written.
    #[error(transparent)]
    Copy(#[from] CopyError),
    /// The journal cannot be read.
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// What to erase.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Texts to erase wherever they occur, in any case.
    pub texts: Vec<String>,
    /// Regular expressions whose matches are erased.
    pub patterns: Vec<String>,
    /// Steps to erase, with the steps beneath them and any repeats of their content.
    pub steps: Vec<RangeInclusive<u64>>,
    /// Whether to erase whatever [`likely_secrets`] finds.
    pub secrets: bool,
    /// The reason, which is stored in the signed note of the erasure.
    pub reason: String,
    /// Whether the copy is written even if a match cannot be erased.
    pub allows_remaining: bool,
}

/// The matching pieces of one body. Later bodies that copy from it share these pieces.
#[derive(Clone, Debug, Serialize)]
pub struct MatchedBody {
    /// The body that holds them.
    #[serde(flatten)]
    pub location: Location,
    /// Their total size.
    pub bytes: u64,
    /// What they matched.
    pub causes: BTreeSet<Cause>,
}

/// A match in a record, where nothing can be erased.
#[derive(Clone, Debug, Serialize)]
pub struct UnerasableMatch {
    /// What matched.
    #[serde(flatten)]
    pub cause: Cause,
    /// The field that holds the match, such as `session_name`.
    pub part: &'static str,
}

/// What a redaction did.
#[derive(Clone, Debug, Serialize)]
pub struct Redaction {
    /// The result of verifying the copy.
    #[serde(flatten)]
    pub report: Report,
    /// What was erased.
    pub erased: Vec<MatchedBody>,
    /// The texts and patterns that occur nowhere.
    pub unmatched: Vec<Cause>,
    /// The matches that cannot be erased.
    pub remaining: Vec<UnerasableMatch>,
    /// Whether the copy was written. If not, the other fields describe the copy that was discarded.
    pub written: bool,
    /// What became of the contents of files, if the session has snapshots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<ContentsReport>,
}

fn spots(journal: &Journal, marks: &Marks, frames: u64) -> Result<Vec<MatchedBody>, ReadError> {
    let located = marks.locate(journal, frames)?.into_iter();
    Ok(located.map(|(location, (bytes, causes))| MatchedBody { location, bytes, causes }).collect())
}

/// Writes a copy of a loaded journal without what is selected. It searches no file contents but those that the journal
/// carries. `progress` is called with the number of bytes searched so far.
pub fn redact(
    journal: &Journal,
    selection: &Selection,
    output: &Path,
    (key, trust): (&SigningKey, &Trust),
    find: FindCode,
    mut progress: impl FnMut(u64),
) -> Result<Redaction, RedactError> {
    let contents = &JournalContents::carried_by(journal)?;
    let adds_contents = AddContents::Nothing;
    let job = CopyJob {
        journal,
        selection,
        output,
        key,
        trust,
        find,
        adds_components: false,
        contents,
        adds_contents,
        proof: None,
    };
    Ok(job.run(&mut progress, &|_, _, _| ())?.0)
}

/// The making of one copy.
pub struct CopyJob<'a> {
    /// The original, loaded whole.
    pub journal: &'a Journal,
    /// What to erase.
    pub selection: &'a Selection,
    /// The path of the copy.
    pub output: &'a Path,
    /// The key that signs the notes.
    pub key: &'a SigningKey,
    /// The keys against which the copy is verified.
    pub trust: &'a Trust,
    /// Where the code of large components is found.
    pub find: FindCode<'a>,
    /// Whether every component that is not erased is attached.
    pub adds_components: bool,
    /// Where the contents of files are found.
    pub contents: &'a JournalContents,
    /// Which of them are added.
    pub adds_contents: AddContents,
    /// A proof of the ledger to carry, in place of any that the original has.
    pub proof: Option<&'a Proof>,
}

impl<'a> CopyJob<'a> {
    /// Writes the copy, and also gives the components that were added. `progress` is as for [`redact`].
    pub fn run(
        &self,
        progress: &mut dyn FnMut(u64),
        file_progress: FileProgress,
    ) -> Result<(Redaction, Vec<AttachedComponent>), RedactError> {
        let Self { journal, selection, output, .. } = *self;
        let mut copy = JournalCopy::new(journal, output)?;
        let frames = copy.signed_frames();
        let given = (1..).zip(&selection.patterns).map(|(number, pattern)| (Cause::Pattern(number), pattern.as_str()));
        let patterns: Vec<_> = given.collect();
        let (marks, content) = steps::mark(journal, &selection.steps)?;
        let matcher = TextMatcher::new(&selection.texts, &patterns, content)?.with_secrets(selection.secrets);
        check_reason(&selection.reason, &matcher)?;

        let mut search = Search::new(journal, &matcher, marks);
        let outside = OutsideCode::search(journal, &copy, &mut search, self.find, self.adds_components)?;
        let mut files = Files::search(journal, frames, (self.contents, self.adds_contents), &mut search, file_progress)
            .map_err(RedactError::Contents)?;
        let shown_in = |views: &ViewSearch, journal: &Journal| match matcher.is_empty() {
            true => Ok(Vec::new()),
            false => views.search_with_ancestors(journal),
        };
        if !matcher.is_empty() {
            search.run(frames, progress)?;
        }
        let views = ViewSearch::new(&matcher);
        search.add_missed(shown_in(&views, journal)?);
        search.marks.0.retain(|_, mark| mark.frame < frames);

        // An erasure changes what the views join, so the copy itself is searched until nothing more can be erased.
        let views = views.with_phrases(&selection.texts);
        let report = loop {
            self.write(&mut copy, &search.marks, &outside, &files)?;
            let draft = copy.load_draft()?;
            let shown = shown_in(&views, &draft)?;
            if !search.add_shown(&shown) {
                let explained: BTreeSet<_> = search.unerasable.iter().map(|(cause, _)| *cause).collect();
                let left = shown.iter().map(|shown| shown.cause).filter(|cause| !explained.contains(cause));
                search.unerasable.extend(left.map(|cause| (cause, "listing")));
                if let Some(contents) = &mut files.report {
                    contents.readable = History::read(&draft).is_ok_and(|history| history.ensure_readable().is_ok());
                }
                break draft.report(self.trust);
            }
            copy = JournalCopy::new(journal, output)?;
        };
        for erasure in &report.erasures {
            search.search_unerasable("erasure_reason", &erasure.reason);
            search.search_unerasable("key_name", erasure.signer.name());
        }

        search.search_unerasable("ledger_proof", report.proof.as_deref().unwrap_or_default());

        let mut erased = spots(journal, &search.marks, frames)?;
        erased.extend(outside.erased.into_iter().map(|(_, spot)| spot));
        erased.append(&mut files.spots);
        let asked =
            (1..=selection.texts.len()).map(Cause::Text).chain((1..=selection.patterns.len()).map(Cause::Pattern));
        let written = search.unerasable.is_empty() || selection.allows_remaining;
        if written {
            files.write(&mut copy, self.contents, file_progress).map_err(RedactError::Contents)?;
        }
        let redaction = Redaction {
            report: if written { copy.finish(self.trust)? } else { report },
            erased,
            unmatched: asked.filter(|cause| !search.causes.contains(cause)).collect(),
            remaining: search.unerasable.into_iter().map(|(cause, part)| UnerasableMatch { cause, part }).collect(),
            written,
            contents: files.report,
        };
        Ok((redaction, outside.added))
    }

    fn write(
        &self,
        copy: &mut JournalCopy<'a>,
        marks: &Marks,
        outside: &OutsideCode,
        files: &Files,
    ) -> Result<(), RedactError> {
        let digests = copy.write_chain(&marks.0.values().map(|mark| mark.frame).collect())?;
        let time = jiff::Timestamp::now().as_microsecond();
        let of_pieces = digests.chunks(Note::MAX_PIECES).map(|pieces| (pieces.to_vec(), None, None));
        let of_code = outside.erased.iter().map(|(digest, _)| (Vec::new(), Some(*digest), None));
        let session = self.journal.start().ok_or(ReadError::Changed)?.session;
        let of_files = files.erased.chunks(Note::MAX_PIECES).map(|ids| ErasedContents { session, ids: ids.into() });
        let of_files = of_files.map(|contents| (Vec::new(), None, Some(contents)));
        for (pieces, component, contents) in of_pieces.chain(of_code).chain(of_files) {
            let signer = self.key.public().clone();
            copy.write(
                &Note { signer, time, reason: self.selection.reason.clone(), pieces, component, contents }
                    .sign(self.key),
            )?;
        }
        let carried = self.proof.is_none().then(|| self.journal.report(self.trust).proof?.parse().ok()).flatten();
        self.proof.or(carried.as_ref()).map_or(Ok(()), |proof| copy.write_proof(proof))?;
        for attached in &outside.attached {
            let code = components::read(self.journal, attached, self.find)?.ok_or(ReadError::Changed)?;
            copy.write_frame(kind::ATTACHMENT, &code)?;
        }
        Ok(())
    }
}

fn check_reason(reason: &str, matcher: &TextMatcher) -> Result<(), RedactError> {
    let mut matched = None;
    matcher
        .find(reason.as_bytes(), &mut |cause, _| matched = matched.or(Some(cause).filter(|it| *it != Cause::Repeat)));
    match matched {
        Some(cause) => Err(RedactError::ReasonHoldsMatch(cause)),
        None if reason.chars().count() > MAX_REASON => Err(RedactError::LongReason),
        None => Ok(()),
    }
}

/// Searches all that can be shown of a journal, and returns the number of frames that this covers.
fn scan(journal: &Journal, search: &mut Search, progress: &mut dyn FnMut(u64)) -> Result<u64, ReadError> {
    // Unsigned frames are shown and exported too, as far as they make sense.
    let frames = journal.report(&Trust::default()).problem.map_or(u64::MAX, |problem| problem.place.frame);
    search.run(frames, progress)?;
    let shown = ViewSearch::new(search.matcher).search(journal)?;
    search.add_missed(shown);
    Ok(frames)
}

/// Finds where a loaded journal seems to hold secrets, for a warning before it is shared. The result never holds the
/// secrets themselves.
pub fn likely_secrets(journal: &Journal, mut progress: impl FnMut(u64)) -> Result<Vec<MatchedBody>, ReadError> {
    let mut search = Search::new(journal, TextMatcher::of_secrets(), Marks::default());
    let frames = scan(journal, &mut search, &mut progress)?;
    let mut found = spots(journal, &search.marks, frames)?;
    for attachment in copy::attachments(journal) {
        let (component, code) = attachment?;
        found.extend(components::spot_in_code(&mut search, component, &code));
    }
    found
        .extend(files::spots_in_carried(journal, &search).map_err(|error| ReadError::Malformed(format!("{error:#}")))?);
    let in_record = |(cause, part)| MatchedBody {
        location: Location { part, ..Location::default() },
        bytes: 0,
        causes: [cause].into(),
    };
    found.extend(search.unerasable.into_iter().map(in_record));
    Ok(found)
}
