//! Makes copies of a journal to share, with text erased or with every component attached. `docs/reference/redaction.md`
//! says which text is found.

mod components;
mod decoded;
mod deltas;
mod encodings;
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
use verbatim_format::trailer::Note;
use verbatim_format::{Digest, Journal, ReadError, Report, SigningKey, Trust};

use self::components::OutsideCode;
use self::matcher::TextMatcher;
use self::search::{Marks, Search};
use self::shown::ViewSearch;

pub use self::components::{AttachedComponent, FindCode, PARENT_REDACTED, may_have_lost_code, possibly_erased};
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
}

fn spots(journal: &Journal, marks: &Marks, frames: u64) -> Result<Vec<MatchedBody>, ReadError> {
    let located = marks.locate(journal, frames)?.into_iter();
    Ok(located.map(|(location, (bytes, causes))| MatchedBody { location, bytes, causes }).collect())
}

/// Writes a copy of a loaded journal without what is selected. `progress` is called with the number of bytes searched
/// so far.
pub fn redact(
    journal: &Journal,
    selection: &Selection,
    output: &Path,
    (key, trust): (&SigningKey, &Trust),
    find: FindCode,
    mut progress: impl FnMut(u64),
) -> Result<Redaction, RedactError> {
    let job = CopyJob { journal, selection, output, key, trust, find, attaches_all: false };
    Ok(job.run(&mut progress)?.0)
}

/// As [`redact`], and attaches every component that is not erased. Also returns the components that were added.
pub fn pack(
    journal: &Journal,
    selection: &Selection,
    output: &Path,
    (key, trust): (&SigningKey, &Trust),
    find: FindCode,
    mut progress: impl FnMut(u64),
) -> Result<(Redaction, Vec<AttachedComponent>), RedactError> {
    CopyJob { journal, selection, output, key, trust, find, attaches_all: true }.run(&mut progress)
}

struct CopyJob<'a> {
    journal: &'a Journal,
    selection: &'a Selection,
    output: &'a Path,
    key: &'a SigningKey,
    trust: &'a Trust,
    find: FindCode<'a>,
    attaches_all: bool,
}

impl<'a> CopyJob<'a> {
    fn run(&self, progress: &mut dyn FnMut(u64)) -> Result<(Redaction, Vec<AttachedComponent>), RedactError> {
        let Self { journal, selection, output, .. } = *self;
        let mut copy = JournalCopy::new(journal, output)?;
        let frames = copy.signed_frames();
        let given = (1..).zip(&selection.patterns).map(|(number, pattern)| (Cause::Pattern(number), pattern.as_str()));
        let patterns: Vec<_> = given.collect();
        let (marks, content) = steps::mark(journal, &selection.steps)?;
        let matcher = TextMatcher::new(&selection.texts, &patterns, content)?.with_secrets(selection.secrets);
        check_reason(&selection.reason, &matcher)?;

        let mut search = Search::new(journal, &matcher, marks);
        let outside = OutsideCode::search(journal, &copy, &mut search, self.find, self.attaches_all)?;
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
            self.write(&mut copy, &search.marks, &outside)?;
            let draft = copy.load_draft()?;
            let shown = shown_in(&views, &draft)?;
            if !search.add_shown(&shown) {
                let explained: BTreeSet<_> = search.unerasable.iter().map(|(cause, _)| *cause).collect();
                let left = shown.iter().map(|shown| shown.cause).filter(|cause| !explained.contains(cause));
                search.unerasable.extend(left.map(|cause| (cause, "listing")));
                break draft.report(self.trust);
            }
            copy = JournalCopy::new(journal, output)?;
        };
        for erasure in &report.erasures {
            search.search_unerasable("erasure_reason", &erasure.reason);
            search.search_unerasable("key_name", erasure.signer.name());
        }

        let mut erased = spots(journal, &search.marks, frames)?;
        erased.extend(outside.erased.into_iter().map(|(_, spot)| spot));
        let asked =
            (1..=selection.texts.len()).map(Cause::Text).chain((1..=selection.patterns.len()).map(Cause::Pattern));
        let written = search.unerasable.is_empty() || selection.allows_remaining;
        let redaction = Redaction {
            report: if written { copy.finish(self.trust)? } else { report },
            erased,
            unmatched: asked.filter(|cause| !search.causes.contains(cause)).collect(),
            remaining: search.unerasable.into_iter().map(|(cause, part)| UnerasableMatch { cause, part }).collect(),
            written,
        };
        Ok((redaction, outside.added))
    }

    fn write(&self, copy: &mut JournalCopy<'a>, marks: &Marks, outside: &OutsideCode) -> Result<(), RedactError> {
        let digests = copy.write_chain(&marks.0.values().map(|mark| mark.frame).collect())?;
        let time = jiff::Timestamp::now().as_microsecond();
        let of_pieces = digests.chunks(Note::MAX_PIECES).map(|pieces| (pieces.to_vec(), None));
        let of_code = outside.erased.iter().map(|(digest, _)| (Vec::new(), Some(*digest)));
        for (pieces, component) in of_pieces.chain(of_code) {
            let signer = self.key.public().clone();
            copy.write(
                &Note { signer, time, reason: self.selection.reason.clone(), pieces, component }.sign(self.key),
            )?;
        }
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
    let in_record = |(cause, part)| MatchedBody {
        location: Location { part, ..Location::default() },
        bytes: 0,
        causes: [cause].into(),
    };
    found.extend(search.unerasable.into_iter().map(in_record));
    Ok(found)
}
