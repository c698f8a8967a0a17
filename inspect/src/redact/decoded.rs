//! Text with one encoding undone, which remembers where each part of it came from. No I/O.

use std::ops::Range;

use base64::engine::general_purpose::{GeneralPurpose, NO_PAD};
use base64::{Engine, alphabet};

/// Shorter runs of base64's letters are mostly words. This many hold 9 bytes.
const MIN_BASE64: usize = 12;
/// Letters that are decoded, and traced back, together.
const BASE64_GROUP: usize = 64;
const BASE64: GeneralPurpose = GeneralPurpose::new(&alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

#[derive(Default)]
pub(super) struct Decoded {
    pub bytes: Vec<u8>,
    /// Where each segment begins in `bytes`, and the range that it came from. A segment as long as its source
    /// corresponds to it byte for byte.
    segments: Vec<(usize, Range<usize>)>,
}

impl Decoded {
    pub fn push(&mut self, bytes: &[u8], source: Range<usize>) {
        if !bytes.is_empty() {
            self.segments.push((self.bytes.len(), source));
            self.bytes.extend_from_slice(bytes);
        }
    }

    /// The bytes of a range, divided where one segment ends and the next begins.
    pub fn parts(&self, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
        let first = self.segments.partition_point(|(at, _)| *at <= range.start);
        let inner = self.segments[first..].iter().map(|(at, _)| *at).take_while(move |at| *at < range.end);
        inner.chain([range.end]).scan(range.start, move |from, to| Some(&self.bytes[std::mem::replace(from, to)..to]))
    }

    /// The ranges of the source that a range of `bytes` came from.
    pub fn sources(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first = self.segments.partition_point(|(at, _)| *at <= range.start).saturating_sub(1);
        let last = self.segments.partition_point(|(at, _)| *at < range.end);
        let source_of = move |index: usize| {
            let (at, source) = self.segments[index].clone();
            let end = self.segments.get(index + 1).map_or(self.bytes.len(), |(next, _)| *next);
            match end - at == source.len() {
                true => source.start + range.start.saturating_sub(at)..source.start + range.end.min(end) - at,
                false => source,
            }
        };
        (first..last).map(source_of).filter(|source| !source.is_empty())
    }
}

/// What an escape stands for.
enum Unescaped {
    Byte(u8),
    Letter(char),
}

/// Undoes the escapes that begin with one of `marks`. `read` returns the value and length of the escape at the front of
/// its bytes. The result is `None` if the text has no escape.
fn undo(text: &[u8], marks: [u8; 2], read: impl Fn(&[u8]) -> Option<(Unescaped, usize)>) -> Option<Decoded> {
    let mut decoded = Decoded::default();
    let mut done = 0;
    for at in memchr::memchr2_iter(marks[0], marks[1], text) {
        let Some((meaning, length)) = (at >= done).then(|| read(&text[at..])).flatten() else { continue };
        decoded.push(&text[done..at], done..at);
        done = at + length;
        match meaning {
            Unescaped::Byte(byte) => decoded.push(&[byte], at..done),
            Unescaped::Letter(letter) => decoded.push(letter.encode_utf8(&mut [0; 4]).as_bytes(), at..done),
        }
    }
    (done > 0).then(|| {
        decoded.push(&text[done..], done..text.len());
        decoded
    })
}

fn hex_at(text: &[u8], digits: Range<usize>) -> Option<u32> {
    text.get(digits)?.iter().try_fold(0, |value, digit| Some(value * 16 + char::from(*digit).to_digit(16)?))
}

/// One level of JSON's escapes, and of those that Python and JavaScript add when they print a string.
pub(super) fn unescape(text: &[u8]) -> Option<Decoded> {
    undo(text, [b'\\'; 2], |escape| {
        let byte = match *escape.get(1)? {
            b'u' => {
                let first = hex_at(escape, 2..6)?;
                if let Some(letter) = char::from_u32(first) {
                    return Some((Unescaped::Letter(letter), 6));
                }
                let second = escape[6..].starts_with(b"\\u").then(|| hex_at(escape, 8..12))??;
                return Some((Unescaped::Letter(char::decode_utf16([first as u16, second as u16]).next()?.ok()?), 12));
            }
            b'x' => return Some((Unescaped::Byte(hex_at(escape, 2..4)? as u8), 4)),
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            same @ (b'"' | b'\'' | b'\\' | b'/') => same,
            _ => return None,
        };
        Some((Unescaped::Byte(byte), 2))
    })
}

/// In a form, `+` is a space.
pub(super) fn percent_decode(text: &[u8], is_form: bool) -> Option<Decoded> {
    undo(text, [b'%', if is_form { b'+' } else { b'%' }], |escape| match escape[0] {
        b'+' => Some((Unescaped::Byte(b' '), 1)),
        _ => Some((Unescaped::Byte(hex_at(escape, 1..3)? as u8), 3)),
    })
}

fn is_base64(byte: u8) -> bool {
    matches!(byte, b'A'..=b'Z' | b'a'..=b'z' | b'0'..=b'9' | b'+' | b'/' | b'-' | b'_')
}

/// Stretches that may be base64, of either alphabet, and may be wrapped into lines.
pub(super) fn base64_runs(text: &[u8]) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    let mut at = 0;
    while at < text.len() {
        let start = at;
        while at < text.len() && is_base64(text[at]) {
            at += 1;
        }
        match runs.last_mut() {
            Some(last) if at > start && matches!(&text[last.end..start], b"\n" | b"\r\n") => last.end = at,
            _ if at - start >= MIN_BASE64 => runs.push(start..at),
            _ => (),
        }
        at += 1;
    }
    runs
}

