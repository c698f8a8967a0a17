//! How HTTP heads are kept in bodies: as text close to the wire, so that search and erasure find what is in them.

use std::borrow::Cow;

use crate::vocabulary::{Origin, Start};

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

/// The setting of a session whose components get time-outs, trailers and the ends of streams as in wasmtime.
pub const WASI_SETTING: (&str, &str) = ("wasi", "2");

/// Whether a session's components get WASI as release 0.1.0 gave it. Its journals, and forks of them, replay only so.
pub fn has_first_wasi(start: &Start) -> bool {
    start.origin == Origin::Confined && !start.settings.contains_key(WASI_SETTING.0)
}

const CONNECT_TIMEOUT: &str = ":connect-timeout";
const FIRST_BYTE_TIMEOUT: &str = ":first-byte-timeout";

/// The time-outs of a component's request that the host keeps, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timeouts {
    /// For looking the name up and connecting.
    pub connect: Option<u64>,
    /// From then until the head of the response.
    pub first_byte: Option<u64>,
}

/// The `detail` of a component's request: time-outs, headers, and after an empty line any trailers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestDetail {
    /// They are stored under names that begin with a colon, as no header's can.
    pub timeouts: Timeouts,
    /// The fields before the body.
    pub headers: Headers,
    /// The fields after the body.
    pub trailers: Headers,
}

impl RequestDetail {
    /// The detail as it is stored.
    pub fn encode(&self) -> Vec<u8> {
        let timeouts = [(CONNECT_TIMEOUT, self.timeouts.connect), (FIRST_BYTE_TIMEOUT, self.timeouts.first_byte)];
        let lines = timeouts.into_iter().filter_map(|(name, timeout)| Some(format!("{name}: {}\n", timeout?)));
        let mut bytes = lines.collect::<String>().into_bytes();
        bytes.extend(encode_fields(&self.headers));
        if !self.trailers.is_empty() {
            bytes.push(b'\n');
            bytes.extend(encode_fields(&self.trailers));
        }
        bytes
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(bytes: &[u8]) -> Self {
        let lines = bytes.split_inclusive(|byte| *byte == b'\n');
        let (head, trailers) = bytes.split_at(lines.take_while(|line| *line != b"\n").map(<[u8]>::len).sum());
        let mut headers = decode_headers(head);
        let [connect, first_byte] =
            [CONNECT_TIMEOUT, FIRST_BYTE_TIMEOUT].map(|name| header(&headers, name).parse().ok());
        headers.retain(|(name, _)| name != CONNECT_TIMEOUT && name != FIRST_BYTE_TIMEOUT);
        Self { timeouts: Timeouts { connect, first_byte }, headers, trailers: decode_headers(trailers) }
    }
}

/// Writes a list of headers or trailers as [`encode_headers`] does.
pub fn encode_fields(fields: &Headers) -> Vec<u8> {
    encode_headers(fields.iter().map(|(name, value)| (name.as_str(), value.as_slice())))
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
        encode_fields(&self.headers)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_detail_is_read_as_it_was_written() {
        let mut rng = fastrand::Rng::with_seed(1);
        let fields = |rng: &mut fastrand::Rng| -> Headers {
            let values = ["", "1", ": ", ":connect-timeout: 5"];
            (0..rng.usize(..3)).map(|_| (rng.lowercase().into(), values[rng.usize(..4)].into())).collect()
        };
        for _ in 0..500 {
            let [connect, first_byte] = [(); 2].map(|()| rng.bool().then(|| rng.u64(..)));
            let timeouts = Timeouts { connect, first_byte };
            let detail = RequestDetail { timeouts, headers: fields(&mut rng), trailers: fields(&mut rng) };
            assert_eq!(RequestDetail::decode(&detail.encode()), detail);
        }
    }
}
