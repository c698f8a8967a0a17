//! Matches the texts, patterns and step content to erase, in bytes that are already decoded.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use aho_corasick::AhoCorasick;
use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};
use serde::Serialize;

use super::known::KnownSecrets;
use super::{RedactError, decoded, secrets};

/// Long content is looked for in blocks, so that it is found when it was cut short or had lines numbered.
const BLOCK: usize = 32;
/// Anything shorter, or with fewer distinct bytes, turns up in text that never came from the step.
const MIN_CONTENT: usize = 8;
const MIN_LINE: usize = 16;
const MIN_DISTINCT: usize = 5;
const BLOOM_BITS: u32 = 24;

/// Why something is erased.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "cause", content = "which", rename_all = "snake_case")]
pub enum Cause {
    /// It holds the text with this number. Texts count from 1, in the order given.
    Text(usize),
    /// It matches the pattern with this number. Patterns count from 1, in the order given.
    Pattern(usize),
    /// It looks like this kind of secret.
    Secret(&'static str),
    /// It belongs to a step that was selected.
    Step,
    /// It repeats what an erased step held.
    Repeat,
    /// It is too large or too damaged to be searched, so it might hold anything.
    Unsearchable,
    /// It holds hashes that git made of something erased, which would confirm a guess at that.
    GitHash,
}

impl std::fmt::Display for Cause {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Text(number) => write!(formatter, "text {number}"),
            Self::Pattern(number) => write!(formatter, "pattern {number}"),
            Self::Secret(kind) => formatter.write_str(kind),
            Self::Step => formatter.write_str("named step"),
            Self::Repeat => formatter.write_str("repeat of a named step"),
            Self::Unsearchable => formatter.write_str("too large or damaged to search"),
            Self::GitHash => formatter.write_str("git's hashes of what was erased"),
        }
    }
}

pub(super) type OnMatch<'a> = &'a mut dyn FnMut(Cause, Range<usize>);

/// What erased steps held.
#[derive(Default)]
pub(super) struct StepContent {
    short: HashSet<Vec<u8>>,
    blocks: HashSet<[u8; BLOCK]>,
    /// Rules out most offsets of a text without a lookup in `blocks`.
    bloom_filter: Vec<u64>,
}

