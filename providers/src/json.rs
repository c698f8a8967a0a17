//! JSON as providers and their clients really write it.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Map, Value};
use verbatim_format::text::bytes_without_bom;

pub(super) type Object = Map<String, Value>;

/// Parses JSON, and shows an escaped lone surrogate as U+FFFD. JavaScript writes one whenever it cuts a string in the
/// middle of an emoji.
///
/// Different bytes can therefore give equal values, so the result is no proof that two bodies are the same.
pub fn parse_json(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    serde_json::from_slice(&replace_lone_surrogates(bytes_without_bom(bytes)))
}

/// JSON's grammar allows a lone surrogate, but a Rust string cannot hold one. The replacement has the same length, so
/// an error's line and column stay right. The bytes are copied only if something is replaced.
fn replace_lone_surrogates(bytes: &[u8]) -> Cow<'_, [u8]> {
    let unit_at = |at: usize| {
        let digits = bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
    };
    let mut repaired = Cow::Borrowed(bytes);
    let mut at = 0;
    while let Some(skipped) = bytes.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += skipped;
        at += match (unit_at(at), unit_at(at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => 12,
            (Some(0xD800..=0xDFFF), _) => {
                repaired.to_mut()[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
    repaired
}

/// A value as JSON on one line, with every digit of its numbers. It was parsed from `source`, at the keys and indexes
/// in `path`.
pub fn json_text(value: &Value, source: &[u8], path: &[&str]) -> String {
    let as_written = || {
        let source = replace_lone_surrogates(bytes_without_bom(source));
        let mut raw: &RawValue = serde_json::from_slice(&source).ok()?;
        for step in path {
            raw = match step.parse::<usize>() {
                Ok(index) => serde_json::from_str::<Vec<&RawValue>>(raw.get()).ok()?.get(index).copied()?,
                Err(_) => serde_json::from_str::<HashMap<String, &RawValue>>(raw.get()).ok()?.remove(*step)?,
            };
        }
        Some(without_spacing(raw.get()))
    };
    has_float(value).then(as_written).flatten().unwrap_or_else(|| value.to_string())
}

/// Only a number that was read as a float can have been rounded.
pub(super) fn has_float(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_float),
        Value::Object(fields) => fields.values().any(has_float),
        _ => value.is_f64(),
    }
}

fn without_spacing(json: &str) -> String {
    let mut is_in_string = false;
    let mut is_escaped = false;
    let is_kept = |letter: &char| {
        is_in_string ^= *letter == '"' && !is_escaped;
        is_escaped = *letter == '\\' && !is_escaped;
        is_in_string || !letter.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}

pub(super) fn parse_object(text: &str) -> Option<Object> {
    match parse_json(text.as_bytes()) {
        Ok(Value::Object(object)) => Some(object),
        _ => None,
    }
}

/// Reads a field that may be missing, null or of another type.
pub(super) trait Lenient {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn count(&self) -> u64;
    /// A string as it is, nothing for null, and anything else as JSON.
    fn text_or_json(&self) -> String;
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> u64 {
        // A log that has passed through a data frame writes 12 as `12.0` or `"12"`.
        let spelled = || Some(self.as_f64().or_else(|| self.as_str()?.parse().ok())? as u64);
        self.as_u64().or_else(spelled).unwrap_or_default()
    }

    fn text_or_json(&self) -> String {
        match self {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }
    }
}

/// The first of these fields that is there and not null.
pub(super) fn first_of<'a>(object: &'a Value, keys: &[&str]) -> &'a Value {
    keys.iter().map(|key| &object[key]).find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

/// Extends a string field in place, which keeps a long stream linear.
pub(super) fn append(object: &mut Object, key: &str, fragment: &str) {
    match object.get_mut(key) {
        Some(Value::String(text)) => text.push_str(fragment),
        _ => drop(object.insert(key.to_owned(), fragment.into())),
    }
}

/// Copies the fields of `update` that are not null.
pub(super) fn overlay(object: &mut Object, update: &Value) {
    let fields = update.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    object.extend(fields.map(|(key, value)| (key.clone(), value.clone())));
}
