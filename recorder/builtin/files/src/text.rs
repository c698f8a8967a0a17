//! Lines and edits, in bounded memory and whatever the bytes are.

use std::borrow::Cow;
use std::io::{BufRead, Read};

/// About as many bytes as any result holds.
pub const MAX_OUTPUT: usize = 64 << 10;
const NOT_TEXT: &str = "it holds NUL bytes, so it is binary, or is UTF-16 without a byte-order mark";

pub struct Line {
    /// With its line ending.
    pub bytes: Vec<u8>,
    pub is_cut: bool,
}

/// The first `max` bytes of the next line. The rest of a cut line is left unread.
pub fn next_line(reader: &mut impl BufRead, max: usize) -> Result<Option<Line>, String> {
    let mut bytes = Vec::new();
    reader.take(max as u64).read_until(b'\n', &mut bytes).map_err(|error| error.to_string())?;
    let is_cut = bytes.len() == max && !bytes.ends_with(b"\n") && !at_end(reader)?;
    Ok((!bytes.is_empty()).then_some(Line { bytes, is_cut }))
}

/// Whether there was anything to skip.
pub fn skip_line(reader: &mut impl BufRead) -> Result<bool, String> {
    Ok(reader.skip_until(b'\n').map_err(|error| error.to_string())? > 0)
}

pub fn is_binary(reader: &mut impl BufRead) -> Result<bool, String> {
    Ok(reader.fill_buf().map_err(|error| error.to_string())?.contains(&0))
}

fn at_end(reader: &mut impl BufRead) -> Result<bool, String> {
    Ok(reader.fill_buf().map_err(|error| error.to_string())?.is_empty())
}

/// A place in a file. Both numbers start at 1, and the column counts bytes.
#[derive(Clone, Copy)]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

fn skip_to(reader: &mut impl BufRead, Position { line, column }: Position) -> Result<(), String> {
    let mut skipped = 0;
    while skipped + 1 < line && skip_line(reader)? {
        skipped += 1;
    }
    if line > 1 && at_end(reader)? {
        return Err(format!("offset {line} is past its last line, {skipped}"));
    }
    let mut left = column - 1;
    while left > 0 {
        match next_line(reader, left.min(MAX_OUTPUT as u64) as usize)? {
            Some(part) if part.is_cut => left -= part.bytes.len() as u64,
            _ => return Err(format!("column {column} is past the end of line {line}")),
        }
    }
    Ok(())
}

/// Drops a character of which only the first bytes are there.
fn drop_partial_character(bytes: &mut Vec<u8>) {
    let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
        bytes.truncate(bytes.len() - last.len());
    }
}

/// Up to `limit` lines from `start` on, then a note for each way in which that is not the file as it is.
pub fn excerpt(mut reader: impl BufRead, start: Position, limit: u32) -> Result<String, String> {
    if is_binary(&mut reader)? {
        return Err(NOT_TEXT.into());
    }
    skip_to(&mut reader, start)?;

    let mut bytes = Vec::new();
    let mut cut = None;
    let mut number = start.line;
    while let Some(line) = next_line(&mut reader, MAX_OUTPUT)? {
        if number - start.line == u64::from(limit) || bytes.len() + line.bytes.len() > MAX_OUTPUT {
            cut = Some(format!("[Cut after line {}. Read on with offset {number}.]", number - 1));
            break;
        }
        bytes.extend(line.bytes);
        // A line that is cut fills the output, so it is the first.
        if line.is_cut {
            drop_partial_character(&mut bytes);
            let column = start.column + bytes.len() as u64;
            cut = Some(format!("[Cut inside line {number}. Read on with offset {number} and column {column}.]"));
            break;
        }
        number += 1;
    }
    if bytes.is_empty() {
        return Ok("[The file is empty.]".into());
    }

    let text = String::from_utf8_lossy(&bytes);
    let lossy = matches!(text, Cow::Owned(_)).then_some("[Bytes that are not UTF-8 are shown as \u{fffd}.]");
    let mut output = text.into_owned();
    for note in lossy.into_iter().chain(cut.as_deref()) {
        if !output.ends_with('\n') {
            output.push('\n');
        }
        output.push_str(note);
    }
    Ok(output)
}

/// Replaces the only occurrence of `old` and keeps every other byte.
pub fn replace_once(content: &[u8], old: &str, new: &str) -> Result<Vec<u8>, String> {
    if old.is_empty() {
        return Err("`old` is empty; use `write` to replace a whole file".into());
    }
    if content.iter().take(MAX_OUTPUT).any(|&byte| byte == 0) {
        return Err(NOT_TEXT.into());
    }
    // An `old` that is not ASCII can match only where the file is UTF-8.
    if old.is_ascii() && !new.is_ascii() && str::from_utf8(content).is_err() {
        return Err("it is not UTF-8, so text that is not ASCII would mix two encodings in it".into());
    }
    // Models write LF whatever the file uses.
    let mut endings = content.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")).peekable();
    let uses_crlf = endings.peek().is_some() && endings.all(|line| line.ends_with(b"\r\n"));
    let [old, new] = [old, new].map(|text| if uses_crlf { with_crlf(text) } else { text.to_owned() });

    let start = find(content, &old).ok_or("`old` does not occur in it; read the file and copy the text exactly")?;
    if find(&content[start + 1..], &old).is_some() {
        return Err("`old` occurs more than once; add the lines around it to make it unique".into());
    }
    Ok([&content[..start], new.as_bytes(), &content[start + old.len()..]].concat())
}

