//! Finds credentials that only the text around them gives away.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::spellings::escaped_spellings;
use super::{CREDENTIAL, Credential, Found};
use crate::credentials::{is_credential, looks_random};

/// What may stand between a name and its value, in a shell, a header, JSON or JSON inside JSON.
const SEPARATORS: &[u8] = b" \t=:,\"'\\";
const MAX_SEPARATORS: usize = 12;
/// In an error, a value that is shorter still would be found in too many other words' place.
const MIN_ECHO_LEN: usize = 4;

/// One spelling of a value that ordinary text could hold by chance.
#[derive(Clone)]
pub(super) struct ShortValue {
    name: String,
    spelling: String,
    replacement: String,
}

impl ShortValue {
    pub fn spellings_of(credential: &Credential) -> Vec<Self> {
        let Credential { name, value, replacement } = credential;
        // These are the values of switches, and masking them would also break JSON.
        if ["", "0", "1", "no", "yes", "on", "off", "true", "false", "null"].contains(&&*value.to_ascii_lowercase()) {
            return Vec::new();
        }
        let spellings = BTreeSet::from_iter(escaped_spellings(value)).into_iter();
        spellings.map(|spelling| Self { name: name.clone(), spelling, replacement: replacement.clone() }).collect()
    }

    pub fn find<'a>(&'a self, bytes: &[u8], is_error: bool) -> Vec<Found<'a>> {
        let ranges = memchr::memmem::find_iter(bytes, &self.spelling).map(|start| start..start + self.spelling.len());
        let is_masked = |range: &Range<usize>| {
            let before = &bytes[..range.start];
            let after = &bytes[range.end..];
            !after.first().is_some_and(u8::is_ascii_alphanumeric)
                && (self.is_beside_name(before, after) || is_error && self.is_echo(before, after))
        };
        ranges.filter(is_masked).map(|range| Found { range, replacement: &self.replacement }).collect()
    }

    fn is_beside_name(&self, before: &[u8], after: &[u8]) -> bool {
        let is_password_of_url = before.ends_with(b":") && after.starts_with(b"@");
        let gap = before.iter().rev().take(MAX_SEPARATORS).take_while(|byte| SEPARATORS.contains(byte)).count();
        let label = before.len().checked_sub(gap + self.name.len()).map(|start| &before[start..before.len() - gap]);
        let is_named = label.is_some_and(|label| label.eq_ignore_ascii_case(self.name.as_bytes()));
        let is_short_option = self.name.len() == 2 && self.name.starts_with('-');
        is_password_of_url || is_named && (gap > 0 || is_short_option) && !self.name.is_empty()
    }

    fn is_echo(&self, before: &[u8], after: &[u8]) -> bool {
        let starts_a_word = !before.last().is_some_and(u8::is_ascii_alphanumeric) || before.ends_with(b"\\n");
        let is_json_key = after.starts_with(b"\":");
        self.spelling.len() >= MIN_ECHO_LEN && starts_a_word && !is_json_key
    }
}

/// The values of the fields in which OAuth and its relatives hand over credentials, in JSON, a form or XML.
pub(super) fn token_fields(bytes: &[u8]) -> Vec<Range<usize>> {
    const ALWAYS: &str = "(?:access|refresh|id|subject|actor|session|identity)_?token|(?:client_)?assertion|\
                          client_?secret|code_verifier|device_code|api_?key|raw_key|password|\
                          secret_?access_?key|access_?key_?id";
    fn fields(names: &str) -> Regex {
        let json = format!(r#""(?i:{names})"\s*:\s*(?:\{{\s*"value"\s*:\s*)?"((?:[^"\\]|\\.)+)""#);
        let form = format!(r"(?:^|&)(?i:{names})=([^&\s]+)");
        let xml = "<(?:AccessKeyId|SecretAccessKey|SessionToken)>([^<]+)<";
        Regex::new(&format!("(?-u){json}|{form}|{xml}")).expect("the pattern is tested")
    }
    static USUAL: LazyLock<Regex> = LazyLock::new(|| fields(ALWAYS));
    // Elsewhere, `code` is the code of an error.
    static IN_GRANT: LazyLock<Regex> = LazyLock::new(|| fields(&format!("{ALWAYS}|code")));
    // AWS's metadata services call a session's token `Token`.
    static IN_ROLE: LazyLock<Regex> = LazyLock::new(|| fields(&format!("{ALWAYS}|token")));

    let has = |text: &str| memchr::memmem::find(bytes, text.as_bytes()).is_some();
    let pattern = match () {
        () if has("grant_type") => &IN_GRANT,
        () if has("\"SecretAccessKey\"") => &IN_ROLE,
        () => &USUAL,
    };
    let values = pattern.captures_iter(bytes).filter_map(|field| field.iter().skip(1).flatten().next());
    values.filter(|value| !is_replacement(value.as_bytes())).map(|value| value.range()).collect()
}

/// The random values in fields with plain names, as an endpoint that issues tokens gives them.
pub(super) fn issued_values(bytes: &[u8]) -> Vec<Range<usize>> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)"(?:value|token|secret|jwt)"\s*:\s*"((?:[^"\\]|\\.)+)""#).expect("the pattern is tested")
    });
    let values = FIELD.captures_iter(bytes).filter_map(|field| field.get(1));
    values.filter(|value| is_random(value.as_bytes())).map(|value| value.range()).collect()
}

