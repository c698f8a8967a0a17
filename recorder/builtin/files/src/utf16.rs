//! Files whose byte-order mark says that they are UTF-16. The rest of this tool sees them as UTF-8.

use std::io::{self, BufRead, BufReader, Read};

use crate::text::MAX_OUTPUT;

const NOT_UTF16: &str = "its byte-order mark says UTF-16, but it is not valid UTF-16";

#[derive(Clone, Copy)]
struct ByteOrder {
    read: fn([u8; 2]) -> u16,
    write: fn(u16) -> [u8; 2],
}

impl ByteOrder {
    fn declared_by(start: &[u8]) -> Option<Self> {
        match start {
            [0xff, 0xfe, ..] => Some(Self { read: u16::from_le_bytes, write: u16::to_le_bytes }),
            [0xfe, 0xff, ..] => Some(Self { read: u16::from_be_bytes, write: u16::to_be_bytes }),
            _ => None,
        }
    }

    fn decode(self, bytes: &[u8]) -> Result<String, String> {
        let (pairs, []) = bytes.as_chunks() else { return Err(NOT_UTF16.into()) };
        String::from_utf16(&pairs.iter().copied().map(self.read).collect::<Vec<_>>()).map_err(|_| NOT_UTF16.into())
    }
}

struct Decoder<R> {
    source: R,
    order: ByteOrder,
    text: io::Cursor<String>,
}

impl<R: Read> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.text.fill_buf()?.is_empty() {
            let mut bytes = Vec::new();
            self.source.by_ref().take(MAX_OUTPUT as u64).read_to_end(&mut bytes)?;
            // The two halves of a surrogate pair must be decoded together.
            if bytes.last_chunk().is_some_and(|last| matches!((self.order.read)(*last), 0xd800..0xdc00)) {
                self.source.by_ref().take(2).read_to_end(&mut bytes)?;
            }
            self.text = io::Cursor::new(self.order.decode(&bytes).map_err(io::Error::other)?);
        }
        self.text.read(buffer)
    }
}

/// The text of a UTF-16 file without its mark, or the bytes of any other file.
pub fn decoded<'a>(mut source: impl BufRead + 'a) -> Result<Box<dyn BufRead + 'a>, String> {
    let Some(order) = ByteOrder::declared_by(source.fill_buf().map_err(|error| error.to_string())?) else {
        return Ok(Box::new(source));
    };
    source.consume(2);
    Ok(Box::new(BufReader::with_capacity(MAX_OUTPUT, Decoder { source, order, text: io::Cursor::default() })))
}

/// Applies `change` to a file's content. A UTF-16 file stays UTF-16.
pub fn edit(content: &[u8], change: impl FnOnce(&[u8]) -> Result<Vec<u8>, String>) -> Result<Vec<u8>, String> {
    let Some(order) = ByteOrder::declared_by(content) else { return change(content) };
    let changed = change(order.decode(content)?.as_bytes())?;
    Ok(String::from_utf8_lossy(&changed).encode_utf16().flat_map(order.write).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::replace_once;

    fn encoded(text: &str, write: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(write).collect()
    }

    #[test]
    fn both_byte_orders_are_read_and_kept_by_an_edit() {
        for write in [u16::to_le_bytes, u16::to_be_bytes] {
            let text = format!("é{}", "\u{1f600}".repeat(MAX_OUTPUT));
            assert!(io::read_to_string(decoded(&encoded(&text, write)[..]).unwrap()).unwrap() == text);
            let edited = edit(&encoded("a\r\né\r\n", write), |text| replace_once(text, "a\né", "ü\nb"));
            assert_eq!(edited.unwrap(), encoded("ü\r\nb\r\n", write));
        }
    }

    #[test]
    fn damaged_text_is_an_error() {
        for content in [&b"\xff\xfea\0b"[..], b"\xff\xfe\0\xd8a\0"] {
            assert_eq!(io::read_to_string(decoded(content).unwrap()).unwrap_err().to_string(), NOT_UTF16);
            assert_eq!(edit(content, |text| Ok(text.into())).unwrap_err(), NOT_UTF16);
        }
    }
}