fn bloom_bit(block: &[u8; BLOCK]) -> (usize, u64) {
    let words = block.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let hash = words.fold(0u64, |hash, word| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bit = hash >> (u64::BITS - BLOOM_BITS);
    ((bit / 64) as usize, 1 << (bit % 64))
}

fn is_distinctive(bytes: &[u8]) -> bool {
    (0..bytes.len()).filter(|at| !bytes[..*at].contains(&bytes[*at])).nth(MIN_DISTINCT - 1).is_some()
}

impl StepContent {
    pub fn add(&mut self, text: &[u8]) {
        self.add_text(text.trim_ascii(), MIN_CONTENT);
        for line in text.split(|byte| *byte == b'\n') {
            self.add_text(line.trim_ascii(), MIN_LINE);
        }
    }

    fn add_text(&mut self, text: &[u8], least: usize) {
        if (least..BLOCK).contains(&text.len()) && is_distinctive(text) {
            self.short.insert(text.into());
        }
        for block in text.as_chunks().0.iter().chain(text.last_chunk()).filter(|block| is_distinctive(*block)) {
            let (word, bit) = bloom_bit(block);
            self.bloom_filter.resize(1 << (BLOOM_BITS - 6), 0);
            self.bloom_filter[word] |= bit;
            self.blocks.insert(*block);
        }
    }

    fn find_blocks(&self, text: &[u8], found: OnMatch) {
        if self.blocks.is_empty() {
            return;
        }
        for (at, block) in text.array_windows().enumerate() {
            let (word, bit) = bloom_bit(block);
            if self.bloom_filter[word] & bit != 0 && self.blocks.contains(block) {
                found(Cause::Repeat, at..at + BLOCK);
            }
        }
    }
}

/// Finds everything that is to be erased in a decoded text.
pub(super) struct TextMatcher {
    /// The texts, in any case.
    texts: AhoCorasick,
    short_content: AhoCorasick,
    patterns: Vec<(Cause, Regex)>,
    /// Tells in one pass which patterns are worth a pass of their own.
    any_pattern: RegexSet,
    content: StepContent,
    finds_secrets: bool,
    known: Option<KnownSecrets>,
    /// The secrets that were found, if they are being collected.
    collected: Option<Mutex<BTreeSet<Vec<u8>>>>,
}

impl TextMatcher {
    pub fn new(texts: &[String], patterns: &[(Cause, &str)], content: StepContent) -> Result<Self, RedactError> {
        if texts.iter().any(String::is_empty) {
            return Err(RedactError::EmptyText);
        }
        let too_long = |_| RedactError::TooLarge("the texts are too long");
        let folded = texts.iter().map(|text| text.chars().map(decoded::fold_letter).collect::<String>());
        let texts = AhoCorasick::builder().ascii_case_insensitive(true).build(folded).map_err(too_long)?;
        let short_content = AhoCorasick::new(&content.short).map_err(too_long)?;
        let compile = |(cause, pattern): &(Cause, &str)| {
            let regex = RegexBuilder::new(pattern).multi_line(true).crlf(true).build();
            regex.map(|regex| (*cause, regex)).map_err(|error| RedactError::Pattern(*cause, error.to_string()))
        };
        let compiled = patterns.iter().map(compile).collect::<Result<_, _>>()?;
        let any_pattern =
            RegexSetBuilder::new(patterns.iter().map(|(_, pattern)| pattern)).multi_line(true).crlf(true).build();
        let any_pattern = any_pattern.map_err(|_| RedactError::TooLarge("the patterns are too large together"))?;
        Ok(Self {
            texts,
            short_content,
            patterns: compiled,
            any_pattern,
            content,
            finds_secrets: false,
            known: None,
            collected: None,
        })
    }

    /// Sets whether likely secrets match too.
    pub fn with_secrets(self, finds_secrets: bool) -> Self {
        Self { finds_secrets, ..self }
    }

    fn new_of_secrets() -> Self {
        Self::new(&[], &[], StepContent::default()).expect("nothing is compiled").with_secrets(true)
    }

    /// Matches likely secrets and nothing else.
    pub fn of_secrets() -> &'static Self {
        static MATCHER: LazyLock<TextMatcher> = LazyLock::new(TextMatcher::new_of_secrets);
        &MATCHER
    }

    /// Matches likely secrets, and keeps each one that it finds.
    pub fn collecting_secrets() -> Self {
        Self { collected: Some(Mutex::default()), ..Self::new_of_secrets() }
    }

    pub fn is_collecting(&self) -> bool {
        self.collected.is_some()
    }

    pub fn collect(&self, secret: &[u8]) {
        if let Some(collected) = &self.collected {
            collected.lock().unwrap().insert(secret.into());
        }
    }

    /// From now on the secrets that were collected also match without a label, or cut short.
    pub fn knowing_collected(mut self) -> Self {
        self.known = self.collected.take().map(|collected| KnownSecrets::new(collected.into_inner().unwrap()));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.longest_text() == 0 && self.patterns.is_empty() && self.content.blocks.is_empty() && !self.finds_secrets
    }

    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub fn has_texts(&self) -> bool {
        self.texts.patterns_len() > 0
    }

    pub fn longest_text(&self) -> usize {
        self.texts.max_pattern_len().max(self.short_content.max_pattern_len())
    }

    /// Finds only the texts that the user gave.
    pub fn find_texts(&self, text: &[u8], found: OnMatch) {
        if !self.has_texts() {
            return;
        }
        let folded = decoded::fold_case(text);
        for hit in self.texts.find_overlapping_iter(folded.as_ref().map_or(text, |folded| &folded.bytes)) {
            let cause = Cause::Text(hit.pattern().as_usize() + 1);
            match &folded {
                Some(folded) => folded.sources(hit.range()).for_each(|source| found(cause, source)),
                None => found(cause, hit.range()),
            }
        }
    }

    pub fn find(&self, text: &[u8], found: OnMatch) {
        self.find_in(text, false, found);
    }

    /// `is_code` says that the text is a component's code.
    pub fn find_in(&self, text: &[u8], is_code: bool, found: OnMatch) {
        self.find_texts(text, found);
        if self.short_content.patterns_len() > 0 {
            self.short_content.find_overlapping_iter(text).for_each(|hit| found(Cause::Repeat, hit.range()));
        }
        if !self.patterns.is_empty() {
            for index in self.any_pattern.matches(text) {
                let (cause, regex) = &self.patterns[index];
                for hit in regex.find_iter(text).filter(|hit| !hit.is_empty()) {
                    found(*cause, hit.range());
                }
            }
        }
        if self.finds_secrets {
            secrets::find(text, is_code, &mut |cause, value| {
                self.collect(&text[value.clone()]);
                found(cause, value);
            });
        }
        if let Some(known) = &self.known {
            known.find(text, |value| found(Cause::Secret("repeated secret"), secrets::with_whole_escape(text, value)));
        }
        self.content.find_blocks(text, found);
    }
}
