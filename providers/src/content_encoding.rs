//! Undoes HTTP's `Content-Encoding`, for whole bodies and for bodies that arrive in parts.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::{Arc, Mutex};

/// Real traffic has one encoding, and each costs a pass over the body.
const MAX_ENCODINGS: usize = 4;
/// The most that one call of [`ContentDecoder::next_part`] gives, however far the input expands.
const PART_SIZE: u64 = 256 << 10;

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum Encoding {
    #[strum(serialize = "gzip", serialize = "x-gzip")]
    Gzip,
    Deflate,
    Br,
    Zstd,
}

impl Encoding {
    fn named(name: &str) -> Result<Self, String> {
        name.parse().map_err(|_| format!("the content encoding {name:?} is none of gzip, deflate, br and zstd"))
    }

    /// `first` is the first byte of `source`.
    fn reader<'a>(self, first: Option<u8>, source: impl BufRead + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(source)),
            // This byte announces a window of up to 1 GiB, an extension that HTTP does not allow.
            Self::Br if first == Some(0x11) => return Err(io::Error::other("its window is too large")),
            Self::Br => Box::new(brotli_decompressor::Decompressor::new(source, 4096)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(source)?),
        })
    }
}

/// Reads bytes that are in the one encoding with this name.
pub fn decoder<'a>(name: &str, bytes: &'a [u8]) -> Result<Box<dyn Read + Send + 'a>, String> {
    Encoding::named(name)?.reader(bytes.first().copied(), bytes).map_err(|error| error.to_string())
}

/// Why a body cannot be decoded any further.
#[derive(Debug, PartialEq)]
pub enum DecodeError {
    /// The body ended before its compressed stream did.
    Cut,
    /// The bytes are not valid in their encoding, for this reason.
    Damaged(String),
}

/// The bytes that have arrived and that no decoder has taken yet.
#[derive(Default)]
struct Input {
    bytes: VecDeque<u8>,
    has_ended: bool,
    /// A decoder asked for more after the end. This tells a cut from damage, which the decoders' own errors do not.
    ran_out: bool,
}

#[derive(Clone, Default)]
struct SharedInput(Arc<Mutex<Input>>);

impl Read for SharedInput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut input = self.0.lock().unwrap();
        if input.bytes.is_empty() && !input.has_ended {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        input.ran_out |= input.bytes.is_empty();
        input.bytes.read(buffer)
    }
}

/// Undoes one encoding. Its decoder is made once the first byte is known, and never for an empty body.
struct Layer {
    encoding: Encoding,
    source: Option<BufReader<Box<dyn Read + Send>>>,
    decoder: Box<dyn Read + Send>,
}

impl Read for Layer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(source) = &mut self.source
            && let Some(&first) = source.fill_buf()?.first()
            && let Some(source) = self.source.take()
        {
            // RFC 9110 notes that some servers send `deflate` without zlib's header, whose low four bits are 8.
            self.decoder = match self.encoding {
                Encoding::Deflate if first & 0x0f != 8 => Box::new(flate2::bufread::DeflateDecoder::new(source)),
                encoding => encoding.reader(Some(first), source)?,
            };
        }
        self.decoder.read(buffer)
    }
}

/// Decodes a body as its bytes arrive, in bounded memory.
pub struct ContentDecoder {
    names: String,
    input: SharedInput,
    output: Box<dyn Read + Send>,
    /// An error that was met after some bytes, and is given once those are.
    failure: Option<io::Error>,
}

impl ContentDecoder {
    /// Takes the value of the header. Gives None if that names no encoding, and an error if it names an unknown one.
    pub fn new(content_encoding: &str) -> Result<Option<Self>, String> {
        let names = content_encoding.to_ascii_lowercase();
        let outermost_first = names.rsplit(',').map(str::trim).filter(|name| !matches!(*name, "" | "identity"));
        let encodings = outermost_first.map(Encoding::named).collect::<Result<Vec<_>, _>>()?;
        if encodings.len() > MAX_ENCODINGS {
            return Err(format!("the body has more than {MAX_ENCODINGS} content encodings"));
        }
        if encodings.is_empty() {
            return Ok(None);
        }
        let input = SharedInput::default();
        let mut output: Box<dyn Read + Send> = Box::new(input.clone());
        for encoding in encodings {
            output = Box::new(Layer { encoding, source: Some(BufReader::new(output)), decoder: Box::new(io::empty()) });
        }
        Ok(Some(Self { names, input, output, failure: None }))
    }

    /// Takes the next bytes of the body.
    pub fn push(&mut self, bytes: &[u8]) {
        self.input.0.lock().unwrap().bytes.extend(bytes);
    }

    /// Says that the body has no more bytes.
    pub fn end(&mut self) {
        self.input.0.lock().unwrap().has_ended = true;
    }

    /// The next decoded bytes. They are empty when all that was pushed has been decoded.
    pub fn next_part(&mut self) -> Result<Vec<u8>, DecodeError> {
        let mut part = Vec::new();
        if self.failure.is_none() {
            match self.output.by_ref().take(PART_SIZE).read_to_end(&mut part) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => self.failure = Some(error),
                // What follows the end of a compressed stream is never read, so it must not pile up.
                Ok(0) => self.input.0.lock().unwrap().bytes.clear(),
                _ => {}
            }
        }
        match &self.failure {
            Some(_) if !part.is_empty() => Ok(part),
            Some(_) if self.input.0.lock().unwrap().ran_out => Err(DecodeError::Cut),
            Some(error) => Err(DecodeError::Damaged(format!("the body is not valid {}: {error}", self.names))),
            None => Ok(part),
        }
    }
}

/// Decodes a body of at most `limit` decoded bytes, to show it. A stream that was cut gives what it held up to there.
pub fn decode_content<'a>(content_encoding: &str, bytes: &'a [u8], limit: usize) -> Result<Cow<'a, [u8]>, String> {
    let (body, _) = decode(content_encoding, bytes, limit)?;
    Ok(body)
}

/// The same for a body that has to be whole. Gives None if it cannot be decoded to its end.
pub fn decode_whole<'a>(content_encoding: &str, bytes: &'a [u8], limit: usize) -> Option<Cow<'a, [u8]>> {
    decode(content_encoding, bytes, limit).ok().and_then(|(body, is_whole)| is_whole.then_some(body))
}

fn decode<'a>(content_encoding: &str, bytes: &'a [u8], limit: usize) -> Result<(Cow<'a, [u8]>, bool), String> {
    let too_large = || format!("the decoded body is larger than {limit} bytes");
    let decoder = if bytes.is_empty() { None } else { ContentDecoder::new(content_encoding)? };
    let Some(mut decoder) = decoder else {
        return if bytes.len() > limit { Err(too_large()) } else { Ok((bytes.into(), true)) };
    };
    decoder.push(bytes);
    decoder.end();
    let mut body = Vec::new();
    while body.len() <= limit {
        match decoder.next_part() {
            Ok(part) if part.is_empty() => return Ok((body.into(), true)),
            Ok(part) => body.extend(part),
            Err(DecodeError::Cut) => return Ok((body.into(), false)),
            Err(DecodeError::Damaged(reason)) => return Err(reason),
        }
    }
    Err(too_large())
}
