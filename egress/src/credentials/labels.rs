//! Finds the values that a text labels as credentials. The text may be prose, which uses the same words.

use std::sync::LazyLock;

use regex::Regex;

use super::names::{is_credential, looks_random};

const QUOTES: [char; 2] = ['"', '\''];
const SCHEMES: [&str; 6] = ["apikey", "basic", "bearer", "bot", "key", "token"];

/// A credential with its name.
pub(super) enum Labelled<'a> {
    /// From `Name: value`, where the value may start with a scheme or be a list of cookies.
    Header(&'a str, &'a str),
    Value(&'a str, &'a str),
}

/// With `is_assignment`, the text is known to be one `NAME=value`, as it is after `--env`.
pub(super) fn find(text: &str, is_assignment: bool) -> Vec<Labelled<'_>> {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?<name>[A-Za-z0-9_.-]+)(?:\\?"\s*:\s*|\s*=\s*|(?<header>: ?))"#).expect("the pattern is tested")
    });
    let mut found = Vec::new();
    // Most variables are plain values, and compiling the pattern takes longer than all else here.
    for label in text.contains(['=', ':']).then(|| LABEL.captures_iter(text)).into_iter().flatten() {
        let before = &text[..label.get_match().start()];
        let rest = &text[label.get_match().end()..];
        let name = label.name("name").map_or("", |name| name.as_str());
        if label.name("header").is_some() {
            found.extend(after_colon(before, name, rest));
        } else {
            let values = after_equals(before, name, rest, is_assignment);
            found.extend(values.into_iter().map(|value| Labelled::Value(name, value)));
        }
    }
    for token in text.split("Bearer ").skip(1).filter_map(|rest| rest.split([' ', '\n', '"', '\'', '\\']).next()) {
        let is_whole_text = text.strip_prefix("Bearer ") == Some(token);
        if looks_random(token) || is_whole_text && !token.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            found.push(Labelled::Value("Bearer", token));
        }
    }
    found
}

/// A header fills an argument, a line or a quoted string. Anywhere else, a value must look random.
fn after_colon<'a>(before: &str, name: &'a str, rest: &'a str) -> Option<Labelled<'a>> {
    let quote = before.chars().next_back().filter(|last| QUOTES.contains(last));
    let line = before.rsplit('\n').next().unwrap_or_default();
    let is_at_start = quote.is_some() || line.trim().is_empty() || line.ends_with('=');
    let value = rest.split(['\n', quote.unwrap_or('\n')]).next().unwrap_or_default().trim_end_matches('\\').trim();
    let words: Vec<_> = value.split_whitespace().take(3).collect();
    let is_header = match words[..] {
        [first, ..] if name.eq_ignore_ascii_case("cookie") => first.contains('='),
        [_] => is_at_start,
        [scheme, _] => is_at_start && SCHEMES.contains(&&*scheme.to_ascii_lowercase()),
        _ => false,
    };
    if is_header {
        let value = value.trim_matches(QUOTES);
        return is_credential(name, value).then_some(Labelled::Header(name, value));
    }
    // Only this header puts a scheme before its value.
    let candidates = if name.to_ascii_lowercase().ends_with("authorization") { 2 } else { 1 };
    let mut words =
        words.into_iter().take(candidates).map(|word| value_at(word).trim_end_matches([',', '.', ')', '}']));
    words.find(|word| looks_random(word) && is_credential(name, word)).map(|word| Labelled::Value(name, word))
}

/// The readings of the value in `name=value` or `"name": "value"` that are credentials.
fn after_equals<'a>(before: &str, name: &str, rest: &'a str, is_assignment: bool) -> Vec<&'a str> {
    let value = value_at(rest);
    let is_bare = !rest.trim_start_matches('\\').starts_with(QUOTES);
    let is_first = before.is_empty() || before == "--env=";
    let is_option = name.starts_with('-');
    let mut values = if is_bare && is_first && (is_option || is_assignment || !before.is_empty()) {
        vec![rest.split(" --").next().unwrap_or_default()]
    } else if is_bare && is_first && !rest.contains(char::is_whitespace) {
        vec![before_next_pair(rest)]
    } else {
        // In a connection string a value may hold spaces and ampersands, and ends at a semicolon.
        let is_pair = is_bare && (before.trim_end().ends_with(';') || is_first && rest.contains(';'));
        let whole = rest.split(';').next().filter(|whole| is_pair && *whole != value && !whole.contains('='));
        std::iter::once(value).chain(whole).collect()
    };
    let is_bare_key = name.eq_ignore_ascii_case("key") && !before.ends_with(['?', '&']);
    let is_in_call = is_bare && before.contains('(') && before.trim_end().ends_with(['(', ',']);
    let is_comparison = rest.starts_with('=');
    let must_look_random = is_bare_key || is_in_call || is_comparison;
    values.retain(|value| is_credential(name, value) && (!must_look_random || looks_random(value)));
    values
}

/// The start of a text, up to a `;` or `&` that another `name=` follows.
fn before_next_pair(text: &str) -> &str {
    let starts_pair = |at: &usize| {
        text[at + 1..].trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '_').starts_with('=')
    };
    let end = text.match_indices([';', '&']).map(|(at, _)| at).find(starts_pair);
    text[..end.unwrap_or(text.len())].trim_end_matches(';')
}

/// The value at the start of a text: what is in quotes, or else up to the next separator.
fn value_at(text: &str) -> &str {
    let (rest, ends): (&str, &[char]) = match text.trim_start_matches('\\').split_at_checked(1) {
        Some(("\"", rest)) => (rest, &['"']),
        Some(("'", rest)) => (rest, &['\'']),
        _ => (text, &[' ', '\n', ';', '&', '"', '\'']),
    };
    rest.split(ends).next().unwrap_or_default().trim_end_matches('\\')
}