/// The random words with which the error of a token exchange may quote what it was sent.
pub(super) fn quoted_tokens(bytes: &[u8]) -> Vec<Range<usize>> {
    static QUOTING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)"error_description"\s*:\s*"((?:[^"\\]|\\.)+)"|(?:token|secret):? (?:'|\\")?([^\s"]+)"#)
            .expect("the pattern is tested")
    });
    // An escape is matched by itself, so that no mask cuts it in two.
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\\u[0-9a-fA-F]{4}|\\[^/]|(?:[\w.~+/=-]|\\/)*[\w=-]").expect("the pattern is tested")
    });
    let mut found = Vec::new();
    for text in QUOTING.captures_iter(bytes).filter_map(|text| text.get(1).or(text.get(2))) {
        let words = WORD.find_iter(text.as_bytes()).filter(|word| is_random(word.as_bytes()));
        found.extend(words.map(|word| text.start() + word.start()..text.start() + word.end()));
    }
    found
}

fn is_random(value: &[u8]) -> bool {
    str::from_utf8(value).is_ok_and(looks_random)
}

/// Whether a text ends in the label `token` or `key`, with no word that says of what.
pub(super) fn ends_in_bare_label(text: &[u8]) -> bool {
    let gap = text.iter().rev().take_while(|byte| SEPARATORS.contains(byte) || b">]".contains(byte)).count();
    let text = &text[..text.len() - gap];
    let length = text.iter().rev().take_while(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte)).count();
    let (before, label) = text.split_at(text.len() - length);
    // The letter of an escape such as `\n` is no part of the label.
    let label = label.get(usize::from(before.ends_with(b"\\"))..).unwrap_or_default();
    label.eq_ignore_ascii_case(b"token") || label.eq_ignore_ascii_case(b"key")
}

/// Whether a value has the form of a mask, such as `[credential]`.
pub(crate) fn is_replacement(value: &[u8]) -> bool {
    value.starts_with(b"[")
        && value.ends_with(b"]")
        && value.iter().all(|byte| b"[]_".contains(byte) || byte.is_ascii_alphanumeric())
}

/// The values that are named like credentials in the query and fragment of each URL in a stored head's `Location` and
/// `Link`.
pub(super) fn location_values(head: &[u8]) -> Vec<Range<usize>> {
    let lines = head.split(|byte| *byte == b'\n');
    let lines = lines.filter_map(|line| str::from_utf8(line).ok());
    let urls = lines.flat_map(|line| {
        let links = line.strip_prefix("link: ").unwrap_or_default().split('<').skip(1);
        links.filter_map(|link| link.split('>').next()).chain(line.strip_prefix("location: "))
    });
    let pairs = urls.flat_map(|url| url.split(['?', '&', '#']).skip(1)).filter_map(|pair| pair.split_once('='));
    let named = pairs.filter(|(name, value)| !value.is_empty() && *value != CREDENTIAL && is_credential(name, value));
    let range_of = |value: &str| {
        let start = value.as_ptr().addr() - head.as_ptr().addr();
        start..start + value.len()
    };
    named.map(|(_, value)| range_of(value)).collect()
}

/// The values of a URL's query parameters that are named like credentials.
pub(super) fn query_values(url: &str) -> impl Iterator<Item = Range<usize>> {
    let pairs = url.split_once('?').unwrap_or_default().1.split('&').filter_map(|pair| pair.split_once('='));
    pairs.filter(|(name, value)| is_credential(name, value) && *value != CREDENTIAL).map(move |(_, value)| {
        let start = value.as_ptr().addr() - url.as_ptr().addr();
        start..start + value.len()
    })
}
