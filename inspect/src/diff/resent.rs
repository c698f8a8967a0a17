//! Tells that two model calls are alike without reading again the history that both resend.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::Result;
use verbatim_format::{Body, Journal, Step};
use verbatim_providers::Api;

use super::content::ContentReader;
use crate::view::View;

/// Compares the model calls of two sessions that have no erasures. Its caller stops at the first pair that differs, so
/// every earlier pair is alike.
pub(super) struct ResentCalls<'a> {
    /// These are given only the requests whose bytes differ.
    views: [View<'a>; 2],
    /// Maps the start of a body in the first session to a body in the second that has the same bytes.
    equal_bodies: BTreeMap<u64, Body>,
    /// The pairs of steps whose requests the views were given, each with the API by whose rules it was compared.
    parsed: HashMap<[u64; 2], Option<Api>>,
}

impl<'a> ResentCalls<'a> {
    pub fn new(journals: [&'a Journal; 2]) -> Self {
        Self { views: journals.map(View::new), equal_bodies: BTreeMap::new(), parsed: HashMap::new() }
    }

    /// If this is false, only a comparison of the whole calls can tell.
    pub fn are_surely_alike(&mut self, readers: [&mut ContentReader; 2], steps: [u64; 2]) -> Result<bool> {
        let one = self.views[0].journal().step(steps[0])?;
        let other = self.views[1].journal().step(steps[1])?;
        let call_a = &one.intent.call;
        let call_b = &other.intent.call;
        Ok((self.have_equal_bytes(call_a.data, call_b.data)?
            && self.have_equal_bytes(call_a.target, call_b.target)?
            && self.have_equal_bytes(call_a.detail, call_b.detail)?)
            || self.are_alike_after_history(readers, &one, &other)?)
    }

    fn have_equal_bytes(&mut self, one: Body, other: Body) -> Result<bool> {
        if one.span != other.span {
            return Ok(false);
        }
        for range in self.ranges_to_compare(one, other)? {
            let read = |side: usize, body| {
                self.views[side].journal().read_part_marked(body, range.start, range.end - range.start)
            };
            if read(0, one)? != read(1, other)? {
                return Ok(false);
            }
        }
        if !one.is_empty() {
            self.equal_bodies.insert(one.start, other);
        }
        Ok(true)
    }

    /// Leaves out the ranges that both bodies copy from the same place in two equal bodies.
    pub fn ranges_to_compare(&self, one: Body, other: Body) -> Result<Vec<Range<u64>>> {
        let copies_of_other: HashMap<_, _> = self.views[1].journal().copies(other)?.into_iter().collect();
        let mut ranges = Vec::new();
        let mut from = 0;
        for (offset, source) in self.views[0].journal().copies(one)? {
            let Some((start, equal)) = self.equal_bodies.range(..=source.start).next_back() else { continue };
            let expected = Body { start: equal.start + (source.start - start), span: source.span };
            if expected.end() <= equal.end() && copies_of_other.get(&offset) == Some(&expected) {
                ranges.push(from..offset);
                from = offset + source.span;
            }
        }
        ranges.push(from..one.span);
        Ok(ranges)
    }

    fn are_alike_after_history(&mut self, readers: [&mut ContentReader; 2], one: &Step, other: &Step) -> Result<bool> {
        let requests = self.views[0].shortened_request(one)?.zip(self.views[1].shortened_request(other)?);
        let api = self.views[0].api(one)?;
        self.parsed.insert([one.intent.step, other.intent.step], api);
        let Some((a, b)) = requests else { return Ok(false) };
        // The items that were left out are alike only if they are equally many items of a pair that was alike.
        if a.skipped_items != b.skipped_items || self.parsed.get(&[a.repeats, b.repeats]) != Some(&api) {
            return Ok(false);
        }
        let [reader_a, reader_b] = readers;
        let is_alike = reader_a.model_call(one, &a.bytes)? == reader_b.model_call(other, &b.bytes)?;
        // The number of such an identifier depends on the history that was left out.
        Ok(is_alike && !reader_a.normaliser.has_body_ids() && !reader_b.normaliser.has_body_ids())
    }
}
