//! Searches bodies one window at a time, and skips what a body copies from one that was already searched.

use std::collections::BTreeMap;
use std::ops::Range;

use regex::bytes::Regex;
use verbatim_format::{Body, Journal, ReadError};

const WINDOW: u64 = 1 << 20;
/// Smaller bodies are read more quickly than they are looked up.
const MIN_REMEMBERED: u64 = 1 << 10;
const MAX_REMEMBERED: usize = 4096;

/// Remembers its results, so each one must be used to search for one thing only.
#[derive(Default)]
pub(super) struct CachedSearch {
    /// Maps the start of each searched body to its end and, if it has a match, a range of the run that holds the match.
    known: BTreeMap<u64, (u64, Option<Range<u64>>)>,
}

impl CachedSearch {
    /// Whether the body matches `regex`, whose matches must be at most `max_match` bytes long.
    pub fn has_match(
        &mut self,
        journal: &Journal,
        body: Body,
        regex: &Regex,
        max_match: u64,
    ) -> Result<bool, ReadError> {
        self.find(journal, body, max_match, |window| {
            let bytes = journal.read_part_marked(body, window.start, window.end - window.start)?;
            let is_exact = bytes.len() as u64 == window.end - window.start;
            Ok(regex.find(&bytes).map(|found| match is_exact {
                true => window.start + found.start() as u64..window.start + found.end() as u64,
                false => window,
            }))
        })
    }

    pub fn has_erasure(&mut self, journal: &Journal, body: Body) -> Result<bool, ReadError> {
        self.find(journal, body, 0, |window| {
            let mut offset = window.start;
            for extent in journal.extents(Body { start: body.start + offset, span: window.end - offset })? {
                if extent.is_erased {
                    return Ok(Some(offset..offset + 1));
                }
                offset += extent.range.len() as u64;
            }
            Ok(None)
        })
    }

    /// `probe` takes and gives offsets within the body.
    fn find(
        &mut self,
        journal: &Journal,
        body: Body,
        max_match: u64,
        probe: impl Fn(Range<u64>) -> Result<Option<Range<u64>>, ReadError>,
    ) -> Result<bool, ReadError> {
        if body.span < MIN_REMEMBERED {
            return Ok(probe(0..body.span)?.is_some());
        }
        let mut hit = None;
        let mut unknown = Vec::new();
        let mut from = 0;
        for (offset, source) in journal.copies(body)? {
            let searched_body =
                self.known.range(..=source.start).next_back().filter(|(_, (end, _))| source.end() <= *end);
            match searched_body.map(|(_, (_, hit))| hit) {
                Some(Some(found)) if source.start <= found.start && found.end <= source.end() => {
                    hit = Some(found.start - source.start + offset..found.end - source.start + offset);
                    break;
                }
                // A match may still straddle either end of the copy.
                Some(None) if source.span > 2 * max_match => {
                    unknown.extend((offset > 0).then_some(from..offset + max_match));
                    from = offset + source.span - max_match;
                }
                _ => {}
            }
        }
        unknown.push(from..body.span);
        for range in unknown {
            let mut start = range.start;
            while hit.is_none() && start < range.end {
                hit = probe(start..range.end.min(start + WINDOW + max_match))?;
                start += WINDOW;
            }
        }
        let is_found = hit.is_some();
        if self.known.len() >= MAX_REMEMBERED {
            self.known.pop_first();
        }
        self.known.insert(body.start, (body.end(), hit.map(|hit| body.start + hit.start..body.start + hit.end)));
        Ok(is_found)
    }
}
