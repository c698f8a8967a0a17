//! Searches bytes through every encoding that they may be in. It does no I/O.
//!
//! Encodings are recognised from the bytes, not from headers, which may be erased, wrong or in another step.

use std::cell::Cell;
use std::io::Read;
use std::ops::Range;

use super::decoded::{self, Decoded};
use super::deltas;
use super::matcher::{Cause, OnMatch, TextMatcher};

/// Text is searched this much at a time, since what is decoded from it takes many times the room.
const WINDOW: usize = 8 << 20;
/// The most bytes that one text may decompress to, in all.
pub(super) const MAX_INFLATED: usize = 256 << 20;
/// The most levels of JSON within JSON. Each level doubles the backslashes.
const MAX_ESCAPES: usize = 8;
/// The most levels of compression, base64 and percent-encoding within one another.
const MAX_DEPTH: usize = 4;

/// Divides a range of a text into windows. Each item is the range to read and the part of it that no other window
/// answers for. Windows extend `margin` beyond the range, and `overlap` into one another.
pub(super) fn windows(
    range: Range<usize>,
    length: usize,
    margin: usize,
    overlap: usize,
) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let first = range.start.saturating_sub(margin);
    let last = length.min(range.end + margin);
    (range.start..range.end.max(range.start + 1)).step_by(WINDOW).map(move |start| {
        let own = start..range.end.min(start + WINDOW);
        (own.start.saturating_sub(overlap).max(first)..last.min(own.end + overlap), own)
    })
}

/// Whether it begins as gzip or zstd does, which no other bytes do by chance.
pub(super) fn has_magic(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\x1f\x8b\x08") || bytes.starts_with(b"\x28\xb5\x2f\xfd")
}

/// Whether its first bytes are not those of text.
pub(super) fn may_be_compressed(bytes: &[u8]) -> bool {
    let front = &bytes[..bytes.len().min(256)];
    str::from_utf8(front).is_err_and(|error| error.error_len().is_some())
        || front.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace())
}

/// Decompresses as much as it can, up to one byte past the limit. The result is empty if the bytes are not compressed.
pub(super) fn inflate(bytes: &[u8], limit: usize) -> Vec<u8> {
    let names: &[_] = match bytes {
        [0x1f, 0x8b, ..] => &["gzip", "br"],
        [0x28, 0xb5, ..] => &["zstd", "br"],
        // Brotli has no magic number, and zlib's is too short to trust.
        _ if may_be_compressed(bytes) => &["deflate", "br"],
        _ => &[],
    };
    let mut plain = Vec::new();
    for name in names {
        if let (true, Ok(decoder)) = (plain.is_empty(), verbatim_providers::decoder(name, bytes)) {
            // What came before a cut or damage is still there for anyone to read.
            let _ = decoder.take(limit as u64 + 1).read_to_end(&mut plain);
        }
    }
    plain
}

