//! Copies to hand over: with text erased, or with every component inside. `docs/reference/redaction.md` says what is found.

mod decoded;
mod deltas;
mod layers;
mod needles;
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

use self::needles::{Content, Needles};
use self::search::{Marks, Search};

pub use self::needles::Cause;
pub use self::pack::{Added, pack};
pub use self::texts::Location;

const MAX_REASON: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum RedactError {
    #[error("a text to erase is empty; if it comes from a variable, check that the variable is set")]
    EmptyText,
    #[error("{0} is not a regular expression: {1}")]
    Pattern(Cause, String),
    #[error("{0}; erase in several rounds")]
    TooMuch(&'static str),
    #[error("the reason is longer than {MAX_REASON} letters; shorten it")]
    LongReason,
    #[error("the reason holds {0}, and a reason can never be erased; word it differently")]
    TellingReason(Cause),
    #[error("it has no step {step}: its steps are 1 to {count}, as `verbatim log` lists them")]
    NoStep { step: u64, count: u64 },
    #[error("the URL of step {0} is erased, so its content cannot be told from its wrapping; redact the original")]
    NoAddress(u64),
    #[error("the component {0} ({1}) is neither in it nor in this home; pack it where it was recorded")]
    NoComponent(String, Digest),
    #[error(transparent)]
    Copy(#[from] CopyError),
    #[error(transparent)]
    Read(#[from] ReadError),
}

/// What to erase.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub texts: Vec<String>,
    /// Regular expressions.
    pub patterns: Vec<String>,
    pub steps: Vec<RangeInclusive<u64>>,
    /// Whatever [`likely_secrets`] finds.
    pub secrets: bool,
    /// Goes in the note.
    pub reason: String,
}

/// Pieces of one body. Later bodies that copy from it share them.
#[derive(Clone, Debug, Serialize)]
pub struct Spot {
    #[serde(flatten)]
    pub location: Location,
    pub bytes: u64,
    pub causes: BTreeSet<Cause>,
}

/// A match in a record, where nothing can be erased.
#[derive(Clone, Debug, Serialize)]
pub struct Remnant {
    #[serde(flatten)]
    pub cause: Cause,
    pub part: &'static str,
}

#[derive(Clone, Debug, Serialize)]
pub struct Redaction {
    /// Of the copy.
    #[serde(flatten)]
    pub report: Report,
    pub erased: Vec<Spot>,
    /// The texts and patterns that occur nowhere.
    pub unmatched: Vec<Cause>,
    pub remaining: Vec<Remnant>,
}

fn spots(journal: &Journal, marks: &Marks, frames: u64) -> Result<Vec<Spot>, ReadError> {
    let located = marks.locate(journal, frames)?.into_iter();
    Ok(located.map(|(location, (bytes, causes))| Spot { location, bytes, causes }).collect())
}

/// None if the attached code holds no needle.
fn spot_in_attachment(search: &mut Search, component: String, code: &[u8]) -> Option<Spot> {
    let location = Location { component: Some(component), part: "attached_code", ..Location::default() };
    Some(Spot { location, bytes: code.len() as u64, causes: search.search_bytes(code) })
        .filter(|spot| !spot.causes.is_empty())
}

/// Writes a copy of a loaded journal without what is selected. `progress` hears how many of its bytes are searched.
pub fn redact(
    journal: &Journal,
    selection: &Selection,
    output: &Path,
    (key, trust): (&SigningKey, &Trust),
    mut progress: impl FnMut(u64),
) -> Result<Redaction, RedactError> {
    let mut copy = JournalCopy::new(journal, output)?;
    let given = (1..).zip(&selection.patterns).map(|(number, pattern)| (Cause::Pattern(number), pattern.as_str()));
    let patterns: Vec<_> = given.chain(secrets::patterns().filter(|_| selection.secrets)).collect();
    let (marks, content) = steps::mark(journal, &selection.steps)?;
    let needles = Needles::new(&selection.texts, &patterns, content)?;
    check_reason(&selection.reason, &needles)?;

    let mut search = Search::new(journal, &needles, marks);
    search.run(copy.signed_frames(), &mut progress)?;
    for earlier in journal.report(trust).erasures {
        search.search_fixed("erasure_reason", &earlier.reason);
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
        remaining: search.fixed.into_iter().map(|(cause, part)| Remnant { cause, part }).collect(),
    })
}

fn check_reason(reason: &str, needles: &Needles) -> Result<(), RedactError> {
    let mut told = None;
    needles.find(reason.as_bytes(), &mut |cause, _| told = told.or(Some(cause).filter(|it| *it != Cause::Repeat)));
    match told {
        Some(cause) => Err(RedactError::TellingReason(cause)),
        None if reason.chars().count() > MAX_REASON => Err(RedactError::LongReason),
        None => Ok(()),
    }
}

/// Where a loaded journal seems to hold secrets, to warn of before it is handed over. It never gives the secrets.
pub fn likely_secrets(journal: &Journal, mut progress: impl FnMut(u64)) -> Result<Vec<Spot>, ReadError> {
    let patterns: Vec<_> = secrets::patterns().collect();
    let needles = Needles::new(&[], &patterns, Content::default()).expect("the patterns are tested");
    let report = journal.report(&Trust::default());
    // Unsigned frames are shown and exported too, as far as they make sense.
    let frames = report.problem.map_or(u64::MAX, |problem| problem.place.frame);
    let mut search = Search::new(journal, &needles, Marks::default());
    search.run(frames, &mut progress)?;
    let mut found = spots(journal, &search.marks, frames)?;
    for attachment in copy::attachments(journal) {
        let (component, code) = attachment?;
        found.extend(spot_in_attachment(&mut search, component, &code));
    }
    let in_record =
        |(cause, part)| Spot { location: Location { part, ..Location::default() }, bytes: 0, causes: [cause].into() };
    found.extend(search.fixed.into_iter().map(in_record));
    Ok(found)
}
