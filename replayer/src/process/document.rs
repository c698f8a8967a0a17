//! Request bodies as values that are equal only if the bodies mean the same.
//!
//! An ordinary JSON reader would make different requests equal: it rounds long integers, drops repeated keys, and
//! rejects or replaces half a surrogate pair. Here each of those is spelled out behind a mark, and a real mark is doubled.

use std::fmt::Write;

use serde::de::{Deserializer, IgnoredAny, Visitor};
use serde_json::{Map, Value};

const MARK: char = '\u{fffd}';
/// Bodies that are deeper, or have more values, are compared as bytes.
const MAX_DEPTH: usize = 128;
const MAX_VALUES: usize = 4 << 20;

/// A body that is not JSON becomes one string.
pub(super) fn parse(body: &[u8]) -> Value {
    let parsed =
        serde_json::from_slice::<IgnoredAny>(body).ok().and_then(|_| Parser { rest: body, values: 0 }.value(0));
    parsed.unwrap_or_else(|| format!("{MARK}bytes {}", without_boundary(lossless_text(body))).into())
}

/// Stands for a value that a rule has taken out of a list.
pub(super) fn ignored() -> Value {
    format!("{MARK}ignored").into()
}

/// The same for equal values, whatever the order of their keys.
pub(super) fn digest(value: &Value) -> blake3::Hash {
    let mut sorted = value.clone();
    let mut hasher = blake3::Hasher::new();
    sorted.sort_all_objects();
    hasher.update(sorted.to_string().as_bytes()).finalize()
}

fn lossless_text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace(MARK, "\u{fffd}\u{fffd}"));
        for byte in chunk.invalid() {
            let _ = write!(text, "{MARK}x{byte:02x}");
        }
    }
    text
}

/// Clients draw a new boundary for each multipart body.
fn without_boundary(text: String) -> String {
    match text.split_once("\r\n") {
        Some((boundary, _)) if boundary.starts_with("--") && boundary.len() >= 12 => {
            text.replace(boundary, "\u{fffd}part")
        }
        _ => text,
    }
}

/// Walks text that is known to be JSON.
struct Parser<'a> {
    rest: &'a [u8],
    values: usize,
}

impl Parser<'_> {
    /// Commas and colons say nothing more about valid JSON.
    fn peek(&mut self) -> Option<u8> {
        self.rest = &self.rest[self.rest.iter().position(|byte| !b" \t\r\n,:".contains(byte))?..];
        Some(self.rest[0])
    }

    fn closes(&mut self) -> Option<bool> {
        let is_end = matches!(self.peek()?, b']' | b'}');
        self.rest = &self.rest[usize::from(is_end)..];
        Some(is_end)
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        self.values += 1;
        match self.peek().filter(|_| depth < MAX_DEPTH && self.values <= MAX_VALUES)? {
            b'"' => self.text().map(Value::String),
            b'[' => {
                self.rest = &self.rest[1..];
                let mut items = Vec::new();
                while !self.closes()? {
                    items.push(self.value(depth + 1)?);
                }
                Some(items.into())
            }
            b'{' => {
                self.rest = &self.rest[1..];
                let mut fields = Map::new();
                while !self.closes()? {
                    let mut key = self.text()?;
                    if fields.contains_key(&key) {
                        key = format!("{key}{MARK}#{}", fields.len());
                    }
                    fields.insert(key, self.value(depth + 1)?);
                }
                Some(fields.into())
            }
            _ => {
                let end = self.rest.iter().position(|byte| b" \t\r\n,]}".contains(byte)).unwrap_or(self.rest.len());
                let word = self.rest.split_off(..end)?;
                let is_rounded = |value: &Value| value.is_f64() && !word.iter().any(|byte| b".eE".contains(byte));
                let exact = serde_json::from_slice(word).ok().filter(|value| !is_rounded(value));
                Some(exact.unwrap_or_else(|| format!("{MARK}number {}", lossless_text(word)).into()))
            }
        }
    }

    fn text(&mut self) -> Option<String> {
        let mut end = 1;
        loop {
            end += memchr::memchr2(b'"', b'\\', self.rest.get(end..)?)?;
            if self.rest[end] == b'"' {
                break;
            }
            end += 2;
        }
        // As bytes, serde_json keeps half a surrogate pair.
        serde_json::Deserializer::from_slice(self.rest.split_off(..=end)?).deserialize_bytes(LosslessString).ok()
    }
}

struct LosslessString;

impl Visitor<'_> for LosslessString {
    type Value = String;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        Ok(lossless_text(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(left: &str, right: &str) -> bool {
        digest(&parse(left.as_bytes())) == digest(&parse(right.as_bytes()))
    }

    #[test]
    fn spelling_and_the_order_of_keys_do_not_matter() {
        assert!(same(
            r#"{"a":[1,{},[]],"b":"é\"\\","c":1e2}"#,
            r#" { "c": 100.0, "b": "\u00e9\"\\", "a": [ 1, { }, [ ] ] }"#
        ));
        assert!(same(r#"{"t":"\ud83d","n":null}"#, r#"{"n":null,"t":"\uD83D"}"#));
        assert!(same("--aaaaaaaaaaaa\r\nx\r\n--aaaaaaaaaaaa--", "--bbbbbbbbbbbb\r\nx\r\n--bbbbbbbbbbbb--"));
    }

    #[test]
    fn what_a_json_reader_would_lose_still_tells_requests_apart() {
        let deep = |leaf| format!("{}{leaf}{}", "[".repeat(5000), "]".repeat(5000));
        let bodies = [
            r#""\ud83d""#,
            r#""\ud83e""#,
            r#""\ufffd""#,
            r#""\ufffdxed\ufffdxa0\ufffdxbd""#,
            "100000000000000000000001",
            "100000000000000000000002",
            r#""100000000000000000000002""#,
            "1e999",
            r#"{"a":1,"a":2}"#,
            r#"{"a":2,"a":1}"#,
            r#"{"a":2}"#,
            r#"{"a":2"#,
            r#"{"a":2}x"#,
            "[1,2]",
            "[2,1]",
            "[1 2]",
            "text",
            r#""text""#,
            "",
            &deep(1),
            &deep(2),
        ];
        for (index, left) in bodies.iter().enumerate() {
            for right in &bodies[..index] {
                assert!(!same(left, right), "{left} and {right}");
            }
        }
    }
}
