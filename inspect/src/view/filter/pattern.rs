//! How the values in a filter match text, names, paths and hosts.

use std::collections::BTreeMap;
use std::fmt::Write;

use regex::{Regex, bytes, escape};

/// Text in any case, as it is or as JSON writes it inside a string.
#[derive(Clone, Debug)]
pub struct Phrase {
    text: String,
    regex: bytes::Regex,
}

impl Phrase {
    /// Compiles a phrase. This fails only if the text is too long for a regular expression.
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        let mut pattern = String::from("(?i)");
        for letter in text.chars() {
            let plain = escape(letter.encode_utf8(&mut [0; 4]));
            // Arguments are JSON inside JSON, so an escape may itself be escaped.
            let _ = match letter {
                '"' | '\\' | '/' => write!(pattern, r"\\{{0,3}}{plain}"),
                '<' | '>' | '&' | '\'' | '\u{7f}'.. => {
                    let units = letter.encode_utf16(&mut [0; 2]).to_vec();
                    let escaped: String = units.iter().map(|unit| format!(r"\\{{1,2}}u{unit:04x}")).collect();
                    write!(pattern, "(?:{plain}|{escaped})")
                }
                _ => write!(pattern, "{plain}"),
            };
        }
        Ok(Self { text: text.into(), regex: bytes::Regex::new(&pattern)? })
    }

    /// Matches where any of the phrases does, in one pass. Its text is that of the longest.
    pub fn any_of(phrases: &[Self]) -> Result<Self, regex::Error> {
        let patterns: Vec<_> = phrases.iter().map(|phrase| format!("(?:{})", phrase.regex.as_str())).collect();
        let text = phrases.iter().map(Self::text).max_by_key(|text| text.len()).unwrap_or_default();
        Ok(Self { text: text.into(), regex: bytes::Regex::new(&patterns.join("|"))? })
    }

    /// The phrase as it was typed.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The expression that matches each way of writing the phrase.
    pub fn regex(&self) -> &bytes::Regex {
        &self.regex
    }

    /// The most bytes that a match can have. Windows that overlap by this much miss no match.
    pub fn max_match_bytes(&self) -> u64 {
        self.text.len() as u64 * 7
    }
}

/// A name or path, in which `*` stands for any text.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    regex: Regex,
}

impl Pattern {
    fn new(text: &str, before: &str, core: &str, after: &str) -> Result<Self, regex::Error> {
        let core = core.split('*').map(escape).collect::<Vec<_>>().join("(?s:.*)");
        Ok(Self { text: text.into(), regex: Regex::new(&format!("{before}{core}{after}"))? })
    }

    /// A pattern that matches a whole name, in any case.
    pub fn name(text: &str) -> Result<Self, regex::Error> {
        Self::new(text, "(?i)^", text, "$")
    }

    /// A pattern that matches a whole name, or parts of it between `.` or `__`. So `files`, `read` and `files.read` all
    /// match `files.read`.
    pub fn tool(text: &str) -> Result<Self, regex::Error> {
        Self::new(text, r"(?i)(?:^|\.|__)", &text.replace("__", "."), r"(?:$|\.|__)")
    }

    /// A pattern that matches whole segments: from the root if it begins with `/`, and otherwise anywhere. A folder
    /// matches everything in it.
    pub fn path(text: &str) -> Result<Self, regex::Error> {
        Self::new(text, if text.starts_with('/') { "^" } else { "(?:^|/)" }, text.trim_end_matches('/'), "(?:$|/)")
    }

    /// The pattern as it was typed.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether a name or path matches.
    pub fn matches(&self, name: &str) -> bool {
        self.regex.is_match(name) || (name.contains("__") && self.regex.is_match(&name.replace("__", ".")))
    }
}

/// A label's key, and a pattern for its value if one is given.
#[derive(Clone, Debug)]
pub struct LabelPattern {
    text: String,
    key: Pattern,
    value: Option<Pattern>,
}

impl LabelPattern {
    /// Compiles `KEY=VALUE` or `KEY`.
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        let (key, value) = text.split_once('=').map_or((text, None), |(key, value)| (key, Some(value)));
        Ok(Self { text: text.into(), key: Pattern::name(key)?, value: value.map(Pattern::name).transpose()? })
    }

    /// The pattern as it was typed.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether one of a session's labels matches.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let has_value = |value: &str| self.value.as_ref().is_none_or(|pattern| pattern.matches(value));
        labels.iter().any(|(key, value)| self.key.matches(key) && has_value(value))
    }
}

/// A host and the names beneath it, on any port unless one is given.
#[derive(Clone, Debug)]
pub struct HostPattern(Pattern);

impl HostPattern {
    /// Compiles a host's name, which may have a port and `*`.
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        Pattern::new(text, r"(?i)(?:^|\.)", text.trim_end_matches('.'), r"(?::\d+)?$").map(Self)
    }

    /// The pattern as it was typed.
    pub fn text(&self) -> &str {
        self.0.text()
    }

    /// Whether a host matches. It must be written as in [`Touched::hosts`](crate::view::Touched::hosts).
    pub fn matches(&self, host: &str) -> bool {
        self.0.regex.is_match(host)
    }
}
