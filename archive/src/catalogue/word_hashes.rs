//! Short hashes of the words in the names that a session's steps touch. They let a search skip the session.
//!
//! Paths, hosts and labels can be erased from a journal, so the catalogue does not hold their text.

use std::collections::BTreeSet;

use verbatim_format::{Digest, Kind, ReadError, Status};
use verbatim_inspect::view::{Filter, Pattern, Test, View};

type WordHash = [u8; 4];

/// The field and the word that mark a session with any label.
const HAS: &str = "has";
const LABELS: &str = "LABELS";

pub fn has_labels(word_hashes: &[u8]) -> bool {
    word_hashes.as_chunks().0.binary_search(&word_hash(HAS, LABELS)).is_ok()
}

fn word_hash(field: &str, word: &str) -> WordHash {
    let digest = Digest::of(format!("{field} {word}").as_bytes());
    *digest.0.first_chunk().expect("a digest is longer than a mark")
}

/// Splits a name or pattern into words. A pattern matches only at word boundaries, except at a `*`, so a matching name
/// has all the pattern's words that hold no `*`.
fn words(text: &str, is_pattern: bool) -> Vec<String> {
    let is_between =
        |letter: char| letter.is_ascii() && !letter.is_ascii_alphanumeric() && !(is_pattern && letter == '*');
    let words = text.split(is_between).filter(|word| !word.is_empty() && !word.contains('*'));
    // Some letters have two forms in one case, and only both conversions make them one.
    words.map(|word| word.to_lowercase().to_uppercase()).collect()
}

/// The hashes of a journal's words, sorted and concatenated.
pub fn of_journal(view: &mut View) -> Result<Vec<u8>, ReadError> {
    let journal = view.journal();
    let mut names: BTreeSet<_> =
        journal.components().into_iter().map(|component| ("component", component.name)).collect();
    let labels = journal.context().labels;
    names.extend((!labels.is_empty()).then(|| (HAS, LABELS.into())));
    names.extend(labels.iter().map(|(key, value)| ("label", format!("{key}={value}"))));
    for outline in (1..=journal.step_count()).filter_map(|step| journal.outline(step)) {
        let touched = view.touched(outline.step)?;
        names.insert(("kind", view.kind(&outline)?.into_str().into()));
        names.insert(("outcome", Status::name(outline.status).into()));
        if view.kind(&outline)? == Kind::Model {
            names.extend((!view.prompts(outline.step)?.is_empty()).then(|| ("kind", Kind::User.into_str().into())));
            for call in view.reported_calls(outline.step)? {
                names.extend([("kind", call.kind.into_str().into()), ("outcome", Status::name(call.outcome).into())]);
            }
        }
        for (field, found) in [("tool", touched.tools), ("host", touched.hosts), ("path", touched.paths)] {
            names.extend(found.into_iter().map(|name| (field, name)));
        }
    }
    let word_hashes =
        names.iter().flat_map(|(field, name)| words(name, false).into_iter().map(|word| word_hash(field, &word)));
    Ok(word_hashes.collect::<BTreeSet<_>>().into_iter().flatten().collect())
}

/// Holds the alternatives of each term of a filter, and for each alternative the hashes that a session must have.
pub struct Prefilter(Vec<Vec<Vec<WordHash>>>);

impl Prefilter {
    pub fn new(filter: &Filter) -> Self {
        fn texts(patterns: &[Pattern]) -> Vec<&str> {
            patterns.iter().map(Pattern::text).collect()
        }
        let terms = filter.terms.iter().filter(|term| !term.is_negated).filter_map(|term| {
            let (field, alternatives) = match &term.test {
                Test::Kind(kinds) => ("kind", kinds.iter().map(Kind::into_str).collect()),
                Test::Outcome(outcomes) => ("outcome", outcomes.iter().copied().map(Status::name).collect()),
                Test::Component(patterns) => ("component", texts(patterns)),
                Test::Tool(patterns) => ("tool", texts(patterns)),
                Test::Path(patterns) => ("path", texts(patterns)),
                Test::Host(patterns) => ("host", patterns.iter().map(|pattern| pattern.text()).collect()),
                Test::Label(patterns) => ("label", patterns.iter().map(|pattern| pattern.text()).collect()),
                _ => return None,
            };
            let needed = |text| words(text, true).iter().map(|word| word_hash(field, word)).collect();
            Some(alternatives.into_iter().map(needed).collect())
        });
        Self(terms.collect())
    }

    /// False only if no step of the session can match.
    pub fn passes(&self, word_hashes: &[u8]) -> bool {
        let has = |word_hash| word_hashes.as_chunks().0.binary_search(word_hash).is_ok();
        self.0.iter().all(|alternatives| alternatives.iter().any(|needed| needed.iter().all(has)))
    }
}

#[cfg(test)]
mod tests {
    use verbatim_inspect::view::HostPattern;

    use super::*;

    #[test]
    fn a_name_has_every_word_of_a_pattern_that_matches_it() {
        const PARTS: [&str; 16] =
            ["a", "B", "k", "\u{212a}", "s", "ſ", "ς", "Σ", "ß", "ẞ", "/", ".", "__", ":", "1", "*"];
        let mut random = fastrand::Rng::with_seed(8);
        let mut text = |parts| (0..random.usize(1..parts)).map(|_| PARTS[random.usize(..16)]).collect::<String>();
        let mut matches = 0;
        for _ in 0..150 {
            let pattern = text(4);
            let patterns = [Pattern::name, Pattern::tool, Pattern::path].map(|new| new(&pattern).unwrap());
            let host = HostPattern::new(&pattern).unwrap();
            for name in std::iter::repeat_with(|| text(7)).take(300) {
                if host.matches(&name) || patterns.iter().any(|pattern| pattern.matches(&name)) {
                    let held = words(&name, false);
                    assert!(words(&pattern, true).iter().all(|word| held.contains(word)), "{pattern} in {name}");
                    matches += 1;
                }
            }
        }
        assert!(matches > 1000);
    }
}
