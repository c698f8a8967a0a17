//! Showing recorded text safely. Every output for people goes through here.

use std::borrow::Cow;
use std::fmt::Write;

/// Characters that move the cursor, start escape sequences, reorder text or hide in it.
fn is_active(letter: char) -> bool {
    letter.is_control()
        || matches!(letter,
            '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

/// This has no early exit, so that the compiler tests many bytes at once.
fn is_printable_ascii(text: &str) -> bool {
    text.bytes().fold(true, |is_printable, byte| is_printable & matches!(byte, b' '..=b'~'))
}

fn escape<'a>(text: &'a str, keep: &[char]) -> Cow<'a, str> {
    let must_escape = |letter| is_active(letter) && !keep.contains(&letter);
    if is_printable_ascii(text) || !text.contains(must_escape) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for letter in text.chars() {
        if must_escape(letter) {
            let _ = write!(shown, "{}", letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown.into()
}

/// Makes active characters visible and harmless, keeping line feeds and tabs.
pub fn inert(text: &str) -> Cow<'_, str> {
    escape(text, &['\n', '\t'])
}

/// Makes active characters and line feeds visible, so that recorded text cannot pass for a line of our own output.
pub fn inert_line(text: &str) -> Cow<'_, str> {
    escape(text, &[])
}

/// JSON on one line with active characters as `\u` escapes: the same value, and safe on a terminal.
pub fn inert_json(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).expect("reports have only string keys");
    if is_printable_ascii(&json) {
        return json;
    }
    let mut shown = String::with_capacity(json.len());
    for letter in json.chars() {
        if is_active(letter) {
            for unit in letter.encode_utf16(&mut [0; 2]) {
                let _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// At most `letters` characters, with an ellipsis if any were left out.
pub fn shorten(text: &str, letters: usize) -> Cow<'_, str> {
    if text.len() <= letters {
        return text.into();
    }
    match text.char_indices().nth(letters) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Text without the byte-order mark that some editors put at the start of a file.
pub fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// Bytes, which need not be valid UTF-8, without a leading byte-order mark.
pub fn bytes_without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// A number with its noun, such as `1 step` or `2 steps`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn active_characters_become_visible() {
        assert_eq!(inert("\x1b]0;x\x07\r\x08\u{202e}\u{9b}é\n\t"), "\\u{1b}]0;x\\u{7}\\r\\u{8}\\u{202e}\\u{9b}é\n\t");
        assert_eq!(inert_line("a\nb"), "a\\nb");
    }

    #[test]
    fn json_keeps_its_value_without_active_characters() {
        let text = "\u{202e}\u{9b}\u{e0041}\x1b\x7f";
        let json = inert_json(&text);
        assert!(json.is_ascii() && !json.contains(char::is_control));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
