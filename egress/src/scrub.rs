//! Takes the values of secrets out of bytes before a component or the journal sees them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::*;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

/// The bytes that URL encoders escape.
pub(crate) const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The shortest value that is scrubbed. Replacing a shorter one would damage ordinary text, and the gaps would reveal it.
pub const MIN_SECRET_LEN: usize = 8;

/// Replaces the values of a fixed set of secrets. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Scrubber(Option<Arc<Patterns>>);

struct Patterns {
    finder: AhoCorasick,
    /// Each spelling of a value, and what replaces it.
    swaps: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Scrubber {
    /// Takes each value and its replacement. A value is found as it is, URL-encoded, JSON-escaped and inside base64.
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut swaps = Vec::new();
        let mut seen = BTreeSet::new();
        for (value, replacement) in
            secrets.into_iter().filter(|(value, _)| value.len() >= MIN_SECRET_LEN && seen.insert(*value))
        {
            swaps.extend(spellings(value).into_iter().map(|spelling| (spelling.into_bytes(), replacement.into())));
        }
        if swaps.is_empty() {
            return Self(None);
        }
        let finder =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(swaps.iter().map(|swap| &swap.0));
        Self(Some(Arc::new(Patterns { finder: finder.expect("a few short patterns"), swaps })))
    }

    /// Whether it knows no secret.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The bytes with every secret replaced.
    pub fn scrub(&self, bytes: &[u8]) -> Vec<u8> {
        let mut stream = self.stream();
        let mut scrubbed = stream.push(bytes);
        scrubbed.extend(stream.finish());
        scrubbed
    }

    /// Copies nothing unless there is a secret.
    pub fn scrub_if_needed<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if self.finds_any(bytes) { self.scrub(bytes).into() } else { bytes.into() }
    }

    /// The text with every secret replaced.
    pub fn scrub_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.scrub(text.as_bytes())).into_owned()
    }

    /// The length of the longest spelling of any secret.
    pub fn longest_spelling(&self) -> usize {
        self.0.as_ref().map_or(0, |patterns| patterns.finder.max_pattern_len())
    }

    /// Whether the bytes hold a secret.
    pub fn finds_any(&self, bytes: &[u8]) -> bool {
        self.touches(bytes, 0..bytes.len())
    }

    /// Whether any byte in `range` is part of a secret or, if it is empty, whether it lies inside one.
    pub fn touches(&self, bytes: &[u8], range: Range<usize>) -> bool {
        let mut found = self.0.iter().flat_map(|patterns| patterns.finder.find_iter(bytes));
        found.any(|secret| secret.start() < range.end && range.start < secret.end())
    }

    /// Scrubs bytes that arrive in parts.
    pub fn stream(&self) -> ScrubStream {
        ScrubStream { scrubber: self.clone(), held: Vec::new() }
    }
}

/// Encoders disagree about which signs they escape, and about the case of hex digits.
fn escaped_spellings(value: &str) -> Vec<String> {
    /// What each of the common URL encoders leaves alone, besides `-._`.
    const KEPT_IN_URLS: [&str; 7] = ["", "~", "~/", "*", "~*!'()", "~$&+=:@", "~*!'();,/?:@&=+$#"];
    /// What each of the common JSON encoders writes as `\u00XX`.
    const ESCAPED_IN_JSON: [&str; 4] = ["", "<>&", "<>&='", "<>&'+\"`"];
    let mut spellings = vec![value.to_owned()];
    for case in [str::to_ascii_uppercase, str::to_ascii_lowercase] {
        for kept in KEPT_IN_URLS {
            let spell = |byte: u8| match char::from(byte) {
                letter if letter.is_ascii_alphanumeric() || "-._".contains(letter) || kept.contains(letter) => {
                    letter.into()
                }
                _ => case(&format!("%{byte:02x}")),
            };
            let url: String = value.bytes().map(spell).collect();
            spellings.extend([url.replace("%20", "+"), url]);
        }
        for (escaped, is_all_ascii) in ESCAPED_IN_JSON.into_iter().flat_map(|signs| [(signs, false), (signs, true)]) {
            let spell = |letter: char| match letter {
                _ if escaped.contains(letter) || is_all_ascii && !letter.is_ascii() => letter
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{}", case(&format!("{unit:04x}"))))
                    .collect(),
                '"' | '\\' => format!("\\{letter}"),
                _ => letter.into(),
            };
            let json: String = value.chars().map(spell).collect();
            spellings.extend([json.replace('/', "\\/"), json]);
        }
    }
    spellings
}

