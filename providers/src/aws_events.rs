//! Splits Amazon's binary event stream into events, however the bytes arrive.

use base64::prelude::*;

use crate::Event;
use crate::json::{Lenient, parse_json};

pub(super) const CONTENT_TYPE: &str = "application/vnd.amazon.eventstream";
/// A frame begins with its length, the length of its headers and a checksum.
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;

/// Holds only the unfinished frame. The checksums are left to the client, since masking a credential changes them.
#[derive(Default)]
pub(super) struct FrameSplitter {
    pending: Vec<u8>,
}

impl FrameSplitter {
    /// The events that these bytes complete. A frame that cannot be read gives an event named `error`.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Event> {
        self.pending.extend_from_slice(bytes);
        let mut events = Vec::new();
        let mut rest = self.pending.as_slice();
        while let Some(length) = length_at(rest, 0)
            && let Some((frame, after)) = rest.split_at_checked(length.max(PRELUDE_BYTES))
        {
            let damaged = || Event { name: "error".into(), data: "a frame of the reply is damaged".into(), id: None };
            events.push(read_frame(frame).unwrap_or_else(damaged));
            rest = after;
        }
        let used = self.pending.len() - rest.len();
        self.pending.drain(..used);
        events
    }
}

fn length_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

fn read_frame(frame: &[u8]) -> Option<Event> {
    let inside = frame.get(PRELUDE_BYTES..frame.len() - CHECKSUM_BYTES)?;
    let (headers, payload) = inside.split_at_checked(length_at(frame, 4)?)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (name, data) = match header(headers, b":event-type") {
        // The model's own event is inside, in base64.
        Some(b"chunk") => {
            (String::new(), text(&BASE64_STANDARD.decode(parse_json(payload).ok()?["bytes"].text()).ok()?))
        }
        Some(name) => (text(name), text(payload)),
        None => ("error".into(), text(header(headers, b":error-message").unwrap_or(payload))),
    };
    Some(Event { name, data, id: None })
}

/// Each header is a name, a type and a value whose size depends on the type.
fn header<'a>(mut headers: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    loop {
        let (length, rest) = headers.split_first()?;
        let (name, rest) = rest.split_at_checked(usize::from(*length))?;
        let (value_type, rest) = rest.split_first()?;
        let (size, rest) = match value_type {
            0 | 1 => (0, rest),
            2..=5 => (1 << (value_type - 2), rest),
            6 | 7 => rest.split_first_chunk().map(|(size, rest)| (usize::from(u16::from_be_bytes(*size)), rest))?,
            8 => (8, rest),
            9 => (16, rest),
            _ => return None,
        };
        let (value, rest) = rest.split_at_checked(size)?;
        if name == wanted {
            return Some(value);
        }
        headers = rest;
    }
}
