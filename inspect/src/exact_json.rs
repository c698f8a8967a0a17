//! Bodies as values that are equal only if the bodies mean the same.
//!
//! An ordinary JSON reader would make different bodies equal: it rounds long numbers, drops repeated keys, and
//! rejects or replaces half a surrogate pair. Here each of those is spelled out behind a mark, and a real mark is doubled.

use std::fmt::Write;

use serde::de::{Deserializer, IgnoredAny, Visitor};
use serde_json::{Map, Value};

const MARK: char = '\u{fffd}';
/// Bodies that are deeper, or have more values, are compared as bytes.
const MAX_DEPTH: usize = 128;
const MAX_VALUES: usize = 4 << 20;

/// Reads JSON. Returns `None` if the body is not JSON, or is too large to be taken apart.
pub fn parse(body: &[u8]) -> Option<Value> {
    serde_json::from_str::<IgnoredAny>(str::from_utf8(body).ok()?).ok()?;
    Parser { rest: body, values: 0 }.value(0)
}

/// A string that equals none that [`parse`] or [`text`] gives. The label must be a word of the caller's own.
pub fn marked(label: impl std::fmt::Display) -> String {
    format!("{MARK}{label}")
}

/// Any bytes as a string. Different bytes give different strings.
pub fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace(MARK, "\u{fffd}\u{fffd}"));
        for byte in chunk.invalid() {
            let _ = write!(text, "{MARK}x{byte:02x}");
        }
    }
    text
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
        Ok(text(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(left: &str, right: &str) -> bool {
        let read = |body: &str| parse(body.as_bytes()).ok_or_else(|| text(body.as_bytes()));
        read(left) == read(right)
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
    fn bytes_that_are_not_utf8_differ_from_their_escape() {
        assert_ne!(parse(b"\"\xed\xa0\xbd\""), parse(br#""\ud83d""#));
        assert_ne!(text(b"\xff"), text(b"\\xff"));
    }

    #[test]
    fn what_a_json_reader_would_lose_still_tells_bodies_apart() {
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
