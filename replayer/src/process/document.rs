//! Request bodies as values that are equal only if the bodies mean the same.
//!
//! An ordinary JSON reader would make different requests equal: it rounds long numbers, drops repeated keys, and
//! rejects or replaces half a surrogate pair. Here each of those is spelled out behind a mark, and a real mark is doubled.

use std::fmt::Write;

use serde::de::{Deserializer, IgnoredAny, Visitor};
use serde_json::{Map, Value};

const MARK: char = '\u{fffd}';
/// Bodies that are deeper, or have more values, are compared as bytes.
const MAX_DEPTH: usize = 128;
const MAX_VALUES: usize = 4 << 20;

/// A body that is not JSON becomes one string. `boundary` is given for a body that is declared as multipart.
pub(super) fn parse(body: &[u8], boundary: Option<&str>) -> Value {
    let is_json = str::from_utf8(body).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    let parsed = is_json.then(|| Parser { rest: body, values: 0 }.value(0)).flatten();
    parsed.unwrap_or_else(|| format!("{MARK}bytes {}", without_boundary(lossless_text(body), boundary)).into())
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

/// Clients draw a new boundary for each multipart body. It counts as one only at the start of a line.
fn without_boundary(text: String, boundary: Option<&str>) -> String {
    let Some(boundary) = boundary else { return text };
    format!("\r\n{text}").replace(&format!("\r\n--{boundary}"), "\r\n\u{fffd}part").replacen("\r\n", "", 1)
}

/// Reads a number, `true`, `false` or `null`. A number that a float would round is spelled out.
fn scalar(word: &str) -> Value {
    let decimal = word.contains(['.', 'e', 'E']).then(|| normal_decimal(word)).flatten();
    let is_exact =
        |value: &Value| !value.is_f64() || decimal.is_some() && decimal == normal_decimal(&value.to_string());
    let exact = serde_json::from_str(word).ok().filter(is_exact);
    exact.unwrap_or_else(|| format!("{MARK}number {}", decimal.as_deref().unwrap_or(word)).into())
}

/// The one spelling of a decimal number's value, with every digit.
fn normal_decimal(number: &str) -> Option<String> {
    let (sign, number) = number.split_at(usize::from(number.starts_with('-')));
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let digits = digits.trim_start_matches('0');
    let exponent = exponent.parse::<i64>().ok()?.checked_add(digits.len() as i64 - fraction.len() as i64)?;
    Some(format!("{sign}0.{}e{}", digits.trim_end_matches('0'), if digits.is_empty() { 0 } else { exponent }))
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
                str::from_utf8(self.rest.split_off(..end)?).ok().map(scalar)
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
        digest(&parse(left.as_bytes(), None)) == digest(&parse(right.as_bytes(), None))
    }

    #[test]
    fn spelling_and_the_order_of_keys_do_not_matter() {
        assert!(same(
            r#"{"a":[1,{},[]],"b":"é\"\\","c":1e2}"#,
            r#" { "c": 100.0, "b": "\u00e9\"\\", "a": [ 1, { }, [ ] ] }"#
        ));
        assert!(same(r#"{"t":"\ud83d","n":null}"#, r#"{"n":null,"t":"\uD83D"}"#));
        assert!(same("[0.10,0.0,1.5E-7,0.100000000000000000001]", "[1e-1,0e9,0.00000015,1.000000000000000000010e-1]"));
    }

    #[test]
    fn only_a_declared_boundary_at_the_start_of_a_line_may_differ() {
        let form =
            |boundary, text| parse(format!("--{boundary}\r\n{text}\r\n--{boundary}--").as_bytes(), Some(boundary));
        assert_eq!(form("a", "x"), form("b", "x"));
        assert_ne!(form("a", "rm --a"), form("b", "rm --b"));
    }

    #[test]
    fn bytes_that_are_not_utf8_differ_from_their_escape() {
        assert_ne!(parse(b"\"\xed\xa0\xbd\"", None), parse(br#""\ud83d""#, None));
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
            "1e-999",
            "0.0",
            "0.1",
            "0.10000000000000000001",
            "0.10000000000000000002",
            "9007199254740992.0",
            "9007199254740993.0",
            "--delete staging\r\nnow",
            "--delete production\r\nnow",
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
