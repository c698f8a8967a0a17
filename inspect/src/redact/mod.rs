//! Makes copies of a journal to share, with text erased or with every component attached. `docs/reference/redaction.md`
//! says which text is found.

mod decoded;
mod deltas;
mod encodings;
mod labelled;
mod mask;
mod matcher;
mod pack;
mod search;
mod secrets;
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

use self::matcher::TextMatcher;
use self::search::{Marks, Search};

pub use self::mask::{MASK, likely_secret_ranges, mask_and_count, mask_likely_secrets};
pub use self::matcher::Cause;
pub use self::pack::{AttachedComponent, pack};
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
    /// Exact texts to erase wherever they occur.
    pub texts: Vec<String>,
    /// Regular expressions whose matches are erased.
    pub patterns: Vec<String>,
    /// Steps to erase, with the steps beneath them and any repeats of their content.
    pub steps: Vec<RangeInclusive<u64>>,
    /// Whether to erase whatever [`likely_secrets`] finds.
    pub secrets: bool,
    /// The reason, which is stored in the signed note of the erasure.
    pub reason: String,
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
    /// The matches that cannot be erased, and so are still in the copy.
    pub remaining: Vec<UnerasableMatch>,
}

fn spots(journal: &Journal, marks: &Marks, frames: u64) -> Result<Vec<MatchedBody>, ReadError> {
    let located = marks.locate(journal, frames)?.into_iter();
    Ok(located.map(|(location, (bytes, causes))| MatchedBody { location, bytes, causes }).collect())
}

/// Returns `None` if nothing in the attached code matches.
fn spot_in_attachment(search: &mut Search, component: String, code: &[u8]) -> Option<MatchedBody> {
    let location = Location { component: Some(component), part: "attached_code", ..Location::default() };
    Some(MatchedBody { location, bytes: code.len() as u64, causes: search.search_bytes(code) })
        .filter(|spot| !spot.causes.is_empty())
}

/// Writes a copy of a loaded journal without what is selected. `progress` is called with the number of bytes searched
/// so far.
pub fn redact(
    journal: &Journal,
    selection: &Selection,
    output: &Path,
    (key, trust): (&SigningKey, &Trust),
    mut progress: impl FnMut(u64),
) -> Result<Redaction, RedactError> {
    let mut copy = JournalCopy::new(journal, output)?;
    let given = (1..).zip(&selection.patterns).map(|(number, pattern)| (Cause::Pattern(number), pattern.as_str()));
    let patterns: Vec<_> = given.collect();
    let (marks, content) = steps::mark(journal, &selection.steps)?;
    let matcher = TextMatcher::new(&selection.texts, &patterns, content)?.with_secrets(selection.secrets);
    check_reason(&selection.reason, &matcher)?;

    let mut search = Search::new(journal, &matcher, marks);
    search.run(copy.signed_frames(), &mut progress)?;
    for earlier in journal.report(trust).erasures {
        search.search_unerasable("erasure_reason", &earlier.reason);
    }
    search.marks.0.retain(|_, mark| mark.frame < copy.signed_frames());
    let mut erased = spots(journal, &search.marks, copy.signed_frames())?;

    let digests = copy.write_chain(&search.marks.0.values().map(|mark| mark.frame).collect())?;
    let time = jiff::Timestamp::now().as_microsecond();
    for pieces in digests.chunks(Note::MAX_PIECES) {
        let note = Note { signer: key.public().clone(), time, reason: selection.reason.clone(), pieces: pieces.into() };
        copy.write(&note.sign(key))?;
    }
    for attachment in copy::attachments(journal) {
        let (component, code) = attachment?;
        match spot_in_attachment(&mut search, component, &code) {
            Some(spot) => erased.push(spot),
            None => copy.write_frame(kind::ATTACHMENT, &code)?,
        }
    }
    let asked = (1..=selection.texts.len()).map(Cause::Text).chain((1..=selection.patterns.len()).map(Cause::Pattern));
    Ok(Redaction {
        report: copy.finish(trust)?,
        erased,
        unmatched: asked.filter(|cause| !search.causes.contains(cause)).collect(),
        remaining: search.unerasable.into_iter().map(|(cause, part)| UnerasableMatch { cause, part }).collect(),
    })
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

/// Finds where a loaded journal seems to hold secrets, for a warning before it is shared. The result never holds the
/// secrets themselves.
pub fn likely_secrets(journal: &Journal, mut progress: impl FnMut(u64)) -> Result<Vec<MatchedBody>, ReadError> {
    let report = journal.report(&Trust::default());
    // Unsigned frames are shown and exported too, as far as they make sense.
    let frames = report.problem.map_or(u64::MAX, |problem| problem.place.frame);
    let mut search = Search::new(journal, TextMatcher::of_secrets(), Marks::default());
    search.run(frames, &mut progress)?;
    let mut found = spots(journal, &search.marks, frames)?;
    for attachment in copy::attachments(journal) {
        let (component, code) = attachment?;
        found.extend(spot_in_attachment(&mut search, component, &code));
    }
    let in_record = |(cause, part)| MatchedBody {
        location: Location { part, ..Location::default() },
        bytes: 0,
        causes: [cause].into(),
    };
    found.extend(search.unerasable.into_iter().map(in_record));
    Ok(found)
}
