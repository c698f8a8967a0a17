//! Finds the narrowest ignore rules under which two requests are equal.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use strum::VariantArray;

use super::named::NamedRule;
use super::rules::{Rules, URL, value_at};

/// The most tokens that a pattern quotes on each side of what differs.
const CONTEXT: usize = 4;
/// Past these, a person would sooner record again.
const MAX_PATTERNS: usize = 3;
const MAX_PATTERN_LEN: usize = 200;

/// The ways to cut a text into tokens, the finer first.
static TOKENS: LazyLock<[Regex; 2]> =
    LazyLock::new(|| [r"\w+|\W", r"\S+|\s"].map(|pattern| Regex::new(pattern).expect("the patterns are tested")));
/// What may stand for a token, the narrowest first.
static CLASSES: LazyLock<[(&str, Regex); 4]> = LazyLock::new(|| {
    [r"\d+", "[0-9a-f]{6,}", r"\w+", r"\S+"]
        .map(|class| (class, Regex::new(&format!("^{class}$")).expect("the patterns are tested")))
});

/// The rules for a difference at `path` of two bodies. If no pattern fits, the rule is the path itself.
pub(super) fn for_field(path: &str, recorded: &Value, live: &Value) -> Vec<String> {
    let text_in = |body| value_at(body, path).and_then(Value::as_str);
    let narrow = text_in(recorded).zip(text_in(live)).and_then(|(recorded, live)| {
        // Where the whole text is one word, a pattern says no more than the path.
        let is_one_word = [recorded, live].iter().all(|text| text.chars().all(char::is_alphabetic));
        if is_one_word { None } else { for_text(path, recorded, live) }
    });
    narrow.unwrap_or_else(|| vec![path.into()])
}

/// The rules for two `METHOD url` targets. There are none if they differ in a word before the query, since those are
/// different calls.
pub(super) fn for_target(recorded: &str, live: &str) -> Vec<String> {
    let words = |target: &str| {
        let endpoint = target.split('?').next().unwrap_or_default();
        let endpoint =
            NamedRule::VARIANTS.iter().fold(endpoint.to_owned(), |text, rule| rule.apply(&text).into_owned());
        endpoint.replace(|letter: char| letter.is_ascii_digit(), "")
    };
    let url = |target| verbatim_format::http::split_target(target).1;
    if words(recorded) == words(live) {
        for_text(URL, url(recorded), url(live)).unwrap_or_default()
    } else {
        Vec::new()
    }
}

/// `place` is where the rules apply: a path, or the URL.
fn for_text(place: &str, recorded: &str, live: &str) -> Option<Vec<String>> {
    let mut rules = Vec::new();
    let mut texts = [recorded.to_owned(), live.to_owned()];
    for rule in NamedRule::VARIANTS {
        if texts[0] != texts[1] && has_different_values(*rule, &texts) {
            rules.push(format!("{rule} {place}"));
            texts = texts.map(|text| rule.apply(&text).into_owned());
        }
    }
    if texts[0] != texts[1] {
        let patterns =
            TOKENS.iter().find_map(|tokens| patterns(tokens, &texts).filter(|found| accept(found, &texts)))?;
        rules.extend(patterns.iter().map(|pattern| format!("{place} ~ {pattern}")));
    }
    Some(rules)
}

fn has_different_values(rule: NamedRule, [recorded, live]: &[String; 2]) -> bool {
    !rule.values(recorded).eq(rule.values(live))
}

fn accept(patterns: &[String], texts: &[String; 2]) -> bool {
    let mut rules = Rules::default();
    patterns.iter().all(|pattern| rules.add(&format!("$ ~ {pattern}")).is_ok())
        && rules.apply(texts[0].as_str().into()) == rules.apply(texts[1].as_str().into())
}

