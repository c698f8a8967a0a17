//! Scrubs a body that arrives in parts. It holds back only what could still turn out to be a credential.

use std::collections::BTreeMap;

use verbatim_format::http::{Head, header};

use super::events::{self, Channel, Joined};
use super::{Found, Scrubber, Span, replace_with, without_overlaps};

/// A line, or a run of events, is held back no further than this.
const MAX_HELD: usize = 16 << 20;
/// When that much is held, this much of its end stays, so that a value on the edge keeps the text around it.
const OVERLAP: usize = 64 << 10;
/// Events are held back once a string ends in this many of a value's first bytes. With fewer, ordinary words would
/// stall the stream, so up to three bytes of a value that is split between events can pass.
const MIN_HELD_PREFIX: usize = 4;
/// Events wait for the rest of a value for at most this many bytes of the stream.
const MAX_WAITING: usize = 256 << 10;
const MAX_CHANNELS: usize = 1024;
const ERROR_FIELDS: [&[u8]; 3] = [br#""error":{"#, br#""error": {"#, br#""type":"error""#];

/// Scrubs the body of one response.
#[derive(Default)]
pub struct ScrubStream {
    scrubber: Scrubber,
    has_events: bool,
    held: Vec<u8>,
    /// The held bytes that are whole lines.
    whole_lines: usize,
    /// For each string of an event stream, the end that has been passed on and could be the start of a value.
    tails: BTreeMap<Channel, Vec<u8>>,
    released: u64,
    spans: Vec<Span>,
}

impl ScrubStream {
    pub(super) fn new(scrubber: Scrubber, head: &Head) -> Self {
        let content_type = header(&head.headers, "content-type").to_ascii_lowercase();
        let has_events = content_type.starts_with("text/event-stream");
        Self { scrubber, has_events, ..Self::default() }
    }

    /// Takes the next bytes, and gives those that are safe to pass on.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        if self.scrubber.is_empty() {
            return bytes.into();
        }
        if let Some(last) = memchr::memrchr2(b'\n', b'\r', bytes) {
            self.whole_lines = self.held.len() + last + 1;
        }
        self.held.extend_from_slice(bytes);
        let end = match &self.scrubber {
            _ if self.held.len() > MAX_HELD => self.held.len() - OVERLAP,
            // What a scan will find is not known by its start, so the stream is searched whole.
            Scrubber { scan: Some(_), .. } if self.has_events => 0,
            scrubber if self.has_events || scrubber.needs_context() => self.whole_lines,
            _ => self.held.len(),
        };
        let unfinished = self.scrubber.known.as_ref().map_or(end, |known| known.unfinished_from(&self.held));
        self.release(end.min(unfinished), false)
    }

    /// Gives the bytes that were held back.
    pub fn finish(&mut self) -> Vec<u8> {
        self.release(self.held.len(), true)
    }

    /// The replacements in what was given out since this was last called. Their offsets count from the body's start.
    pub fn take_masks(&mut self) -> Vec<Span> {
        std::mem::take(&mut self.spans)
    }

    /// Gives the held bytes up to about `end`.
    fn release(&mut self, mut end: usize, is_last: bool) -> Vec<u8> {
        if end == 0 {
            return Vec::new();
        }
        // A stream that began well can still end in an error event.
        let has_error_event =
            self.has_events && ERROR_FIELDS.iter().any(|field| memchr::memmem::find(&self.held, field).is_some());
        let scrubber = self.scrubber.for_error(self.scrubber.is_error || has_error_event);
        let mut found = scrubber.find(&self.held);
        if self.has_events {
            let tails = std::mem::take(&mut self.tails).into_iter();
            let mut strings = tails.map(|(channel, tail)| (channel, Joined::after(&tail))).collect();
            events::join(&self.held[..end], &mut strings);
            found.extend(strings.values().flat_map(|string| find_split(&self.scrubber, string)));
            found = without_overlaps(found);
            if !is_last && self.held.len() < MAX_WAITING {
                end = strings.values().filter_map(|string| self.waiting_from(string)).fold(end, usize::min);
            }
            self.tails = self.tails_of(strings, end);
        }
        found.retain(|found| found.range.start < end);
        end = found.last().map_or(end, |last| last.range.end.max(end));

        let masked = replace_with(&self.held[..end], &found, self.scrubber.keeps_length);
        self.spans.extend(masked.spans.iter().map(|span| Span { offset: self.released + span.offset, ..*span }));
        let released = masked.bytes.into_owned();
        self.released += released.len() as u64;
        self.held.drain(..end);
        self.whole_lines = self.whole_lines.saturating_sub(end);
        released
    }

    /// The start of the first line that has to wait, because a string ends in what may be the start of a value.
    fn waiting_from(&self, string: &Joined) -> Option<usize> {
        let start = self.scrubber.known.as_ref()?.unfinished_from(&string.text);
        let unfinished = Some(start..string.text.len()).filter(|range| range.len() >= MIN_HELD_PREFIX)?;
        let first = string.locate(unfinished).next()?.start;
        Some(memchr::memrchr2(b'\n', b'\r', &self.held[..first]).map_or(0, |line_end| line_end + 1))
    }

    fn tails_of(&self, strings: BTreeMap<Channel, Joined>, end: usize) -> BTreeMap<Channel, Vec<u8>> {
        let tail = |(channel, string): (Channel, Joined)| {
            let passed_on = string.before(end);
            let tail = &passed_on[self.scrubber.known.as_ref()?.unfinished_from(passed_on)..];
            (!tail.is_empty()).then(|| (channel, tail.to_vec()))
        };
        strings.into_iter().filter_map(tail).take(MAX_CHANNELS).collect()
    }
}

/// The replacement goes in a value's first fragment, and its other fragments become empty.
fn find_split<'a>(scrubber: &'a Scrubber, string: &Joined) -> Vec<Found<'a>> {
    let fragments = |Found { range, replacement }| {
        let replacements = std::iter::once(replacement).chain(std::iter::repeat(""));
        string.locate(range).zip(replacements).map(|(range, replacement)| Found { range, replacement })
    };
    scrubber.find(&string.text).into_iter().flat_map(fragments).collect()
}
