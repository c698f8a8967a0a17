//! Formats JSON token by token, so that repeated keys and the spelling of numbers stay as they were recorded.

use serde::de::IgnoredAny;
use verbatim_inspect::view::byte_size;
use verbatim_providers::parse_json;

const MIN_BASE64: usize = 1024;
const BASE64_SHOWN: usize = 32;

/// Returns the most readable form of a text, and whether that form is JSON. A JSON string is unquoted.
pub fn readable(text: &str) -> (String, bool) {
    let is_json = || serde_json::from_str::<IgnoredAny>(text).is_ok();
    let formatted = match text.trim_start().bytes().next() {
        Some(b'"') if is_json() => unquote(text).map(|text| (text, false)),
        Some(b'{' | b'[') if is_json() => format(text).map(|text| (text, true)),
        _ => None,
    };
    match formatted {
        Some((text, is_json)) => (without_base64(&text), is_json),
        None => (without_base64(text), false),
    }
}

fn unquote(token: &str) -> Option<String> {
    parse_json(token.as_bytes()).ok()?.as_str().map(String::from)
}

/// Indents JSON. Returns `None` if deep nesting would make the result too large.
fn format(json: &str) -> Option<String> {
    let mut shown = String::new();
    let mut rest = json.trim();
    let mut depth = 0;
    let new_line = |shown: &mut String, depth: usize| shown.extend(["\n", &"  ".repeat(depth)]);
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            '"' => {
                let mut is_escaped = false;
                let is_end = |byte| {
                    let is_end = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    is_end
                };
                length = rest[1..].bytes().position(is_end)? + 2;
                let text = unquote(&rest[..length])?;
                shown.push('"');
                for (position, line) in text.split_inclusive('\n').enumerate() {
                    if position > 0 {
                        new_line(&mut shown, depth.min(32) + 1);
                    }
                    let quoted = serde_json::to_string(line).ok()?;
                    shown.push_str(&quoted[1..quoted.len() - 1]);
                }
                shown.push('"');
            }
            '{' | '[' if rest[1..].trim_start().starts_with(['}', ']']) => {
                length = rest.find(['}', ']'])? + 1;
                shown.push_str(if first == '{' { "{}" } else { "[]" });
            }
            '{' | '[' | ',' => {
                depth += usize::from(first != ',');
                shown.push(first);
                new_line(&mut shown, depth);
            }
            '}' | ']' => {
                depth -= 1;
                new_line(&mut shown, depth);
                shown.push(first);
            }
            ':' => shown.push_str(": "),
            other => shown.push(other),
        }
        if shown.len() > 2 * json.len() + (4 << 20) {
            return None;
        }
        rest = rest[length..].trim_start();
    }
    Some(shown)
}

/// Shortens long runs of base64. A prefix such as `data:image/png;base64,` is kept, since it names the type.
fn without_base64(text: &str) -> String {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let mut shown = String::new();
    let mut copied = 0;
    let mut start = 0;
    for run in text.as_bytes().split(|byte| !is_base64(byte)) {
        if run.len() >= MIN_BASE64 && run.iter().any(u8::is_ascii_uppercase) && run.iter().any(u8::is_ascii_lowercase) {
            shown.push_str(&text[copied..start + BASE64_SHOWN]);
            shown.push_str(&format!("… ‹{} in base64›", byte_size(run.len() as u64 * 3 / 4)));
            copied = start + run.len();
        }
        start += run.len() + 1;
    }
    shown + &text[copied..]
}