/// A pattern for each place where the texts differ, which quotes the tokens around it.
fn patterns(tokens: &Regex, texts: &[String; 2]) -> Option<Vec<String>> {
    let [recorded, live] =
        texts.each_ref().map(|text| Vec::from_iter(tokens.find_iter(text).map(|token| token.as_str())));
    if recorded.len() != live.len() {
        return None;
    }
    let mut places = Vec::<Range<usize>>::new();
    for index in (0..live.len()).filter(|index| recorded[*index] != live[*index]) {
        let around = index.saturating_sub(CONTEXT)..live.len().min(index + 1 + CONTEXT);
        match places.last_mut() {
            Some(last) if around.start < last.end => last.end = around.end,
            _ => places.push(around),
        }
    }
    let pattern = |place: &Range<usize>| {
        let mut pattern = String::from(if place.start == 0 { "^" } else { "" });
        for (left, right) in recorded[place.clone()].iter().zip(&live[place.clone()]) {
            if left == right {
                pattern.push_str(&literal(left));
            } else {
                pattern.push_str(CLASSES.iter().find(|(_, class)| class.is_match(left) && class.is_match(right))?.0);
            }
        }
        pattern.extend((place.end == live.len()).then_some('$'));
        (pattern.len() <= MAX_PATTERN_LEN).then(|| with_visible_ends(&pattern))
    };
    if places.len() > MAX_PATTERNS { None } else { places.iter().map(pattern).collect() }
}

/// Letters that would not survive being printed and pasted are written by their numbers.
fn literal(token: &str) -> String {
    let spell = |letter: char| match letter {
        '\n' => r"\n".into(),
        ' ' | '-' => letter.to_string(),
        _ if letter.is_ascii_graphic() || letter.is_alphanumeric() => regex::escape(&letter.to_string()),
        _ => format!(r"\x{{{:x}}}", u32::from(letter)),
    };
    token.chars().map(spell).collect()
}

/// A rule is trimmed when it is read.
fn with_visible_ends(pattern: &str) -> String {
    let pattern = pattern.strip_prefix(' ').map_or_else(|| pattern.to_owned(), |rest| format!("[ ]{rest}"));
    pattern.strip_suffix(' ').map_or_else(|| pattern.clone(), |rest| format!("{rest}[ ]"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ONE: &str = "3f2b8c1e-9d4a-4b7e-8a21-0c5d6e7f8a9b";
    const OTHER: &str = "00000000-1111-2222-3333-444444444444";

    fn suggested(recorded: &str, live: &str) -> Vec<String> {
        for_field("$.a[0]", &json!({"a": [recorded]}), &json!({"a": [live]}))
    }

    #[test]
    fn a_rule_covers_only_the_kind_of_value_that_differs() {
        assert_eq!(suggested(&format!("order {ONE}"), &format!("order {OTHER}")), ["uuids $.a[0]"]);
        assert_eq!(suggested("at 2030-01-02 03:04:05", "at 2031-01-02 03:04:06"), ["timestamps $.a[0]"]);
        assert_eq!(suggested("It took 12 ms", "It took 7 ms"), [r"$.a[0] ~ ^It took \d+ ms$"]);
        assert_eq!(suggested(&format!("{ONE} is a b c 1"), &format!("{ONE} is a b c 2")), [r"$.a[0] ~ b c \d+$"]);
        assert_eq!(suggested("staging", "production"), ["$.a[0]"]);
        assert_eq!(suggested("Be brief.", "Be brief. Use lists."), ["$.a[0]"]);
        assert_eq!(for_field("$.a", &json!({"a": 1}), &json!({})), ["$.a"]);
    }

    #[test]
    fn another_endpoint_gets_no_rule() {
        assert_eq!(for_target(&format!("GET http://a/{ONE}"), &format!("GET http://a/{OTHER}")), ["uuids url"]);
        assert_eq!(for_target("GET http://a/b?n=x1", "GET http://a/b?n=y2"), [r"url ~ b\?n=\w+$"]);
        assert!(for_target("GET http://a/read", "GET http://a/delete").is_empty());
        assert!(for_target("GET http://a/1", "PUT http://a/2").is_empty());
    }

    #[test]
    fn the_suggested_rules_accept_the_difference() {
        const WORDS: [&str; 14] =
            ["a", "12", "7", " ", " ", "\n", "\t", "é", "'", "\\", "~", "\u{202e}", ONE, "2030-01-02T03:04:05Z"];
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut words: Vec<_> = (0..rng.usize(1..30)).map(|_| WORDS[rng.usize(..WORDS.len())]).collect();
            let recorded = words.concat();
            for _ in 0..rng.usize(1..3) {
                let index = rng.usize(..words.len());
                words[index] = ["b", "3", OTHER, "2031-01-02 03:04"][rng.usize(..4)];
            }
            let mut rules = Rules::default();
            rules.add_lines(&suggested(&recorded, &words.concat()).join("\n")).unwrap();
            assert_eq!(rules.apply(json!({"a": [recorded]})), rules.apply(json!({"a": [words.concat()]})), "{seed}");
        }
    }
}
