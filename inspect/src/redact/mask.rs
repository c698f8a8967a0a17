//! Masks likely secrets in text that is handed on.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;

use verbatim_format::{Journal, ReadError, Trust, Verdict};

use super::encodings::DecodingSearch;
use super::matcher::{Cause, TextMatcher};
use super::search::{Marks, Search};

/// What stands in the place of a likely secret.
pub const MASK: &str = "[credential]";
/// How far the windows of a very long text overlap.
const OVERLAP: usize = 1 << 20;

/// Where the bytes hold likely secrets, without their labels. The ranges are sorted and do not overlap.
///
/// It sees through escapes, percent-encoding and base64, but the bytes must not be compressed. A secret that is split
/// between the events of a stream has a range in each. No range splits an escape, so JSON stays valid when each is
/// replaced.
pub fn likely_secret_ranges(bytes: &[u8]) -> Vec<Range<usize>> {
    ranges_of(TextMatcher::of_secrets(), bytes)
}

fn ranges_of(matcher: &TextMatcher, bytes: &[u8]) -> Vec<Range<usize>> {
    let mut hits = Vec::new();
    let search = DecodingSearch::new(matcher, OVERLAP).joining_only_events();
    search.search_windows(bytes, 0, &mut |cause, hit| hits.extend(matches!(cause, Cause::Secret(_)).then_some(hit)));
    hits.sort_unstable_by_key(|hit| hit.start);
    let mut ranges = Vec::<Range<usize>>::new();
    for hit in hits {
        match ranges.last_mut() {
            Some(last) if hit.start <= last.end => last.end = last.end.max(hit.end),
            _ => ranges.push(hit),
        }
    }
    ranges
}

/// The text with [`MASK`] in the place of each likely secret.
pub fn mask_likely_secrets(text: &str) -> Cow<'_, str> {
    mask_and_count(text).0
}

/// As [`mask_likely_secrets`], with the number of masks.
pub fn mask_and_count(text: &str) -> (Cow<'_, str>, usize) {
    replace(text, &likely_secret_ranges(text.as_bytes()))
}

/// Masks excerpts of one journal. An excerpt may have too little of a secret to show what it is, so the masker first
/// learns the secrets from the whole journal.
pub struct SecretMasker {
    matcher: TextMatcher,
    masks: Cell<u64>,
}

impl SecretMasker {
    /// Learns from a loaded journal. `progress` is called with the number of bytes searched so far.
    pub fn of(journal: &Journal, mut progress: impl FnMut(u64)) -> Result<Self, ReadError> {
        let matcher = TextMatcher::collecting_secrets();
        let scanned = super::scan(journal, &mut Search::new(journal, &matcher, Marks::default()), &mut progress);
        // A broken journal is shown only as far as it can be read.
        if journal.report(&Trust::default()).verdict != Verdict::Broken {
            scanned?;
        }
        Ok(Self { matcher: matcher.knowing_collected(), masks: Cell::new(0) })
    }

    /// The text with [`MASK`] in the place of each likely secret. It is borrowed if there is none.
    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        if text.is_empty() {
            return text.into();
        }
        let (masked, masks) = replace(text, &ranges_of(&self.matcher, text.as_bytes()));
        self.masks.set(self.masks.get() + masks as u64);
        masked
    }

    /// How many masks it has made.
    pub fn masks(&self) -> u64 {
        self.masks.get()
    }
}

fn replace<'t>(text: &'t str, ranges: &[Range<usize>]) -> (Cow<'t, str>, usize) {
    if ranges.is_empty() {
        return (text.into(), 0);
    }
    let mut masked = String::with_capacity(text.len());
    let mut done = 0;
    for range in ranges {
        masked.push_str(&text[done..text.floor_char_boundary(range.start).max(done)]);
        masked.push_str(MASK);
        done = text.ceil_char_boundary(range.end);
    }
    masked.push_str(&text[done..]);
    (masked.into(), ranges.len())
}
