//! Finds values that are long enough to be masked wherever they occur.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use aho_corasick::{AhoCorasick, MatchKind};

use super::spellings::spellings;
use super::{Found, MIN_SECRET_LEN};

const MAX_RECENT: usize = 4;

/// A value and its replacement.
type Swap = (String, String);

/// The finders that were used last, the newest first. Each test of a suite needs the same ones, and building them
/// takes longer than the rest of its replay.
static RECENT: Mutex<Vec<(Vec<Swap>, Arc<KnownValues>)>> = Mutex::new(Vec::new());

pub(super) struct KnownValues {
    finder: AhoCorasick,
    /// Each spelling of a value with its replacement, sorted by spelling.
    spellings: Vec<(String, String)>,
}

impl KnownValues {
    /// As [`Self::new`], but it uses a recent finder for the same values again.
    pub fn shared<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Option<Arc<Self>> {
        let swaps: Vec<Swap> =
            secrets.into_iter().map(|(value, replacement)| (value.to_owned(), replacement.to_owned())).collect();
        let found = RECENT.lock().unwrap().iter().find(|recent| recent.0 == swaps).map(|recent| recent.1.clone());
        let known = match found {
            Some(known) => known,
            None => Arc::new(Self::new(swaps.iter().map(|swap| (swap.0.as_str(), swap.1.as_str())))?),
        };
        let mut recent = RECENT.lock().unwrap();
        recent.retain(|other| other.0 != swaps);
        recent.insert(0, (swaps, known.clone()));
        recent.truncate(MAX_RECENT);
        Some(known)
    }

    /// Gives None if no value is long enough. A value that is given twice keeps its first replacement.
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Option<Self> {
        let mut sorted = BTreeMap::new();
        for (value, replacement) in secrets.into_iter().filter(|(value, _)| value.len() >= MIN_SECRET_LEN) {
            for spelling in spellings(value) {
                sorted.entry(spelling).or_insert_with(|| replacement.to_owned());
            }
        }
        if sorted.is_empty() {
            return None;
        }
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(sorted.keys());
        Some(Self { finder: finder.expect("a few short patterns"), spellings: sorted.into_iter().collect() })
    }

    pub fn find<'a>(&'a self, bytes: &[u8]) -> impl Iterator<Item = Found<'a>> {
        let found = self.finder.find_iter(bytes);
        found.map(|found| Found { range: found.range(), replacement: &self.spellings[found.pattern()].1 })
    }

    pub fn is_in_any_case(&self, text: &str) -> bool {
        self.spellings.iter().any(|(spelling, _)| {
            text.as_bytes().windows(spelling.len()).any(|part| part.eq_ignore_ascii_case(spelling.as_bytes()))
        })
    }

    pub fn longest_spelling(&self) -> usize {
        self.finder.max_pattern_len()
    }

    /// Where the longest end of `bytes` starts that more bytes could make into a value. It is the length if none could.
    pub fn unfinished_from(&self, bytes: &[u8]) -> usize {
        let could_grow = |start: &usize| {
            let end = &bytes[*start..];
            let next = self.spellings.partition_point(|(spelling, _)| spelling.as_bytes() <= end);
            self.spellings.get(next).is_some_and(|(spelling, _)| spelling.as_bytes().starts_with(end))
        };
        (bytes.len().saturating_sub(self.longest_spelling())..bytes.len()).find(could_grow).unwrap_or(bytes.len())
    }
}
