//! The content of a detail pane. Only the visible rows are laid out, so a document can be of any size.

mod body;
mod json;
mod rows;
mod source;
#[cfg(test)]
mod tests;

use std::ops::Range;

use verbatim_format::ReadError;
use verbatim_format::text::inert;
use verbatim_inspect::view::Phrase;

use self::source::BlockBytes;
use crate::keys::Direction;
use crate::state::row::RowId;
use crate::styled::{Line, Tone};

pub use self::rows::Highlights;

const LABEL_WIDTH: usize = 10;
const SEARCH_WINDOW: u64 = 1 << 20;

#[derive(Default)]
pub struct Document {
    blocks: Vec<Block>,
    /// The position at which the document opens.
    pub anchor: Position,
    /// Blocks that lead to a row of the timeline.
    pub links: Vec<(Position, RowId)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub block: usize,
    /// The offset within the block: in bytes, or in rows for two texts side by side.
    pub offset: u64,
}

struct Block {
    /// The text in front of the first row.
    prefix: Line,
    tone: Tone,
    form: Form,
    source: BlockBytes,
    /// The text is also shown elsewhere, where a search finds it.
    is_repeat: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// The viewer's own text. Rows after the first are indented.
    Prose,
    /// Recorded text. Every row begins with a bar, so that none can be mistaken for the viewer's own.
    Body,
    Json,
    Hex,
    /// Two texts side by side; the second begins at this offset.
    Pair(u64),
}

impl Document {
    pub fn of(tone: Tone, text: &str) -> Self {
        let mut document = Self::default();
        document.paragraph(tone, text);
        document
    }

    pub fn end(&self) -> Position {
        Position { block: self.blocks.len(), offset: 0 }
    }

    fn push(&mut self, prefix: Line, tone: Tone, form: Form, source: BlockBytes) {
        self.blocks.push(Block { prefix, tone, form, source, is_repeat: false });
    }

    /// Adds blocks whose text is also shown elsewhere, so that a search passes over them.
    pub fn repeat<T>(&mut self, add: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.blocks.len();
        let added = add(self);
        self.blocks[first..].iter_mut().for_each(|block| block.is_repeat = true);
        added
    }

    /// Adds one paragraph. Line breaks in the text are shown as `\n`.
    pub fn item(&mut self, prefix: Line, tone: Tone, text: &str) {
        self.push(prefix, tone, Form::Prose, BlockBytes::Memory(text.replace('\n', "\\n").into_bytes()));
    }

    pub fn paragraph(&mut self, tone: Tone, text: &str) {
        self.item(Line::default(), tone, text);
    }

    pub fn field(&mut self, label: &str, tone: Tone, text: &str) {
        self.item(Line::of(Tone::Faint, format!("{label:LABEL_WIDTH$}")), tone, text);
    }

    pub fn gap(&mut self) {
        if !self.blocks.is_empty() {
            self.paragraph(Tone::Plain, "");
        }
    }

    pub fn heading(&mut self, text: &str) {
        self.gap();
        self.paragraph(Tone::Strong, text);
    }

    /// Makes the last block lead to a row.
    pub fn link(&mut self, row: impl Into<RowId>) {
        self.links.push((Position { block: self.blocks.len() - 1, offset: 0 }, row.into()));
    }

    pub fn pair(&mut self, sign: Line, tone: Tone, left: &str, right: &str) {
        self.push(sign, tone, Form::Pair(left.len() as u64), BlockBytes::Memory([left, right].concat().into_bytes()));
    }

    /// Returns the percentage of the document that lies before a position.
    pub fn percent(&self, position: Position) -> u64 {
        let size = |blocks: &[Block]| blocks.iter().map(|block| block.source.size() + 20).sum::<u64>();
        (size(&self.blocks[..position.block]) + position.offset) * 100 / size(&self.blocks).max(1)
    }

    /// Finds the first match at or after `from`, or when going back, the last match before it.
    pub fn find(
        &self,
        phrase: &Phrase,
        from: Position,
        direction: Direction,
        is_stale: &dyn Fn() -> bool,
    ) -> Result<Option<Position>, ReadError> {
        let windows =
            self.blocks.iter().enumerate().filter(|(_, block)| !block.is_repeat).flat_map(|(index, block)| {
                let starts = (0..block.source.size().div_ceil(SEARCH_WINDOW)).map(|number| number * SEARCH_WINDOW);
                starts.map(move |start| (index, start..start + SEARCH_WINDOW))
            });
        let at = |block, offset| Position { block, offset };
        let windows: Vec<(usize, Range<u64>)> = match direction {
            Direction::Forward => windows.filter(|(block, range)| at(*block, range.end) > from).collect(),
            Direction::Back => windows.filter(|(block, range)| at(*block, range.start) < from).rev().collect(),
        };
        for (block, range) in windows.into_iter().take_while(|_| !is_stale()) {
            let bytes = self.blocks[block].source.read(range.start..range.end + phrase.max_match_bytes())?;
            let is_pair = matches!(self.blocks[block].form, Form::Pair(_));
            let starts = phrase.regex().find_iter(&bytes).map(|found| range.start + found.start() as u64);
            let mut hits =
                starts.filter(|start| *start < range.end).map(|start| at(block, if is_pair { 0 } else { start }));
            let hit = match direction {
                Direction::Forward => hits.find(|hit| *hit >= from),
                Direction::Back => hits.take_while(|hit| *hit < from).last(),
            };
            if hit.is_some() {
                return Ok(hit);
            }
        }
        Ok(None)
    }

    /// Finds the first body within these blocks.
    pub fn first_body(&self, blocks: Range<usize>) -> Option<usize> {
        blocks.into_iter().find(|index| self.blocks.get(*index).is_some_and(|block| block.form.is_body()))
    }

    /// Returns the blocks' text, escaped and unwrapped, and whether it was cut at `limit` bytes.
    pub fn text(&self, blocks: Range<usize>, limit: usize) -> Result<(String, bool), ReadError> {
        let mut text = String::new();
        for block in &self.blocks[blocks] {
            let room = limit.saturating_sub(text.len()) as u64;
            let bytes = block.source.read(0..room)?;
            let shown = |bytes| inert(&String::from_utf8_lossy(bytes)).into_owned();
            text += &match block.form {
                Form::Pair(second) => {
                    let (left, right) = bytes.split_at(bytes.len().min(second as usize));
                    format!("{}{}{}", shown(left), block.prefix.text(), shown(right))
                }
                Form::Prose => block.prefix.text() + &shown(&bytes),
                Form::Hex => bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
                Form::Body | Form::Json => shown(&bytes),
            };
            if block.source.size() > room {
                return Ok((text, true));
            }
            if !text.ends_with('\n') || bytes.is_empty() {
                text.push('\n');
            }
        }
        Ok((text, false))
    }
}

impl Form {
    fn is_body(self) -> bool {
        matches!(self, Self::Body | Self::Json | Self::Hex)
    }
}
