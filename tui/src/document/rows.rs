//! Wraps a document into rows, forwards or backwards from any position.

use std::fmt::Write;
use std::ops::Range;

use verbatim_format::ReadError;
use verbatim_format::text::inert_line;
use verbatim_inspect::view::Phrase;

use super::{Block, Document, Form, Position};
use crate::keys::Action;
use crate::styled::{Line, Tone, char_width};

/// When scrolling back, a line longer than this is wrapped from about this many bytes earlier, not from its start.
const LOOK_BACK: u64 = 8 << 10;
const TAB: &str = "    ";

/// What is highlighted on the screen.
#[derive(Default)]
pub struct Highlights<'a> {
    pub phrase: Option<&'a Phrase>,
    pub hit: Option<Position>,
    pub link: Option<Position>,
}

/// Returns how many bytes are enough to fill a row, even if each character takes several.
fn row_bytes(width: usize) -> u64 {
    width as u64 * 8 + 64
}

/// Returns how many bytes the first row shows, and how many it consumes. The row ends after a space if one is near.
fn first_row(bytes: &[u8], width: usize) -> (usize, usize) {
    let bytes = &bytes[..bytes.len().min(row_bytes(width) as usize)];
    let mut end = 0;
    let mut used = 0;
    let mut after_space = None;
    for chunk in bytes.utf8_chunks() {
        let strays = chunk.invalid().iter().map(|_| None);
        for character in chunk.valid().chars().map(Some).chain(strays) {
            used += match character {
                Some('\n') => return (end, end + 1),
                Some('\t') => TAB.len(),
                Some(' '..='~') => 1,
                Some(character) => inert_line(character.encode_utf8(&mut [0; 4])).chars().map(char_width).sum(),
                None => r"\xff".len(),
            };
            if used > width && end > 0 {
                let end = after_space.unwrap_or(end);
                return (end, end);
            }
            end += character.map_or(1, char::len_utf8);
            if character == Some(' ') && used * 2 > width {
                after_space = Some(end);
            }
        }
    }
    (end, end)
}

fn shown(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += &chunk.valid().replace('\t', TAB);
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

fn wrapped(mut bytes: &[u8], width: usize) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, used) = (!bytes.is_empty()).then(|| first_row(bytes, width))?;
        let row = &bytes[..length];
        bytes = &bytes[used..];
        Some(row)
    })
}

fn json_key(row: &[u8]) -> Option<Range<usize>> {
    let start = row.iter().position(|byte| *byte != b' ').filter(|start| *start > 0 && row[*start] == b'"')?;
    let end = start + row[start + 1..].iter().position(|byte| *byte == b'"')? + 2;
    (row.get(end) == Some(&b':')).then_some(start..end)
}

/// Builds a line from ranges with tones. Where ranges overlap, the later one wins.
fn toned(length: usize, ranges: &[(Range<usize>, Tone)], mut text: impl FnMut(Range<usize>) -> String) -> Line {
    let mut cuts: Vec<_> = ranges.iter().flat_map(|(range, _)| [range.start, range.end]).collect();
    cuts.iter_mut().for_each(|cut| *cut = length.min(*cut));
    cuts.sort_unstable();
    cuts.dedup();
    cuts.windows(2).fold(Line::default(), |line, cut| {
        let tone = ranges.iter().rfind(|(range, _)| range.contains(&cut[0])).map(|(_, tone)| *tone);
        line.and(tone.unwrap_or_default(), text(cut[0]..cut[1]))
    })
}

impl Block {
    fn room(&self, width: usize) -> usize {
        let room = width.saturating_sub(self.prefix.width());
        match self.form {
            Form::Pair(_) => (room / 2).max(1),
            Form::Hex if room >= 74 => 16,
            Form::Hex => 8,
            _ => room.max(1),
        }
    }

    fn matches(&self, at: Position, length: usize, marks: &Highlights) -> Result<Vec<(Range<usize>, Tone)>, ReadError> {
        let Some(phrase) = marks.phrase else { return Ok(Vec::new()) };
        let start = at.offset.saturating_sub(phrase.max_match_bytes());
        let around = self.source.read(start..at.offset + length as u64 + phrase.max_match_bytes())?;
        let before = (at.offset - start) as usize;
        let ranges = phrase.regex().find_iter(&around).map(|found| {
            let is_current = marks.hit == Some(Position { offset: start + found.start() as u64, ..at });
            let range = found.start().saturating_sub(before)..found.end().saturating_sub(before);
            (range, if is_current { Tone::Current } else { Tone::Found })
        });
        Ok(ranges.collect())
    }

