//! A place in a document.

use std::sync::Arc;

use verbatim_format::ReadError;
use verbatim_inspect::view::Phrase;

use crate::document::{Document, Marks, Position};
use crate::keys::Way;
use crate::styled::Line;

#[derive(Default)]
pub struct Reader {
    pub document: Arc<Document>,
    pub top: Position,
    /// After the last row that was drawn.
    pub bottom: Position,
    pub hit: Option<Position>,
    link: usize,
    /// To be brought on screen, which needs the size of the pane.
    wanted: Option<Position>,
    /// Rows still to be scrolled, for the same reason.
    scroll: isize,
    pub height: usize,
}

impl Reader {
    pub fn new(document: Arc<Document>) -> Self {
        Self { top: document.anchor, document, ..Self::default() }
    }

    /// A newer version of the same document: the place is kept.
    pub fn refresh(&mut self, document: Arc<Document>) {
        if self.top == self.document.anchor {
            self.top = document.anchor;
        } else if self.top >= document.end() {
            self.top = document.end();
        }
        self.document = document;
    }

    pub fn show_hit(&mut self, hit: Position) {
        (self.hit, self.wanted) = (Some(hit), Some(hit));
    }

    pub fn scroll(&mut self, way: Way, rows: usize) {
        self.scroll += if way == Way::Forward { rows as isize } else { -(rows as isize) };
    }

    pub fn go_to_edge(&mut self, way: Way) {
        self.scroll = 0;
        self.top = if way == Way::Forward { self.document.end() } else { Position::default() };
    }

    pub fn link(&self) -> Option<(Position, u64)> {
        self.document.links.get(self.link).copied()
    }

    pub fn next_link(&mut self) {
        self.link = (self.link + 1) % self.document.links.len().max(1);
        self.wanted = self.link().map(|(position, _)| position);
    }

    /// How far down the last row is, if the document does not fit.
    pub fn percent(&self) -> Option<u64> {
        (self.top > Position::default() || self.bottom < self.document.end())
            .then(|| self.document.percent(self.bottom))
    }

    pub fn rows(&mut self, width: usize, height: usize, phrase: Option<&Phrase>) -> Result<Vec<Line>, ReadError> {
        let (document, plain) = (self.document.clone(), Marks::default());
        self.height = height;
        self.top = match std::mem::take(&mut self.scroll) {
            rows @ 0.. => document.rows(self.top, rows as usize, width, &plain)?.1,
            rows => document.back(self.top, rows.unsigned_abs(), width)?,
        };
        if let Some(wanted) = self.wanted.take()
            && !(self.top..document.rows(self.top, height, width, &plain)?.1).contains(&wanted)
        {
            self.top = document.back(Position { offset: wanted.offset + 1, ..wanted }, height / 3 + 1, width)?;
        }
        let marks = Marks { phrase, hit: self.hit, link: self.link().map(|(position, _)| position) };
        let (mut rows, mut bottom) = document.rows(self.top, height, width, &marks)?;
        if rows.len() < height && self.top > Position::default() {
            self.top = document.back(document.end(), height, width)?;
            (rows, bottom) = document.rows(self.top, height, width, &marks)?;
        }
        self.bottom = bottom;
        Ok(rows)
    }
}
