//! TOML values that are safe to print. The `toml` crate would leave characters such as U+202E raw in a string.

use serde_json::Value;
use verbatim_format::text::inert_line;

pub(super) fn quote(text: &str) -> String {
    let escape = |letter: char| match (letter, letter.to_string()) {
        ('"' | '\\' | '\n' | '\t' | '\r', _) => letter.escape_default().to_string(),
        (_, plain) if inert_line(&plain) == plain => plain,
        _ => format!("\\U{:08X}", u32::from(letter)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

pub(super) fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare { name.into() } else { quote(name) }
}

pub(super) fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", items.into_iter().map(|item| quote(item.as_ref())).collect::<Vec<_>>().join(", "))
}

pub(super) fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let pairs: Vec<_> =
                fields.iter().map(|(name, value)| format!("{} = {}", key(name), inline(value))).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        plain => plain.to_string(),
    }
}

pub(super) fn size(bytes: u64) -> String {
    if bytes.is_multiple_of(1 << 20) { format!("\"{}MiB\"", bytes >> 20) } else { bytes.to_string() }
}

pub(super) fn time(milliseconds: u128) -> String {
    if milliseconds.is_multiple_of(1000) {
        format!("\"{}s\"", milliseconds / 1000)
    } else {
        format!("\"{milliseconds}ms\"")
    }
}