    /// Returns the row at a position, and the offset of the next row if there is one.
    fn row(&self, at: Position, width: usize, marks: &Highlights) -> Result<(Line, Option<u64>), ReadError> {
        let room = self.room(width);
        if let Form::Pair(second) = self.form {
            let bytes = self.source.read(0..u64::MAX)?;
            let (left, right) = bytes.split_at(second as usize);
            let mut sides = [left, right].map(|side| wrapped(side, room).skip(at.offset as usize));
            let [left, right] =
                sides.each_mut().map(|side| Line::of(self.tone, shown(side.next().unwrap_or_default())));
            let has_more = sides.iter_mut().any(|side| side.next().is_some());
            return Ok((left.fit(room).then(self.prefix.clone()).then(right), has_more.then_some(at.offset + 1)));
        }
        let bytes = self.source.read(at.offset..at.offset + row_bytes(room))?;
        let whole_row = room.min(bytes.len());
        let (length, used) = if self.form == Form::Hex { (whole_row, whole_row) } else { first_row(&bytes, room) };
        let mut ranges = vec![(0..length, self.tone)];
        ranges.extend(json_key(&bytes[..length]).filter(|_| self.form == Form::Json).map(|key| (key, Tone::Accent)));
        ranges.extend(self.matches(at, length, marks)?);
        let content = if self.form == Form::Hex {
            let digits = |range: Range<usize>| bytes[range].iter().map(|byte| format!("{byte:02x} ")).collect();
            let character = |byte: &u8| if byte.is_ascii_graphic() { char::from(*byte) } else { '.' };
            Line::of(Tone::Faint, format!("{:08x} ", at.offset))
                .then(toned(length, &ranges, digits).fit(room * 3 + 1))
                .then(toned(length, &ranges, |range| bytes[range].iter().map(character).collect()))
        } else {
            toned(length, &ranges, |range| shown(&bytes[range]))
        };
        let mut prefix = self.prefix.clone();
        if at.offset > 0 && !self.form.is_body() {
            let is_quoted = prefix.text().starts_with('│');
            prefix = Line::of(Tone::Faint, if is_quoted { "│" } else { "" }).fit(prefix.width());
        }
        let next = at.offset + used as u64;
        Ok((prefix.then(content), (next < self.source.size()).then_some(next)))
    }

    /// Returns the starts of the last few rows before an offset, in order. There is always at least one.
    fn starts_before(&self, offset: u64, width: usize) -> Result<Vec<u64>, ReadError> {
        let room = self.room(width);
        if let Form::Pair(second) = self.form {
            let bytes = self.source.read(0..u64::MAX)?;
            let (left, right) = bytes.split_at(second as usize);
            let rows = wrapped(left, room).count().max(wrapped(right, room).count());
            return Ok((0..offset.min(rows.max(1) as u64)).collect());
        }
        let offset = offset.min(self.source.size());
        let last = offset.saturating_sub(1);
        if self.form == Form::Hex || offset == 0 {
            return Ok(vec![last - last % room as u64]);
        }
        let from = last.saturating_sub(LOOK_BACK) / LOOK_BACK * LOOK_BACK;
        let bytes = self.source.read(from..offset + row_bytes(room))?;
        let before = &bytes[..(last - from) as usize];
        let char_start = || before.iter().take(4).position(|byte| from == 0 || byte & 0xc0 != 0x80).unwrap_or(0);
        let mut start = before.iter().rposition(|byte| *byte == b'\n').map_or_else(char_start, |end| end + 1);
        let mut starts = Vec::new();
        while start <= before.len() {
            starts.push(from + start as u64);
            start += first_row(&bytes[start..], room).1;
        }
        Ok(starts)
    }
}

impl Document {
    /// Returns up to `count` rows, and the position after them.
    pub fn rows(
        &self,
        from: Position,
        count: usize,
        width: usize,
        marks: &Highlights,
    ) -> Result<(Vec<Line>, Position), ReadError> {
        let mut rows = Vec::new();
        let mut at = from;
        while let Some(block) = self.blocks.get(at.block).filter(|_| rows.len() < count) {
            let (mut row, next) = block.row(at, self.width_of(at.block, width), marks)?;
            if marks.link == Some(at) {
                row = row.spread(Line::of(Tone::Accent, format!(" ‹{}›", Action::FollowLink.key())), width);
            }
            rows.push(row);
            at = next.map_or(Position { block: at.block + 1, offset: 0 }, |offset| Position { offset, ..at });
        }
        Ok((rows, at))
    }

    /// Returns the position that lies `count` rows before `from`.
    pub fn back(&self, from: Position, mut count: usize, width: usize) -> Result<Position, ReadError> {
        let mut at = from.min(self.end());
        while count > 0 && at > Position::default() {
            if at.offset == 0 {
                at = Position { block: at.block - 1, offset: u64::MAX };
            }
            let starts = self.blocks[at.block].starts_before(at.offset, self.width_of(at.block, width))?;
            let taken = count.min(starts.len());
            at.offset = starts[starts.len() - taken];
            count -= taken;
        }
        Ok(at)
    }

    /// Returns the width of a block. A link is narrower, to leave room for its key hint.
    fn width_of(&self, block: usize, width: usize) -> usize {
        let is_link = self.links.binary_search_by_key(&block, |(position, _)| position.block).is_ok();
        width.saturating_sub(if is_link { 4 } else { 0 })
    }
}