/// Decodes a part of a file, if the file's front has the byte-order mark of UTF-16.
pub(super) fn decode_utf16(front: &[u8], part: &[u8]) -> Option<String> {
    let unit: fn([u8; 2]) -> u16 = match front {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return None,
    };
    let units = part.as_chunks::<2>().0.iter().map(|pair| unit(*pair));
    Some(char::decode_utf16(units).map(|letter| letter.unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}

/// The file that a loose object of git holds. Any other text is given whole.
fn without_git_header(text: &[u8]) -> &[u8] {
    let end = text.starts_with(b"blob ").then(|| memchr::memchr(0, text)).flatten();
    end.map_or(text, |end| &text[end + 1..])
}

/// The search of one text. It counts how many more bytes that text may decompress to.
pub(super) struct DecodingSearch<'a> {
    matcher: &'a TextMatcher,
    overlap: usize,
    inflatable: Cell<usize>,
    /// Whether the strings of any JSON are joined, and not only those of a stream of events.
    joins_any_json: bool,
    is_code: bool,
}

/// Searches decoded text, and reports in terms of its source.
fn within(decoded: &Decoded, found: OnMatch, search: impl FnOnce(&[u8], OnMatch)) {
    search(&decoded.bytes, &mut |cause, range| decoded.sources(range).for_each(|source| found(cause, source)));
}

impl<'a> DecodingSearch<'a> {
    pub fn new(matcher: &'a TextMatcher, overlap: usize) -> Self {
        Self { matcher, overlap, inflatable: Cell::new(MAX_INFLATED), joins_any_json: true, is_code: false }
    }

    /// Sets whether the text is a component's code.
    pub fn in_code(self, is_code: bool) -> Self {
        Self { is_code, ..self }
    }

    /// Joins strings only in a stream of events, so that a match does not run on from one message into the next.
    pub fn joining_only_events(self) -> Self {
        Self { joins_any_json: false, ..self }
    }

    /// Searches a text of any length, compressed or not.
    pub fn search(&self, text: &[u8], depth: usize, found: OnMatch) {
        self.search_compressed(text, depth, found);
        self.search_windows(text, depth, found);
        let file = without_git_header(text);
        if let Some(plain) = decode_utf16(file, file) {
            self.search_windows(plain.as_bytes(), depth, &mut |cause, _| found(cause, 0..text.len()));
        }
    }

    /// Searches a text of any length that is not compressed.
    pub fn search_windows(&self, text: &[u8], depth: usize, found: OnMatch) {
        for (window, _) in windows(0..text.len(), text.len(), 0, self.overlap) {
            let start = window.start;
            self.search_plain(&text[window], depth, &mut |cause, hit| found(cause, start + hit.start..start + hit.end));
        }
    }

    /// Any byte of a compressed text may reveal any other, so a match covers the whole text.
    pub fn search_compressed(&self, text: &[u8], depth: usize, found: OnMatch) {
        let plain = inflate(text, self.inflatable.get());
        match self.inflatable.get().checked_sub(plain.len()) {
            _ if plain.is_empty() => (),
            Some(left) if depth < MAX_DEPTH => {
                self.inflatable.set(left);
                let mut causes = std::collections::BTreeSet::new();
                self.search(&plain, depth + 1, &mut |cause, _| _ = causes.insert(cause));
                causes.into_iter().for_each(|cause| found(cause, 0..text.len()));
            }
            Some(_) if !has_magic(text) => (),
            _ => found(Cause::Unsearchable, 0..text.len()),
        }
    }

    /// Searches a text that is no longer than one window.
    pub fn search_plain(&self, text: &[u8], depth: usize, found: OnMatch) {
        self.search_deltas(text, depth, found);
        self.search_escaped(text, 0, depth, true, found);
    }

    fn search_deltas(&self, text: &[u8], depth: usize, found: OnMatch) {
        let holds = |mark: &[u8]| memchr::memmem::find(text, mark).is_some();
        if holds(b"\":") && (self.joins_any_json || holds(b"\ndata:") || holds(b"}\n{\"")) {
            for joined in deltas::join(text) {
                within(&joined, found, |text, found| self.search_escaped(text, 0, depth, false, found));
            }
        }
    }

    /// Every level is searched, since the text itself may hold a backslash.
    fn search_escaped(&self, text: &[u8], level: usize, depth: usize, may_join: bool, found: OnMatch) {
        self.matcher.find_in(text, self.is_code, found);
        if may_join && level > 0 && memchr::memmem::find(text, b"\ndata:").is_some() {
            self.search_deltas(text, depth, found);
        }
        match (level < MAX_ESCAPES).then(|| decoded::unescape(text)).flatten() {
            Some(plain) => {
                within(&plain, found, |text, found| self.search_escaped(text, level + 1, depth, may_join, found));
            }
            None if depth < MAX_DEPTH => {
                self.search_percent(text, depth + 1, found);
                self.search_base64(text, depth + 1, found);
            }
            None => (),
        }
    }

    fn search_percent(&self, text: &[u8], depth: usize, found: OnMatch) {
        if let Some(plain) = decoded::percent_decode(text, false) {
            within(&plain, found, |text, found| self.search_escaped(text, 0, depth, false, found));
        }
        if let Some(plain) = memchr::memchr(b'+', text).and_then(|_| decoded::percent_decode(text, true)) {
            within(&plain, found, |text, found| self.search_escaped(text, 0, MAX_DEPTH, false, found));
        }
    }

    fn search_base64(&self, text: &[u8], depth: usize, found: OnMatch) {
        let mut all = Decoded::default();
        for run in decoded::base64_runs(text) {
            for skip in 0..4 {
                let from = all.bytes.len();
                decoded::decode_base64(text, run.clone(), skip, &mut all);
                if has_magic(&all.bytes[from..]) {
                    self.search_compressed(&all.bytes[from..], depth, &mut |cause, _| found(cause, run.clone()));
                }
            }
        }
        if all.bytes.is_empty() {
            return;
        }
        // Most of these bytes were never base64 and hold escapes only by chance, so fewer levels are searched.
        within(&all, found, |text, found| {
            self.search_escaped(text, MAX_ESCAPES - 2, MAX_DEPTH, false, found);
            if depth < MAX_DEPTH {
                self.search_base64(text, depth + 1, found);
            }
        });
    }
}
