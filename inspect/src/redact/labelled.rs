//! Finds values that are labelled as a password, secret, key or token. No I/O.
//!
//! Code and ordinary data use the same words, so the less a label says, the more its value must look random.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

const MIN_VALUE: usize = 8;
/// A value is judged by this much of it, which keeps the scan linear.
const MAX_JUDGED: usize = 256;

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are tested")
}

/// A label and all that stands between it and its value.
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?ix-u) [\w-]* (?: pass(?:word|wd|phrase) | secret | token | key ) [\w-]*
           (?: ["']? \]? [\ \t]* (?: := | => | [:=] ) [\ \t]* ["']? )
         | --[\w-]* (?: pass(?:word|wd|phrase) | secret | token | key ) \ ["']?
         | [\w-]* _(?:pass|pwd) = ["']?"#,
    )
});
/// Labels of what is public, or only describes a secret.
static HARMLESS_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?ix-u) (?: pub(?:lic)? | cache | idempotency | primary | foreign | sort | partition | object | websocket
                    | page | pagination | progress | next | continuation ) [_-]? (?: key | token ) $
         | (?: ids? | name | file | path | dir | ur[il] | endpoint | arn | type | fingerprint | tokens | tokenizer
             | keys | keywords? ) $",
    )
});
/// Labels that leave no doubt.
static SURE_LABEL: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?ix-u) (?: pass(?:word|wd|phrase)? | pwd | secret | token
                    | (?: api | access | secret | private | encryption | signing | master | auth | license ) [_-]? key )
                  (?: [_-]? (?: [0-9]+ | base | value ) )? $",
    )
});
/// A variable, a field or a type, as in `token = oauth2_token`.
static NAME_IN_CODE: LazyLock<Regex> = LazyLock::new(|| {
    compile(r"(?i-u)^[&*]?(?:[a-z_]\w*(?:\.[a-z_]\w*)+|[a-z_]\w*(?:password|secret|token|key|pair))$")
});
/// What examples put where a secret belongs.
static STAND_IN: LazyLock<Regex> =
    LazyLock::new(|| compile(r"(?i-u)^[x*.]+$|your|change_?-?me|example|placeholder|redacted|dummy|^%|^required$"));
static PATH: LazyLock<Regex> = LazyLock::new(|| compile(r"(?-u)^[.~]*/[\w./-]*$"));

/// Whether letters and digits alternate more than they do in words, or run on for longer.
pub(super) fn looks_random(value: &[u8]) -> bool {
    value.split(|byte| !byte.is_ascii_alphanumeric()).any(|run| {
        let changes = run.array_windows().filter(|[a, b]| a.is_ascii_digit() != b.is_ascii_digit()).count();
        (run.len() >= 16 && changes >= 1 && !run.iter().any(u8::is_ascii_uppercase))
            || (run.len() >= 24 && changes >= 1)
            || (run.len() >= 12 && changes >= 4)
    })
}

/// Whether a value is a password with no digit. Only a setting such as `DB_PASSWORD=…` says so clearly enough.
fn is_password_of_words(label: &[u8], separator: &[u8], value: &[u8]) -> bool {
    let is_setting = !label.iter().any(u8::is_ascii_lowercase) && separator.starts_with(b"=");
    is_setting && SURE_LABEL.is_match(label) && !STAND_IN.is_match(value)
}

fn is_secret(label: &[u8], separator: &[u8], value: &[u8], is_quoted: bool) -> bool {
    let is_template = value.starts_with(b"$") && !value.get(1).is_some_and(u8::is_ascii_digit);
    if value.len() < MIN_VALUE
        || !(value.iter().any(u8::is_ascii_digit) || is_password_of_words(label, separator, value))
        || is_template
        || b"{<[(,]}:=".contains(&value[0])
        || memchr::memmem::find(value, b"://").is_some()
        || HARMLESS_LABEL.is_match(label)
    {
        return false;
    }
    // Records are often identified by a UUID under a bare `key`.
    let is_uuid = value.len() == 36 && [8, 13, 18, 23].iter().all(|at| value[*at] == b'-');
    let is_name = PATH.is_match(value) || (!is_quoted && NAME_IN_CODE.is_match(value));
    match SURE_LABEL.is_match(label) {
        true => !is_name || (value.len() >= 24 && looks_random(value)),
        false if is_uuid => !label.eq_ignore_ascii_case(b"key"),
        false => looks_random(value) && (!is_name || value.len() >= 32),
    }
}

/// The range of the value after a match of [`LABEL`], if it seems to be a secret.
fn value_after(text: &[u8], lead: Range<usize>) -> Option<Range<usize>> {
    let words = &text[lead.clone()];
    let (label, separator) =
        words.split_at(words.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"_-".contains(byte))?);
    let is_quoted = matches!(separator.last(), Some(b'"' | b'\''));
    // In JSON this is a number, and a mask in its place would not be JSON.
    if !is_quoted && separator.starts_with(b"\"") && text.get(lead.end).is_some_and(|byte| !byte.is_ascii_alphabetic())
    {
        return None;
    }
    let rest = &text[lead.end..];
    let is_in_query = matches!(text[..lead.start].last(), Some(b'?' | b'&'));
    let ends_value = |at: &usize| match rest[*at] {
        b'"' | b'\'' | b'\\' => true,
        byte if is_quoted => byte <= b' ',
        b'&' => {
            let after_name =
                rest[at + 1..].iter().take(64).find(|byte| !byte.is_ascii_alphanumeric() && **byte != b'_');
            is_in_query || after_name == Some(&b'=')
        }
        byte => !byte.is_ascii_alphanumeric() && !b"_+/!@#$%^*~=.-".contains(&byte),
    };
    let end_within = |limit: usize| (0..limit).find(ends_value).unwrap_or(limit);
    let judged = end_within(rest.len().min(MAX_JUDGED));
    let is_code = !is_quoted && (matches!(rest.get(judged), Some(b'(' | b'[')) || rest[judged..].starts_with(b"::"));
    if is_code || !is_secret(label, separator, &rest[..judged], is_quoted) {
        return None;
    }
    let value = &rest[..end_within(rest.len())];
    let full_stop = usize::from(!is_quoted && value.ends_with(b"."));
    Some(lead.end..lead.end + value.len() - full_stop)
}

/// Reports the range of each labelled secret, without its label.
pub(super) fn find(text: &[u8], mut found: impl FnMut(Range<usize>)) {
    let mut at = 0;
    while let Some(lead) = LABEL.find_at(text, at) {
        at = lead.end();
        if let Some(value) = value_after(text, lead.range()) {
            at = value.end;
            found(value);
        }
    }
}
