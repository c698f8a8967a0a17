//! Shortens recorded text for the summary.

use std::borrow::Cow;

/// At most `letters` characters. No word is cut, since a report could not recognise half of a secret to mask it.
pub(super) fn shorten(text: &str, letters: usize) -> Cow<'_, str> {
    let Some((end, _)) = text.char_indices().nth(letters) else { return text.into() };
    let whole = text[..end].trim_end_matches(|letter: char| letter.is_ascii_alphanumeric() || "-_+/.".contains(letter));
    format!("{whole}…").into()
}
