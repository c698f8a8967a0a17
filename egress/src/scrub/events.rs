//! Joins the strings that an event stream sends in fragments, so that a value which is split between events is found.
//!
//! It knows no provider. Fragments belong together if they have the same key in events with the same indexes.

use std::collections::BTreeMap;
use std::ops::Range;

/// Identifies one string of a stream: its key, and the indexes of its events.
pub(super) type Channel = (Vec<u8>, Vec<u8>);

/// One string, as far as some events have sent it. It is still JSON-escaped.
#[derive(Default)]
pub(super) struct Joined {
    pub text: Vec<u8>,
    /// For each fragment, where it starts in `text` and where it lies in the stream.
    fragments: Vec<(usize, Range<usize>)>,
}

impl Joined {
    /// A string whose start has been passed on already.
    pub fn after(passed_on: &[u8]) -> Self {
        Self { text: passed_on.into(), fragments: Vec::new() }
    }

    fn push(&mut self, stream: &[u8], range: Range<usize>) {
        self.fragments.push((self.text.len(), range.clone()));
        self.text.extend_from_slice(&stream[range]);
    }

    /// Where a range of the text lies in the stream.
    pub fn locate(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let first = self.fragments.partition_point(|(start, fragment)| start + fragment.len() <= range.start);
        let touched = self.fragments[first..].iter().take_while(move |(start, _)| *start < range.end);
        touched.map(move |(start, fragment)| {
            fragment.start + range.start.saturating_sub(*start)..fragment.end.min(fragment.start + range.end - start)
        })
    }

    /// The text that the stream has sent before this position, which is the start of a line.
    pub fn before(&self, position: usize) -> &[u8] {
        let later = self.fragments.iter().find(|(_, fragment)| fragment.start >= position);
        &self.text[..later.map_or(self.text.len(), |(start, _)| *start)]
    }
}

/// Adds the fragments in whole lines of a stream to their strings.
pub(super) fn join(stream: &[u8], strings: &mut BTreeMap<Channel, Joined>) {
    let mut start = 0;
    for line in stream.split(|byte| matches!(byte, b'\n' | b'\r')) {
        if let Some(data) = line.strip_prefix(b"data:") {
            let data = data.strip_prefix(b" ").unwrap_or(data);
            let offset = start + line.len() - data.len();
            let (indexes, fragments) = fragments_of(data);
            for (key, range) in fragments.into_iter().filter(|(_, range)| !range.is_empty()) {
                let string = strings.entry((key.into(), indexes.clone())).or_default();
                string.push(stream, offset + range.start..offset + range.end);
            }
        }
        start += line.len() + 1;
    }
}

type Fragment<'a> = (&'a [u8], Range<usize>);

/// The values of an event's `index` fields, and each string value with its key. Data that is not JSON is one string.
fn fragments_of(data: &[u8]) -> (Vec<u8>, Vec<Fragment<'_>>) {
    if !data.starts_with(b"{") {
        return (Vec::new(), vec![(b"", 0..data.len())]);
    }
    let mut indexes = Vec::new();
    let mut fragments = Vec::new();
    let mut key = &data[..0];
    let mut at = 0;
    while let Some(skipped) = data.get(at..).and_then(|rest| memchr::memchr(b'"', rest)) {
        let range = at + skipped + 1..string_end(data, at + skipped + 1);
        at = range.end + 1;
        match data.get(at..).and_then(|rest| rest.trim_ascii_start().strip_prefix(b":")) {
            Some(value) => {
                key = &data[range];
                if key.ends_with(b"index") {
                    let digits = value.trim_ascii_start().iter().take_while(|byte| byte.is_ascii_digit());
                    indexes.extend(digits.chain(b","));
                }
            }
            None => fragments.push((key, range)),
        }
    }
    (indexes, fragments)
}

fn string_end(data: &[u8], mut at: usize) -> usize {
    while let Some(skipped) = data.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += skipped;
        if data[at] == b'"' {
            return at;
        }
        at += 2;
    }
    data.len()
}
