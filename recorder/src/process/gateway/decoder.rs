//! Undoes a response's `Content-Encoding` as its bytes arrive, so that no key can hide in it.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use verbatim_format::http::{Head, header};

/// What one read from the network may expand to.
const MAX_EXPANSION: usize = 64 << 20;
const MAX_ENCODINGS: usize = 4;

pub struct Decoder {
    input: Box<dyn Write + Send>,
    output: Output,
}

#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut output = self.0.lock().unwrap();
        if output.len() + bytes.len() > MAX_EXPANSION {
            return Err(io::Error::other("one part of it expands to more than 64 MiB"));
        }
        output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Decoder {
    /// Takes the header out of `head`. A body in an unknown encoding keeps its header and its bytes.
    pub fn take_over(head: &mut Head) -> Self {
        let output = Output::default();
        let names = header(&head.headers, "content-encoding").to_ascii_lowercase();
        let decoding = chain(&names, Box::new(output.clone()));
        if decoding.is_some() {
            head.headers.retain(|(name, _)| name != "content-encoding");
        }
        Self { input: decoding.unwrap_or_else(|| Box::new(output.clone())), output }
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        self.input.write_all(bytes)?;
        self.input.flush()?;
        Ok(std::mem::take(&mut self.output.0.lock().unwrap()))
    }
}

fn chain(names: &str, mut next: Box<dyn Write + Send>) -> Option<Box<dyn Write + Send>> {
    for (index, name) in names.split(',').enumerate() {
        next = match name.trim() {
            _ if index >= MAX_ENCODINGS => return None,
            "" | "identity" => next,
            "gzip" | "x-gzip" => Box::new(flate2::write::MultiGzDecoder::new(next)),
            "deflate" => Box::new(flate2::write::ZlibDecoder::new(next)),
            "br" => Box::new(brotli::DecompressorWriter::new(next, 4096)),
            "zstd" => Box::new(zstd::stream::write::Decoder::new(next).ok()?),
            _ => return None,
        };
    }
    Some(next)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn head(encoding: &str) -> Head {
        Head { status: 200, headers: vec![("content-encoding".into(), encoding.into())] }
    }

    fn all(mut reader: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn every_encoding_and_split_gives_the_plain_bytes() {
        let plain: Vec<u8> = (0..9000).flat_map(|number| format!("data: {number}\n\n").into_bytes()).collect();
        let gzip = all(flate2::read::GzEncoder::new(&plain[..], Default::default()));
        let encodings = [
            ("deflate", all(flate2::read::ZlibEncoder::new(&plain[..], Default::default()))),
            ("br", all(brotli::CompressorReader::new(&plain[..], 4096, 1, 22))),
            ("zstd", zstd::encode_all(&plain[..], 1).unwrap()),
            ("GZip, zstd", zstd::encode_all(&gzip[..], 1).unwrap()),
            ("gzip", gzip),
        ];
        for (name, encoded) in encodings {
            for size in [1, 7, 1000, encoded.len()] {
                let mut head = head(name);
                let mut decoder = Decoder::take_over(&mut head);
                let decoded: Vec<u8> = encoded.chunks(size).flat_map(|part| decoder.push(part).unwrap()).collect();
                assert!(decoded == plain && head.headers.is_empty(), "{name} in parts of {size}");
            }
        }
    }

    #[test]
    fn an_unknown_encoding_is_left_alone() {
        let mut unknown = head("gzip, rot13");
        assert_eq!(Decoder::take_over(&mut unknown).push(b"nop").unwrap(), b"nop");
        assert_eq!(unknown, head("gzip, rot13"));
    }

    #[test]
    fn a_bomb_is_refused() {
        let bomb = zstd::encode_all(io::repeat(0).take(2 * MAX_EXPANSION as u64), 1).unwrap();
        assert!(Decoder::take_over(&mut head("zstd")).push(&bomb).unwrap_err().to_string().contains("64 MiB"));
    }
}
