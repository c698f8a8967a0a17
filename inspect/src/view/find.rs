//! Looks for something in bodies, a window at a time, and not again in what a body copies from an earlier one.

use std::collections::BTreeMap;
use std::ops::Range;

use regex::bytes::Regex;
use verbatim_format::{Body, Journal, ReadError};

const WINDOW: u64 = 1 << 20;
/// Smaller bodies are read more quickly than they are looked up.
const MIN_REMEMBERED: u64 = 1 << 10;
const MAX_REMEMBERED: usize = 4096;

/// Serves one thing to look for.
#[derive(Default)]
pub(super) struct Finder {
    /// By its start, each body's end and a part of the run within it that holds a hit.
    known: BTreeMap<u64, (u64, Option<Range<u64>>)>,
}

impl Finder {
    /// No match is longer than `reach` bytes.
    pub fn has_match(&mut self, journal: &Journal, body: Body, regex: &Regex, reach: u64) -> Result<bool, ReadError> {
        self.find(journal, body, reach, |window| {
            let bytes = journal.read_window(body, window.start, window.end - window.start)?;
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
        reach: u64,
        probe: impl Fn(Range<u64>) -> Result<Option<Range<u64>>, ReadError>,
    ) -> Result<bool, ReadError> {
        if body.span < MIN_REMEMBERED {
            return Ok(probe(0..body.span)?.is_some());
        }
        let (mut hit, mut unknown, mut from) = (None, Vec::new(), 0);
        for (offset, source) in journal.copies(body)? {
            let holder = self.known.range(..=source.start).next_back().filter(|(_, (end, _))| source.end() <= *end);
            match holder.map(|(_, (_, hit))| hit) {
                Some(Some(found)) if source.start <= found.start && found.end <= source.end() => {
                    hit = Some(found.start - source.start + offset..found.end - source.start + offset);
                    break;
                }
                // A match may still straddle either end of the copy.
                Some(None) if source.span > 2 * reach => {
                    unknown.extend((offset > 0).then_some(from..offset + reach));
                    from = offset + source.span - reach;
                }
                _ => {}
            }
        }
        unknown.push(from..body.span);
        for stretch in unknown {
            let mut start = stretch.start;
            while hit.is_none() && start < stretch.end {
                hit = probe(start..stretch.end.min(start + WINDOW + reach))?;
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