fn with_crlf(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\n', "\r\n")
}

fn find(content: &[u8], text: &str) -> Option<usize> {
    let mut offset = 0;
    for chunk in content.utf8_chunks() {
        if let Some(index) = chunk.valid().find(text) {
            return Some(offset + index);
        }
        offset += chunk.valid().len() + chunk.invalid().len();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: impl AsRef<[u8]>, line: u64, column: u64, limit: u32) -> Result<String, String> {
        excerpt(content.as_ref(), Position { line, column }, limit)
    }

    #[test]
    fn a_whole_file_is_returned_as_it_is() {
        for text in ["a", "a\nb\n", "\u{feff}a\r\n\r\nb"] {
            assert_eq!(read(text, 1, 1, 3).unwrap(), text);
        }
        assert_eq!(read("", 1, 1, 3).unwrap(), "[The file is empty.]");
    }

    #[test]
    fn a_cut_says_where_to_read_on() {
        assert_eq!(read("a\nb\nc\n", 2, 1, 1).unwrap(), "b\n[Cut after line 2. Read on with offset 3.]");
        assert_eq!(read("a\nb\n", 3, 1, 1).unwrap_err(), "offset 3 is past its last line, 2");
        assert_eq!(read("ab\ncd", 1, 4, 1).unwrap_err(), "column 4 is past the end of line 1");
        let long = format!("a\n{}\nb", "x".repeat(MAX_OUTPUT * 2));
        assert_eq!(read(&long, 1, 1, 9).unwrap(), "a\n[Cut after line 1. Read on with offset 2.]");
        let second = read(&long, 2, 1, 9).unwrap();
        assert_eq!(&second[MAX_OUTPUT..], "\n[Cut inside line 2. Read on with offset 2 and column 65537.]");
        assert_eq!(read(&long, 3, 1, 9).unwrap(), "b");
    }

    #[test]
    fn the_parts_of_a_long_line_add_up_to_it_wherever_its_characters_fall() {
        for padding in 0..4 {
            let line = "x".repeat(padding) + &"\u{1f600}".repeat(MAX_OUTPUT / 2);
            for content in [line.clone(), format!("{line}\nnext")] {
                let mut whole = String::new();
                let mut part = read(&content, 1, 1, 9).unwrap();
                while let Some((text, column)) =
                    part.split_once("\n[Cut inside line 1. Read on with offset 1 and column ")
                {
                    whole.push_str(text);
                    part = read(&content, 1, column.trim_end_matches(".]").parse().unwrap(), 9).unwrap();
                }
                assert!(whole + &part == content, "{padding}");
            }
        }
    }

    #[test]
    fn other_encodings_are_named() {
        assert!(read(b"caf\xe9", 1, 1, 9).unwrap().starts_with("caf\u{fffd}\n[Bytes that are not UTF-8"));
        assert!(read(b"a\0b\0", 1, 1, 9).unwrap_err().contains("UTF-16"));
    }

    #[test]
    fn an_edit_needs_exactly_one_match() {
        assert!(replace_once(b"abc", "x", "y").unwrap_err().contains("does not occur"));
        assert!(replace_once(b"aaa", "aa", "y").unwrap_err().contains("more than once"));
        assert!(replace_once(b"", "", "y").unwrap_err().contains("empty"));
    }

    #[test]
    fn an_edit_does_not_mix_encodings() {
        assert!(replace_once(b"caf\xe9 x", "x", "ü").unwrap_err().contains("two encodings"));
        assert_eq!(replace_once(b"caf\xe9 x", "x", "y").unwrap(), b"caf\xe9 y");
        assert_eq!(replace_once(b"a\0b\0", "b", "xy").unwrap_err(), NOT_TEXT);
    }

    #[test]
    fn an_edit_keeps_other_bytes_and_line_endings() {
        assert_eq!(replace_once(b"\xe9 \xc3\xa9 \xff", "é", "e").unwrap(), b"\xe9 e \xff");
        assert_eq!(replace_once(b"a\r\nb\r\nc", "a\nb", "x\ny").unwrap(), b"x\r\ny\r\nc");
        assert_eq!(replace_once(b"a\r\nb\nc", "b\nc", "x\ny").unwrap(), b"a\r\nx\ny");
    }
}
