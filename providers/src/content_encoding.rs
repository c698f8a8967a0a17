//! Undoing HTTP's `Content-Encoding`.

use std::borrow::Cow;
use std::io::{self, Read};

/// Real traffic has one; each costs a pass over the body.
const MAX_ENCODINGS: usize = 4;

/// Decodes a body of at most `limit` decoded bytes. A stream that was cut gives what it held up to there.
pub fn decode_content<'a>(content_encoding: &str, bytes: &'a [u8], limit: usize) -> Result<Cow<'a, [u8]>, String> {
    let names = content_encoding.to_ascii_lowercase();
    let names: Vec<_> = names.rsplit(',').map(str::trim).filter(|name| !matches!(*name, "" | "identity")).collect();
    if names.len() > MAX_ENCODINGS {
        return Err(format!("the body has more than {MAX_ENCODINGS} content encodings"));
    }
    let within_limit = |body: Cow<'a, [u8]>| {
        if body.len() > limit { Err(format!("the decoded body is larger than {limit} bytes")) } else { Ok(body) }
    };
    let mut body = Cow::Borrowed(bytes);
    for name in names {
        if !body.is_empty() {
            body = within_limit(Cow::Owned(decode(name, &body, limit)?))?;
        }
    }
    within_limit(body)
}

/// Undoes one encoding of these bytes.
pub fn decoder<'a>(name: &str, bytes: &'a [u8]) -> Result<Box<dyn Read + 'a>, String> {
    layer(name, bytes.first().copied(), bytes)
}

fn layer<'a>(name: &str, first: Option<u8>, source: impl Read + 'a) -> Result<Box<dyn Read + 'a>, String> {
    Ok(match name {
        "gzip" | "x-gzip" => Box::new(flate2::read::MultiGzDecoder::new(source)),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(source)),
        // This first byte announces a window of up to 1 GiB, an extension that HTTP does not allow.
        "br" if first == Some(0x11) => return Err("the body is not valid br: its window is too large".into()),
        "br" => Box::new(brotli::Decompressor::new(source, 4096)),
        "zstd" => Box::new(zstd::Decoder::new(source).map_err(|error| format!("cannot decode zstd: {error}"))?),
        _ => return Err(format!("the content encoding {name:?} is none of gzip, deflate, br and zstd")),
    })
}

/// Stops one byte past the limit.
fn decode(name: &str, bytes: &[u8], limit: usize) -> Result<Vec<u8>, String> {
    let damaged = |error: io::Error| format!("the body is not valid {name}: {error}");
    let mut source = Source { bytes, ran_out: false };
    let decoder = layer(name, bytes.first().copied(), &mut source)?;
    let mut decoded = Vec::new();
    let outcome = decoder.take((limit as u64).saturating_add(1)).read_to_end(&mut decoded);
    match outcome {
        Err(error) if !source.ran_out => Err(damaged(error)),
        _ => Ok(decoded),
    }
}

/// Tells a cut from damage, which the decoders' own errors do not.
struct Source<'a> {
    bytes: &'a [u8],
    ran_out: bool,
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.ran_out |= self.bytes.is_empty();
        self.bytes.read(buffer)
    }
}
