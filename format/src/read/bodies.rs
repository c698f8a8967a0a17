//! Turns a body into bytes by following copies down to pieces.

use std::ops::Range;
use std::sync::Arc;

use super::error::ReadError;
use super::journal::Journal;
use crate::frame::{Frame, MAX_BODY, kind};
use crate::piece;
use crate::vocabulary::Body;

/// Frames that one read may visit, beyond one for each KiB. Writers stay well under it.
const MAX_VISITS: u64 = 1 << 22;
/// Bytes that one read may load and decompress, beyond 32 for each that it gives. A copy can take one byte of a MiB.
const MAX_LOADED: u64 = 2 << 30;
const KEPT_BODIES: usize = 4;
const KEPT_BODY_BYTES: usize = 16 << 20;

/// A range of a body that lies in one piece.
#[derive(Clone, Debug, PartialEq)]
pub struct Extent {
    /// The piece's frame number.
    pub frame: u64,
    /// Where the whole piece lies in the run.
    pub piece: Body,
    /// The part of its span that is meant.
    pub range: Range<usize>,
    /// Whether the piece was erased.
    pub is_erased: bool,
}

enum BodySource {
    Piece(Extent),
    Known(Arc<Vec<u8>>, Range<usize>),
}

impl Journal {
    /// Visits the parts of a body in order, and says whether it followed a copy.
    fn walk(
        &self,
        body: Body,
        known: &[(Body, Arc<Vec<u8>>)],
        mut visit: impl FnMut(BodySource, &mut u64) -> Result<(), ReadError>,
    ) -> Result<bool, ReadError> {
        if body.span > MAX_BODY {
            return Err(ReadError::Malformed("a body is longer than 1 GiB".into()));
        }
        let mut pending = vec![body];
        let mut visits = 0;
        let mut loaded = 0;
        let mut has_copies = false;
        while let Some(range) = pending.pop().filter(|range| !range.is_empty()) {
            visits += 1;
            if visits > MAX_VISITS + body.span / 1024 || loaded > MAX_LOADED + 32 * body.span {
                return Err(ReadError::Malformed("a body is made of too many copies".into()));
            }
            if let Some((whole, bytes)) =
                known.iter().find(|(whole, _)| whole.start <= range.start && range.end() <= whole.end())
            {
                let from = (range.start - whole.start) as usize;
                visit(BodySource::Known(bytes.clone(), from..from + range.span as usize), &mut loaded)?;
                continue;
            }
            let page = self.page_with_position(range.start, &mut loaded)?;
            let outside = || ReadError::Malformed("a body lies past the stored pieces".into());
            let (number, held) = page.locate(range.start).ok_or_else(outside)?;
            let from = range.start - held.start;
            let span = range.span.min(held.end() - range.start);
            if span < range.span {
                pending.push(Body { start: held.end(), span: range.span - span });
            }
            let frame = page.frame(number)?;
            if frame.kind == kind::COPY {
                let source = frame.copied().filter(|source| source.end() <= held.start).ok_or_else(outside)?;
                pending.push(Body { start: source.start + from, span });
                has_copies = true;
            } else {
                let range = from as usize..(from + span) as usize;
                let extent = Extent { frame: number, piece: held, range, is_erased: frame.kind == kind::ERASED };
                visit(BodySource::Piece(extent), &mut loaded)?;
            }
        }
        Ok(has_copies)
    }

    /// The pieces behind a body, in order.
    pub fn extents(&self, body: Body) -> Result<Vec<Extent>, ReadError> {
        let mut extents = Vec::new();
        self.walk(body, &[], |part, _| {
            if let BodySource::Piece(extent) = part {
                extents.push(extent);
            }
            Ok(())
        })?;
        Ok(extents)
    }

    /// The ranges of a body that repeat earlier bytes: the offset of each, and its source. It follows no copy.
    pub fn copies(&self, body: Body) -> Result<Vec<(u64, Body)>, ReadError> {
        let mut copies = Vec::new();
        let mut position = body.start;
        while position < body.end() {
            let page = self.page_with_position(position, &mut 0)?;
            let outside = || ReadError::Malformed("a body lies past the stored pieces".into());
            let (number, held) = page.locate(position).ok_or_else(outside)?;
            let frame = page.frame(number)?;
            let span = held.end().min(body.end()) - position;
            if frame.kind == kind::COPY {
                let source = frame.copied().filter(|source| source.end() <= held.start).ok_or_else(outside)?;
                copies.push((position - body.start, Body { start: source.start + (position - held.start), span }));
            }
            position += span;
        }
        Ok(copies)
    }

    /// The plain bytes of a whole piece.
    pub fn read_piece(&self, frame: u64) -> Result<Arc<Vec<u8>>, ReadError> {
        self.load_piece(frame, &mut 0)
    }