/// Decodes a run after its first `skip` letters, which may not be base64. A line feed is added to separate it from the
/// next run.
pub(super) fn decode_base64(text: &[u8], run: Range<usize>, skip: usize, decoded: &mut Decoded) {
    let mut group = Vec::with_capacity(BASE64_GROUP);
    let mut start = run.start + skip;
    let end = run.end;
    for (at, letter) in (start..).zip(&text[start..end]) {
        match *letter {
            b'\r' | b'\n' => (),
            b'-' => group.push(b'+'),
            b'_' => group.push(b'/'),
            letter => group.push(letter),
        }
        if group.len() == BASE64_GROUP || at + 1 == end {
            // One letter alone is less than a byte.
            let whole = group.len() - usize::from(group.len() % 4 == 1);
            decoded.push(&BASE64.decode(&group[..whole]).unwrap_or_default(), start..at + 1);
            group.clear();
            start = at + 1;
        }
    }
    decoded.push(b"\n", end..end);
}

/// The letter that stands for all cases of this one. ASCII is left to the matcher.
pub(super) fn fold_letter(letter: char) -> char {
    fn single(mut letters: impl ExactSizeIterator<Item = char>) -> Option<char> {
        if letters.len() == 1 { letters.next() } else { None }
    }
    if letter.is_ascii() {
        return letter;
    }
    let upper = single(letter.to_uppercase()).unwrap_or(letter);
    single(upper.to_lowercase()).unwrap_or(upper)
}

/// Applies [`fold_letter`] to a text. The result is `None` if that changes nothing.
pub(super) fn fold_case(text: &[u8]) -> Option<Decoded> {
    if text.is_ascii() {
        return None;
    }
    let mut folded = Decoded::default();
    let mut done = 0;
    let mut start = 0;
    for chunk in text.utf8_chunks() {
        for (at, letter) in chunk.valid().char_indices().filter(|(_, letter)| fold_letter(*letter) != *letter) {
            folded.push(&text[done..start + at], done..start + at);
            done = start + at + letter.len_utf8();
            folded.push(fold_letter(letter).encode_utf8(&mut [0; 4]).as_bytes(), start + at..done);
        }
        start += chunk.valid().len() + chunk.invalid().len();
    }
    (done > 0).then(|| {
        folded.push(&text[done..], done..text.len());
        folded
    })
}
