//! Finds values that are long enough to be masked wherever they occur.
//!
//! A process may bring a new value in each request, such as a signature. An automaton for hundreds of values takes far
//! longer to build than a request takes, so the spellings are only sorted, and a filter says where to look one up.
//! Lookups compare the same bytes again and again if a value and a text both repeat themselves. Only such a text is
//! worth an automaton.

use std::sync::{Arc, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use super::spellings::{spellings, utf16_spellings};
use super::{Found, MIN_SECRET_LEN};

/// The text is sampled this many bytes at a time.
const SAMPLE: usize = 4;
/// With a sample at every so many bytes, one lies within the start of each spelling in the text.
const STRIDE: usize = MIN_SECRET_LEN - SAMPLE + 1;
/// The filter's bit for the whole start of a spelling. Each lower bit stands for a sample at that offset in a start.
const WHOLE_START: u8 = 1 << STRIDE;
/// How many bytes the lookups may compare for each byte of a text, before the automaton takes over.
const BUDGET_PER_BYTE: usize = 16;

/// One spelling of a value. None is shorter than [`MIN_SECRET_LEN`].
#[derive(Clone)]
pub(super) struct Spelling {
    /// Its first bytes, which sort as the text does.
    start: u64,
    text: Arc<[u8]>,
    replacement: Arc<str>,
}

impl Spelling {
    /// Gives none for a value that is too short.
    pub fn all_of(value: &str, replacement: &str) -> Vec<Self> {
        if value.len() < MIN_SECRET_LEN {
            return Vec::new();
        }
        let shared = Arc::<str>::from(replacement);
        let narrow = spellings(value).into_iter().filter_map(|text| Self::new(text.into_bytes(), shared.clone()));
        let wide = utf16_spellings(value, replacement).into_iter();
        narrow.chain(wide.filter_map(|(text, replacement)| Self::new(text, replacement.into()))).collect()
    }

    fn new(text: Vec<u8>, replacement: Arc<str>) -> Option<Self> {
        Some(Self { start: start_of(&text)?, text: text.into(), replacement })
    }
}

fn start_of(bytes: &[u8]) -> Option<u64> {
    bytes.first_chunk::<MIN_SECRET_LEN>().copied().map(u64::from_be_bytes)
}

fn common_prefix(one: &[u8], other: &[u8]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

fn slot_of(bytes: u64) -> usize {
    (bytes.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize
}

fn slot_of_sample(sample: &[u8; SAMPLE]) -> usize {
    slot_of(u32::from_le_bytes(*sample).into())
}

pub(super) struct KnownValues {
    /// Sorted, and each only once.
    spellings: Vec<Spelling>,
    /// By the hash of some bytes, what they may be. It may be wrong where a bit is set, but never where one is clear.
    filter: Box<[u8; 1 << 16]>,
    longest: usize,
    /// Built when a text first uses up its budget.
    automaton: OnceLock<AhoCorasick>,
}

impl KnownValues {
    /// Gives None if there are no spellings. One that is given twice keeps its first replacement.
    pub fn new(mut spellings: Vec<Spelling>) -> Option<Self> {
        let longest = spellings.iter().map(|spelling| spelling.text.len()).max()?;
        spellings.sort_by(|one, other| one.start.cmp(&other.start).then_with(|| one.text.cmp(&other.text)));
        spellings.dedup_by(|later, earlier| later.start == earlier.start && later.text == earlier.text);
        let mut filter = Box::new([0_u8; 1 << 16]);
        for spelling in &spellings {
            filter[slot_of(spelling.start)] |= WHOLE_START;
            for (offset, sample) in spelling.start.to_be_bytes().array_windows().enumerate() {
                filter[slot_of_sample(sample)] |= 1 << offset;
            }
        }
        Some(Self { spellings, filter, longest, automaton: OnceLock::new() })
    }

    /// The spellings in the bytes, from the left. Of those that begin at one place, the longest counts.
    pub fn find<'a>(&'a self, bytes: &[u8]) -> impl Iterator<Item = Found<'a>> {
        let mut done = 0;
        let mut budget = BUDGET_PER_BYTE.saturating_mul(bytes.len());
        std::iter::from_fn(move || {
            let (skipped, spelling) = self.first_in(&bytes[done..], &mut budget)?;
            let start = done + skipped;
            done = start + spelling.text.len();
            Some(Found { range: start..done, replacement: &spelling.replacement })
        })
    }

    fn first_in(&self, bytes: &[u8], budget: &mut usize) -> Option<(usize, &Spelling)> {
        if bytes.len() < MIN_SECRET_LEN {
            return None;
        }
        let mut position = 0;
        while *budget > 0 {
            let sample = bytes.get(position..position + SAMPLE)?.first_chunk()?;
            let mut offsets = self.filter[slot_of_sample(sample)] & !WHOLE_START;
            // The largest offset gives the earliest start.
            while let Some(offset) = offsets.checked_ilog2() {
                offsets ^= 1 << offset;
                if let Some(start) = position.checked_sub(offset as usize)
                    && let Some(spelling) = self.longest_prefix_of(&bytes[start..], budget)
                {
                    return Some((start, spelling));
                }
            }
            position += STRIDE;
        }
        let found = self.automaton().find(bytes)?;
        Some((found.start(), &self.spellings[found.pattern().as_usize()]))
    }

    fn automaton(&self) -> &AhoCorasick {
        self.automaton.get_or_init(|| {
            // This kind is the quickest to build.
            AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .match_kind(MatchKind::LeftmostLongest)
                .build(self.spellings.iter().map(|spelling| &spelling.text))
                .expect("the spellings are far smaller than an automaton's limit")
        })
    }

    /// Takes the bytes that it compares from `budget`. Its answer is right even if that runs out.
    fn longest_prefix_of(&self, mut bytes: &[u8], budget: &mut usize) -> Option<&Spelling> {
        while self.filter[slot_of(start_of(bytes)?)] & WHOLE_START != 0 {
            let after = self.first_after(bytes);
            // No spelling has more in common with the bytes than the two that they sort between.
            let shared_with_next = self.spellings.get(after).map_or(0, |next| common_prefix(bytes, &next.text));
            *budget = budget.saturating_sub(shared_with_next);
            let nearest = &self.spellings[after.checked_sub(1)?];
            let shared = common_prefix(bytes, &nearest.text);
            *budget = budget.saturating_sub(shared);
            if shared == nearest.text.len() {
                return Some(nearest);
            }
            // A spelling that the bytes begin with sorts before the nearest, so the nearest begins with it too.
            bytes = &bytes[..shared];
        }
        None
    }

    /// The index of the first spelling that sorts after the bytes.
    fn first_after(&self, bytes: &[u8]) -> usize {
        self.spellings.partition_point(|spelling| *spelling.text <= *bytes)
    }

    pub fn is_in_any_case(&self, text: &str) -> bool {
        self.spellings.iter().any(|spelling| {
            text.as_bytes().windows(spelling.text.len()).any(|part| part.eq_ignore_ascii_case(&spelling.text))
        })
    }

    pub fn longest_spelling(&self) -> usize {
        self.longest
    }

    /// Where the longest end of `bytes` starts that more bytes could make into a value. It is the length if none could.
    pub fn unfinished_from(&self, bytes: &[u8]) -> usize {
        let could_grow = |start: &usize| {
            let end = &bytes[*start..];
            start_of(end).is_none_or(|start| self.filter[slot_of(start)] & WHOLE_START != 0)
                && self.spellings.get(self.first_after(end)).is_some_and(|spelling| spelling.text.starts_with(end))
        };
        (bytes.len().saturating_sub(self.longest)..bytes.len()).find(could_grow).unwrap_or(bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text sorts after one of the values and before the other.
    #[test]
    fn only_a_text_that_nearly_matches_everywhere_needs_the_automaton() {
        for last in ["a", "c"] {
            let value = "b".repeat(2000) + last;
            let known = KnownValues::new(Spelling::all_of(&value, "")).unwrap();
            let starts = |text: String| known.find(text.as_bytes()).map(|found| found.range.start).collect::<Vec<_>>();

            assert_eq!(starts(format!("{value} and {value}")), [0, 2006]);
            assert!(known.automaton.get().is_none());

            assert_eq!(starts(format!("{value}{}{value} {value}", "b".repeat(20_000))), [0, 22_001, 24_003]);
            assert!(known.automaton.get().is_some());
        }
    }

    /// Few letters make values that overlap, repeat and begin alike.
    #[test]
    fn it_finds_what_an_automaton_finds() {
        let mut matches = 0;
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let letters: Vec<_> = ["ab", "aaaaab", "a/ é", "0123456789abcdef"][rng.usize(..4)].chars().collect();
            let mut values = vec![String::new()];
            for _ in 0..rng.usize(1..40) {
                let mut value: String = values[rng.usize(..values.len())].chars().take(rng.usize(..20)).collect();
                value.extend((0..rng.usize(..12)).map(|_| letters[rng.usize(..letters.len())]));
                values.push(value);
            }
            let all: Vec<_> = values.iter().flat_map(|value| Spelling::all_of(value, value)).collect();
            let Some(known) = KnownValues::new(all.clone()) else { continue };
            let patterns = all.iter().map(|spelling| &spelling.text);
            let automaton = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns).unwrap();
            let mut text = Vec::<u8>::new();
            for _ in 0..30 {
                let part = &all[rng.usize(..all.len())].text;
                text.extend(&part[..rng.usize(..2 * part.len()).min(part.len())]);

                let found: Vec<_> = known.find(&text).map(|found| (found.range, found.replacement)).collect();
                let expected =
                    automaton.find_iter(&text).map(|found| (found.range(), &*all[found.pattern()].replacement));
                assert_eq!(found, expected.collect::<Vec<_>>(), "seed {seed}");
                matches += found.len();

                let could_grow =
                    |end: &[u8]| all.iter().any(|one| one.text.len() > end.len() && one.text.starts_with(end));
                let unfinished =
                    (text.len().saturating_sub(known.longest)..=text.len()).find(|at| could_grow(&text[*at..]));
                assert_eq!(Some(known.unfinished_from(&text)), unfinished, "seed {seed}");
            }
        }
        assert!(matches > 10_000);
    }
}
