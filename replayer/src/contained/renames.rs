//! The names that a replay has drawn in place of recorded ones: temporary files, commits and an agent's ids.
//!
//! A recorded reply uses the recorded names. So they are replaced in it, and in what the recorded requests repeat of it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use aho_corasick::{AhoCorasick, MatchKind};
use regex::bytes::Regex;

/// Git shortens the id of a commit to no fewer digits.
const SHORTEST_COMMIT: usize = 7;
/// A shorter name could be any number, so it counts only where `id` is at most [`LABEL_REACH`] bytes before it.
const SHORTEST_BARE_NAME: usize = 6;
const LABEL_REACH: usize = 8;

/// A string in JSON, with its key if it has one.
static STRINGS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s-u)(?:"(\w+)"\s*:\s*)?"((?:[^"\\\n]|\\.)*)""#).expect("it is valid"));

/// The new name for each recorded one.
#[derive(Clone, Default)]
pub(super) struct Renames(Arc<BTreeMap<String, String>>);

impl Renames {
    /// Adds a pair. It is false if the recorded name has become another already.
    pub fn learn(&mut self, recorded: &str, live: &str) -> bool {
        if !self.0.contains_key(recorded) {
            Arc::make_mut(&mut self.0).insert(recorded.into(), live.into());
        }
        self.0[recorded] == live
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn list(&self) -> BTreeMap<String, String> {
        (*self.0).clone()
    }

    /// Each pair, and the shortened forms of those that are ids of commits.
    fn spellings(&self) -> Vec<(&str, &str)> {
        let is_commit = |name: &str| matches!(name.len(), 40 | 64) && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let mut spellings = Vec::new();
        for (recorded, live) in self.0.iter() {
            spellings.push((&**recorded, &**live));
            if is_commit(recorded) && is_commit(live) {
                let lengths = SHORTEST_COMMIT..recorded.len().min(live.len());
                spellings.extend(lengths.map(|length| (&recorded[..length], &live[..length])));
            }
        }
        spellings
    }

    pub fn apply(&self, text: &str) -> String {
        let found = Finder::new(self).find(text.as_bytes(), &|_| false);
        String::from_utf8(replace(text.as_bytes(), found)).expect("whole names are replaced")
    }

    /// Replaces the names in a reply. A stream may split one between the strings that its events have under one key.
    pub fn apply_to_reply(&self, reply: &[u8]) -> Vec<u8> {
        let mut fragments: HashMap<&[u8], Vec<Range<usize>>> = HashMap::new();
        for groups in STRINGS.captures_iter(reply) {
            let key = groups.get(1).map_or(&[][..], |key| key.as_bytes());
            // The provider has signed these, and a fork sends them back.
            if !matches!(key, b"thinking" | b"signature" | b"encrypted_content" | b"data") {
                fragments.entry(key).or_default().extend(groups.get(2).map(|text| text.range()));
            }
        }
        let finder = Finder::new(self);
        let mut edits = Vec::new();
        for ranges in fragments.into_values() {
            let positions: Vec<_> = ranges.into_iter().flatten().collect();
            let joined: Vec<_> = positions.iter().map(|position| reply[*position]).collect();
            let is_seam = |offset: usize| positions[offset - 1] + 1 != positions[offset];
            for (range, name) in finder.find(&joined, &is_seam) {
                let names = std::iter::once(name).chain(std::iter::repeat(""));
                edits.extend(positions[range].iter().map(|position| *position..position + 1).zip(names));
            }
        }
        edits.sort_by_key(|(range, _)| range.start);
        replace(reply, edits)
    }
}

struct Finder<'a> {
    spellings: Vec<(&'a str, &'a str)>,
    automaton: Option<AhoCorasick>,
}

impl<'a> Finder<'a> {
    fn new(renames: &'a Renames) -> Self {
        let spellings = renames.spellings();
        let recorded = spellings.iter().map(|(recorded, _)| recorded);
        Self {
            automaton: AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(recorded).ok(),
            spellings,
        }
    }

    /// The recorded names that are not the start of a longer word, each with its new one.
    fn find(&self, text: &[u8], is_seam: &dyn Fn(usize) -> bool) -> Vec<(Range<usize>, &'a str)> {
        let is_name = |range: &Range<usize>| {
            let ends = text.get(range.end).is_none_or(|next| !next.is_ascii_alphanumeric() || is_seam(range.end));
            let before = &text[range.start.saturating_sub(LABEL_REACH)..range.start];
            let is_labelled = before.windows(2).any(|word| word.eq_ignore_ascii_case(b"id"))
                && !before.last().is_some_and(u8::is_ascii_alphanumeric);
            ends && (range.len() >= SHORTEST_BARE_NAME || is_labelled)
        };
        let found = self.automaton.iter().flat_map(|automaton| automaton.find_iter(text));
        let found = found.map(|found| (found.range(), self.spellings[found.pattern().as_usize()].1));
        found.filter(|(range, _)| is_name(range)).collect()
    }
}

fn replace(text: &[u8], edits: Vec<(Range<usize>, &str)>) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(text.len());
    let mut copied = 0;
    for (range, name) in edits {
        replaced.extend(&text[copied..range.start]);
        replaced.extend(name.as_bytes());
        copied = range.end;
    }
    replaced.extend(&text[copied..]);
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_replaced_across_the_events_of_a_stream_but_not_in_signed_reasoning() {
        let mut renames = Renames::default();
        renames.learn("Ab3dE9xQ1z", "New1");
        let stream = |parts: [&str; 2]| {
            let events = parts.map(|part| format!("data: {{\"type\":\"delta\",\"partial_json\":\"{part}\"}}\n\n"));
            format!("data: {{\"thinking\":\"Ab3dE9xQ1z\"}}\n\n{}", events.concat())
        };
        let replaced = renames.apply_to_reply(stream([r#"{\"cat tmp.Ab3"#, r#"dE9xQ1z\"}"#]).as_bytes());
        assert_eq!(String::from_utf8(replaced).unwrap(), stream([r#"{\"cat tmp.New1"#, r#"\"}"#]));
    }

    #[test]
    fn a_commit_is_replaced_at_any_length_and_a_short_number_only_as_an_id() {
        let mut renames = Renames::default();
        renames.learn(&"ab".repeat(20), &"cd".repeat(20));
        renames.learn("4711", "98765");
        assert_eq!(renames.apply("show abababab, session_id: 4711"), "show cdcdcdcd, session_id: 98765");
        assert_eq!(renames.apply("ababab 4711 id 47110"), "ababab 4711 id 47110");
    }
}
