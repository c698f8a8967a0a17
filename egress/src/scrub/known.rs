//! Finds values that are long enough to be masked wherever they occur.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, MatchKind};

use super::spellings::spellings;
use super::{Found, MIN_SECRET_LEN};

pub(super) struct KnownValues {
    finder: AhoCorasick,
    /// Each spelling of a value with its replacement, sorted by spelling.
    spellings: Vec<(String, String)>,
}

impl KnownValues {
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
