//! How HTTP heads are kept in bodies: as text close to the wire, so that search and erasure find what is in them.

use std::borrow::Cow;

/// Header names and values, in the order in which they were sent.
pub type Headers = Vec<(String, Vec<u8>)>;

/// Writes one `name: value` line for each header. Valid names and values hold no line feed.
pub fn encode_headers<'a>(headers: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    headers.into_iter().flat_map(|(name, value)| [name.as_bytes(), b": ", value, b"\n"]).flatten().copied().collect()
}

/// Reads what [`encode_headers`] wrote, and skips any line that is not a header.
pub fn decode_headers(bytes: &[u8]) -> Headers {
    let header = |line: &[u8]| {
        let colon = memchr::memmem::find(line, b": ")?;
        Some((String::from_utf8_lossy(&line[..colon]).into_owned(), line[colon + 2..].to_vec()))
    };
    bytes.split(|byte| *byte == b'\n').filter_map(header).collect()
}

/// The first value of a header, or nothing.
pub fn header<'a>(headers: &'a Headers, name: &str) -> Cow<'a, str> {
    let found = headers.iter().find(|(candidate, _)| candidate.eq_ignore_ascii_case(name));
    found.map(|(_, value)| String::from_utf8_lossy(value)).unwrap_or_default()
}

/// Splits a `METHOD url` target.
pub fn split_target(target: &str) -> (&str, &str) {
    target.split_once(' ').unwrap_or(("", target))
}

/// A response's status on one line, then its headers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Head {
    /// The HTTP status.
    pub status: u16,
    /// The response's headers.
    pub headers: Headers,
}

impl Head {
    /// The headers alone, as they are stored.
    pub fn encoded_headers(&self) -> Vec<u8> {
        encode_headers(self.headers.iter().map(|(name, value)| (name.as_str(), value.as_slice())))
    }

    /// The status and headers, as they are stored.
    pub fn encode(&self) -> Vec<u8> {
        [format!("{}\n", self.status).into_bytes(), self.encoded_headers()].concat()
    }

    /// Reads a stored head. Gives None if it does not begin with a status.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (status, headers) = bytes.split_at(memchr::memchr(b'\n', bytes)?);
        Some(Self { status: str::from_utf8(status).ok()?.parse().ok()?, headers: decode_headers(headers) })
    }
}
