//! The ways in which programs write one value.

use std::collections::BTreeSet;

use base64::prelude::*;

fn is_never_escaped(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-._".contains(letter)
}

/// Encoders disagree about which signs they escape, and about the case of hex digits.
pub(super) fn escaped_spellings(value: &str) -> Vec<String> {
    /// What each of the common URL encoders leaves alone, besides `-._`.
    const KEPT_IN_URLS: [&str; 7] = ["", "~", "~/", "*", "~*!'()", "~$&+=:@", "~*!'();,/?:@&=+$#"];
    /// What each of the common JSON encoders writes as `\u00XX`.
    const ESCAPED_IN_JSON: [&str; 4] = ["", "<>&", "<>&='", "<>&'+\"`"];
    let mut spellings = vec![value.to_owned()];
    if value.chars().all(is_never_escaped) {
        return spellings;
    }
    for case in [str::to_ascii_uppercase, str::to_ascii_lowercase] {
        for kept in KEPT_IN_URLS {
            let spell = |byte: u8| match char::from(byte) {
                letter if is_never_escaped(letter) || kept.contains(letter) => letter.into(),
                _ => case(&format!("%{byte:02x}")),
            };
            let url: String = value.bytes().map(spell).collect();
            spellings.extend([url.replace("%20", "+"), url]);
        }
        for (escaped, is_all_ascii) in ESCAPED_IN_JSON.into_iter().flat_map(|signs| [(signs, false), (signs, true)]) {
            let spell = |letter: char| match letter {
                _ if escaped.contains(letter) || is_all_ascii && !letter.is_ascii() => letter
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .map(|unit| format!("\\u{}", case(&format!("{unit:04x}"))))
                    .collect(),
                '"' | '\\' => format!("\\{letter}"),
                '\n' | '\r' | '\t' => letter.escape_default().collect(),
                _ => letter.into(),
            };
            let json: String = value.chars().map(spell).collect();
            spellings.extend([json.replace('/', "\\/"), json]);
        }
    }
    spellings
}

/// A value as it is, URL-encoded, JSON-escaped and inside base64.
pub(super) fn spellings(value: &str) -> Vec<String> {
    let mut spellings = escaped_spellings(value);
    for (shift, mixed) in [(0, 0), (1, 2), (2, 3)] {
        // Only the letters that depend on the value alone, whatever comes before and after it.
        let encoded = BASE64_STANDARD.encode([&[0; 2][..shift], value.as_bytes()].concat());
        let own = &encoded[mixed..(shift + value.len()) * 8 / 6];
        spellings.extend([own.into(), own.replace('+', "-").replace('/', "_")]);
    }
    spellings.sort();
    spellings.dedup();
    spellings
}

/// A value's escaped spellings in UTF-16 of both byte orders, each with a replacement that keeps the text readable.
///
/// The zero byte at the edge of an ASCII letter is left out. The two orders are then alike, and a stream need not hold
/// back a zero at its end.
pub(super) fn utf16_spellings(value: &str, replacement: &str) -> BTreeSet<(Vec<u8>, String)> {
    let letters = replacement.chars().map(|letter| if letter.is_ascii() { letter } else { '?' });
    let wide = letters.map(String::from).collect::<Vec<_>>().join("\0");
    let mut spellings = BTreeSet::new();
    for text in BTreeSet::from_iter(escaped_spellings(value)) {
        let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        spellings.insert(match little.as_slice() {
            [rest @ .., 0] => (rest.to_vec(), wide.clone()),
            whole => (whole.to_vec(), format!("{wide}\0")),
        });
        let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        spellings.insert(match big.as_slice() {
            [0, rest @ ..] => (rest.to_vec(), wide.clone()),
            whole => (whole.to_vec(), format!("\0{wide}")),
        });
    }
    spellings
}
