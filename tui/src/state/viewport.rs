//! The visible part of a document, and how it scrolls.

use std::sync::Arc;

use verbatim_format::ReadError;
use verbatim_inspect::view::Phrase;

use super::row::RowId;
use crate::document::{Document, Highlights, Position};
use crate::keys::Direction;
use crate::styled::Line;

#[derive(Default)]
pub struct Viewport {
    pub document: Arc<Document>,
    pub top: Position,
    /// The position after the last row that was drawn.
    pub bottom: Position,
    pub hit: Option<Position>,
    link: usize,
    /// A position to scroll to at the next draw, when the size of the pane is known.
    wanted: Option<Position>,
    /// The rows to scroll by at the next draw.
    scroll: isize,
    pub height: usize,
}

impl Viewport {
    pub fn new(document: Arc<Document>) -> Self {
        Self { top: document.anchor, document, ..Self::default() }
    }

    /// Switches to a newer version of the same document, and keeps the scroll position.
    pub fn refresh(&mut self, document: Arc<Document>) {
        if self.top == self.document.anchor {
            self.top = document.anchor;
        } else if self.top >= document.end() {
            self.top = document.end();
        }
        self.document = document;
    }

    pub fn show_hit(&mut self, hit: Position) {
        self.hit = Some(hit);
        self.wanted = Some(hit);
    }

    pub fn scroll(&mut self, direction: Direction, rows: usize) {
        self.scroll += if direction == Direction::Forward { rows as isize } else { -(rows as isize) };
    }

    pub fn go_to_edge(&mut self, direction: Direction) {
        self.scroll = 0;
        self.top = if direction == Direction::Forward { self.document.end() } else { Position::default() };
    }

    pub fn link(&self) -> Option<(Position, RowId)> {
        self.document.links.get(self.link).copied()
    }

    pub fn next_link(&mut self) {
        self.link = (self.link + 1) % self.document.links.len().max(1);
        self.wanted = self.link().map(|(position, _)| position);
    }

    /// Returns how far down the last visible row is, unless the whole document fits.
    pub fn percent(&self) -> Option<u64> {
        (self.top > Position::default() || self.bottom < self.document.end())
            .then(|| self.document.percent(self.bottom))
    }

    pub fn rows(&mut self, width: usize, height: usize, phrase: Option<&Phrase>) -> Result<Vec<Line>, ReadError> {
        let document = self.document.clone();
        let plain = Highlights::default();
        self.height = height;
        self.top = match std::mem::take(&mut self.scroll) {
            rows @ 0.. => document.rows(self.top, rows as usize, width, &plain)?.1,
            rows => document.back(self.top, rows.unsigned_abs(), width)?,
        };
        // A few rows of what follows the position must be visible too.
        if let Some(wanted) = self.wanted.take()
            && !(self.top..document.rows(self.top, height - height / 4, width, &plain)?.1).contains(&wanted)
        {
            self.top = document.back(Position { offset: wanted.offset + 1, ..wanted }, height / 3 + 1, width)?;
        }
        let marks = Highlights { phrase, hit: self.hit, link: self.link().map(|(position, _)| position) };
        let (mut rows, mut bottom) = document.rows(self.top, height, width, &marks)?;
        if rows.len() < height && self.top > Position::default() {
            self.top = document.back(document.end(), height, width)?;
            (rows, bottom) = document.rows(self.top, height, width, &marks)?;
        }
        self.bottom = bottom;
        Ok(rows)
    }
}
