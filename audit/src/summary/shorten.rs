//! Shortens recorded text for the summary.

use std::borrow::Cow;

/// At most `letters` characters. No word is cut, since a report could not recognise half of a secret to mask it.
pub(super) fn shorten_at_word(text: &str, letters: usize) -> Cow<'_, str> {
    if text.len() <= letters {
        return text.into();
    }
    let Some((end, _)) = text.char_indices().nth(letters) else { return text.into() };
    let whole = text[..end].trim_end_matches(|letter: char| letter.is_ascii_alphanumeric() || "-_+/.".contains(letter));
    // The host of a URL is kept, since data in a long path must not hide where it went.
    let rest = text[whole.len()..end].strip_prefix("//").filter(|_| whole.ends_with(':'));
    let host = rest.and_then(|rest| rest.find('/')).map_or(0, |length| length + 3);
    format!("{}…", &text[..whole.len() + host]).into()
}