    fn load_piece(&self, frame: u64, loaded: &mut u64) -> Result<Arc<Vec<u8>>, ReadError> {
        if let Some(plain) = self.cache.lock().unwrap().pieces.get(&frame) {
            return Ok(plain);
        }
        let page = self.page_with_frame(frame, loaded)?;
        let plain = match page.frame(frame)? {
            Frame { kind: kind::PIECE, payload } => piece::decode(payload),
            Frame { kind: kind::ERASED, .. } => return Err(ReadError::Erased),
            _ => return Err(ReadError::Malformed(format!("frame {frame} is not a piece"))),
        };
        let plain = plain.ok_or_else(|| ReadError::Malformed("a piece does not decode to its stated size".into()))?;
        let size = plain.len();
        *loaded += size as u64;
        Ok(self.cache.lock().unwrap().pieces.put(frame, plain, size))
    }

    fn assemble(
        &self,
        body: Body,
        mut on_erased: impl FnMut(&mut Vec<u8>) -> Result<(), ReadError>,
    ) -> Result<Vec<u8>, ReadError> {
        if body.is_empty() {
            return Ok(Vec::new());
        }
        let known = self.cache.lock().unwrap().bodies.clone();
        let mut bytes = Vec::with_capacity(body.span.min(16 << 20) as usize);
        let mut is_whole = true;
        let has_copies = self.walk(body, &known, |part, loaded| {
            match part {
                BodySource::Known(known, range) => bytes.extend_from_slice(&known[range]),
                BodySource::Piece(Extent { is_erased: true, .. }) => {
                    is_whole = false;
                    on_erased(&mut bytes)?;
                }
                BodySource::Piece(extent) => {
                    let plain = self.load_piece(extent.frame, loaded)?;
                    let is_padded = plain.len() as u64 != extent.piece.span;
                    if is_padded && extent.piece != body {
                        return Err(ReadError::Malformed("a padded piece is shared or cut".into()));
                    }
                    bytes.extend_from_slice(if is_padded { &plain } else { &plain[extent.range] });
                }
            }
            Ok(())
        })?;
        if has_copies && is_whole && bytes.len() <= KEPT_BODY_BYTES {
            let kept = &mut self.cache.lock().unwrap().bodies;
            kept.push((body, Arc::new(bytes.clone())));
            while kept.len() > KEPT_BODIES || kept.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > KEPT_BODY_BYTES
            {
                kept.remove(0);
            }
        }
        Ok(bytes)
    }

    /// Reads a whole body. Fails with [`ReadError::Erased`] if any of it is gone.
    pub fn read(&self, body: Body) -> Result<Vec<u8>, ReadError> {
        self.assemble(body, |_| Err(ReadError::Erased))
    }

    /// Reads a body for display, with a mark in place of what was erased.
    pub fn read_marked(&self, body: Body) -> Result<Vec<u8>, ReadError> {
        const MARK: &[u8] = "[erased]".as_bytes();
        self.assemble(body, |bytes| {
            if !bytes.ends_with(MARK) {
                bytes.extend_from_slice(MARK);
            }
            Ok(())
        })
    }

    /// Up to `length` bytes from `offset`.
    pub fn read_part(&self, body: Body, offset: u64, length: u64) -> Result<Vec<u8>, ReadError> {
        read_range(body, offset, length, |body| self.read(body))
    }

    /// Reads up to `length` bytes from `offset` for display, with a mark in place of what was erased.
    pub fn read_part_marked(&self, body: Body, offset: u64, length: u64) -> Result<Vec<u8>, ReadError> {
        read_range(body, offset, length, |body| self.read_marked(body))
    }

    /// Reads the start of a body as text for display.
    pub fn read_text(&self, body: Body, length: u64) -> Result<String, ReadError> {
        Ok(String::from_utf8_lossy(&self.read_part_marked(body, 0, length)?).into_owned())
    }

    /// The size in bytes. For a tiny body that is erased, its padded size.
    pub fn size(&self, body: Body) -> u64 {
        let tiny = (body.span == piece::PADDED_SPAN as u64).then(|| self.read(body).ok()).flatten();
        tiny.map_or(body.span, |bytes| bytes.len() as u64)
    }
}

fn read_range(
    body: Body,
    offset: u64,
    length: u64,
    read: impl Fn(Body) -> Result<Vec<u8>, ReadError>,
) -> Result<Vec<u8>, ReadError> {
    if body.span == piece::PADDED_SPAN as u64 {
        return Ok(read(body)?.into_iter().skip(offset as usize).take(length as usize).collect());
    }
    let offset = offset.min(body.span);
    read(Body { start: body.start + offset, span: length.min(body.span - offset) })
}
