//! Searches the content of one file of a snapshot.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::Result;
use verbatim_snapshot::{ContentId, Contents, is_git_pack, packed_objects};

use super::encodings::{self, DecodingSearch, MAX_INFLATED};
use super::matcher::{Cause, TextMatcher};
use super::search::PROBE;

/// A larger content is searched as it streams, this much at a time.
const WINDOW: usize = 8 << 20;
/// The most bytes that the objects of one of git's packs may decompress to.
const MAX_UNPACKED: u64 = 16 << 30;

/// What the search of one content found.
#[derive(Default)]
pub(super) struct FileMatches {
    pub causes: BTreeSet<Cause>,
    /// It is a pack in which git keeps some objects as differences, between which a text may be split.
    pub has_deltas: bool,
}

#[derive(Clone, Copy)]
pub(super) struct FileSearch<'a> {
    pub matcher: &'a TextMatcher,
    pub overlap: usize,
}

impl<'a> FileSearch<'a> {
    fn decoding(&self) -> DecodingSearch<'a> {
        DecodingSearch::new(self.matcher, self.overlap)
    }

    pub fn search(&self, contents: &dyn Contents, id: &ContentId, size: u64) -> Result<FileMatches> {
        let mut windows = Windows { search: *self, front: Vec::new(), window: Vec::new(), causes: BTreeSet::new() };
        contents.copy(id, size, &mut windows)?;
        windows.search_window();
        let Windows { front, window, causes, .. } = windows;
        let mut matches = FileMatches { causes, has_deltas: false };
        // Git begins a loose object with 78 01.
        let is_compressed = encodings::has_magic(&front) || is_git_pack(&front) || front.starts_with(b"\x78\x01");
        if size == window.len() as u64 {
            self.search_compressed(&window, &mut matches);
        } else if size > MAX_INFLATED as u64 {
            matches.causes.extend(is_compressed.then_some(Cause::Unsearchable));
        } else if is_compressed || !encodings::inflate(&front, 0).is_empty() {
            self.search_compressed(&contents.read(id, size)?, &mut matches);
        }
        Ok(matches)
    }

    fn search_compressed(&self, bytes: &[u8], matches: &mut FileMatches) {
        let FileMatches { causes, has_deltas } = matches;
        if !is_git_pack(bytes) {
            return self.decoding().search_compressed(bytes, 0, &mut |cause, _| _ = causes.insert(cause));
        }
        let mut unpacked = 0;
        for object in packed_objects(bytes, MAX_INFLATED) {
            let Some(object) = object.filter(|_| unpacked <= MAX_UNPACKED) else {
                causes.insert(Cause::Unsearchable);
                break;
            };
            unpacked += object.bytes.len() as u64;
            *has_deltas |= object.is_delta;
            self.decoding().search(&object.bytes, 1, &mut |cause, _| _ = causes.insert(cause));
        }
    }
}

/// Searches what is written to it, in windows that overlap.
struct Windows<'a> {
    search: FileSearch<'a>,
    front: Vec<u8>,
    window: Vec<u8>,
    causes: BTreeSet<Cause>,
}

impl Windows<'_> {
    fn search_window(&mut self) {
        self.search.decoding().search_plain(&self.window, 0, &mut |cause, _| _ = self.causes.insert(cause));
        if let Some(plain) = encodings::decode_utf16(&self.front, &self.window) {
            self.search.decoding().search_windows(plain.as_bytes(), 0, &mut |cause, _| _ = self.causes.insert(cause));
        }
    }
}

impl Write for Windows<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // In UTF-16 a match is up to twice as long, and a window must begin at an even byte.
        let overlap = 2 * self.search.overlap;
        if self.window.len() >= WINDOW + overlap {
            self.search_window();
            self.window.drain(..(self.window.len() - overlap) & !1);
        }
        self.front.extend_from_slice(&bytes[..bytes.len().min(PROBE - self.front.len())]);
        self.window.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