fn spellings(value: &str) -> Vec<String> {
    let mut spellings = escaped_spellings(value);
    for (shift, mixed) in [(0, 0), (1, 2), (2, 3)] {
        // Only the letters that depend on the value alone, whatever comes before and after it.
        let encoded = BASE64_STANDARD.encode([&[0; 2][..shift], value.as_bytes()].concat());
        let own = &encoded[mixed..(shift + value.len()) * 8 / 6];
        spellings.extend([own.into(), own.replace('+', "-").replace('/', "_")]);
    }
    spellings.sort();
    spellings.dedup();
    spellings
}

/// Holds back only bytes that could be the start of a secret, so streams keep their pace.
pub struct ScrubStream {
    scrubber: Scrubber,
    held: Vec<u8>,
}

impl ScrubStream {
    /// Takes the next bytes, and gives those that are safe to pass on.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        self.release(false)
    }

    /// Gives the bytes that were held back.
    pub fn finish(&mut self) -> Vec<u8> {
        self.release(true)
    }

    fn release(&mut self, is_last: bool) -> Vec<u8> {
        let Some(patterns) = &self.scrubber.0 else { return std::mem::take(&mut self.held) };
        let held = &self.held;
        let could_grow = |at: &usize| {
            patterns
                .swaps
                .iter()
                .any(|(spelling, _)| spelling.len() > held.len() - at && spelling.starts_with(&held[*at..]))
        };
        let undecided_from = |done: usize| {
            let mut tail = held.len().saturating_sub(patterns.finder.max_pattern_len()).max(done)..held.len();
            tail.find(|at| !is_last && could_grow(at)).unwrap_or(held.len())
        };
        let mut released = Vec::with_capacity(held.len());
        let mut done = 0;
        let mut undecided = undecided_from(0);
        for found in patterns.finder.find_iter(held) {
            if found.start() >= undecided {
                break;
            }
            released.extend_from_slice(&held[done..found.start()]);
            released.extend_from_slice(&patterns.swaps[found.pattern()].1);
            done = found.end();
            if done > undecided {
                undecided = undecided_from(done);
            }
        }
        released.extend_from_slice(&held[done..undecided]);
        self.held.drain(..undecided);
        released
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "s3cr/et+s3cr\"value";

    #[test]
    fn every_split_gives_the_same_result() {
        let scrubber = Scrubber::new([(SECRET, "[A]"), ("s3cr/et+", "[B]")]);
        let text = format!("s3cr{SECRET}{SECRET} s3cr/et+s3 s3cr%2Fet%2Bs3cr%22value s3cr\\/et+s3cr\\\"value s3");
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut stream = scrubber.stream();
            let mut scrubbed = Vec::new();
            let mut rest = text.as_bytes();
            while !rest.is_empty() {
                scrubbed.extend(stream.push(rest.split_off(..rng.usize(1..=rest.len().min(9))).unwrap()));
            }
            scrubbed.extend(stream.finish());
            assert_eq!(String::from_utf8(scrubbed).unwrap(), "s3cr[A][A] [B]s3 [A] [A] s3");
        }
    }

    #[test]
    fn a_secret_is_found_in_base64_at_any_offset() {
        let scrubber = Scrubber::new([(SECRET, "[A]")]);
        for user in ["a:", "ab:", "abc:"] {
            assert!(scrubber.scrub_text(&BASE64_STANDARD.encode(format!("{user}{SECRET}!"))).contains("[A]"));
        }
    }

    #[test]
    fn a_secret_is_found_whichever_signs_are_escaped() {
        let scrubber = Scrubber::new([("wJalr/K7+bPx z=", "[A]"), ("aB3!#$%&(/x~é", "[A]")]);
        for echo in [
            r"wJalr/K7+bPx z\u003d",
            r"wJalr\/K7\u002BbPx z=",
            "wJalr%2fK7%2bbPx%20z%3d",
            "wJalr/K7%2BbPx+z%3D",
            "aB3%21%23%24%25%26%28/x~%C3%A9",
            "aB3!%23%24%25%26(%2Fx~%C3%A9",
            r"aB3!#$%&(/x~\u00e9",
        ] {
            assert_eq!(scrubber.scrub_text(echo), "[A]");
        }
    }

    #[test]
    fn other_bytes_are_not_held_back() {
        assert_eq!(Scrubber::new([(SECRET, "")]).stream().push(b"data: {}\n\n"), b"data: {}\n\n");
    }
}
