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
/// A smaller body is not worth keeping, nor is a smaller piece that is read whole.
const MIN_KEPT_BYTES: usize = 1 << 10;
/// A chain of this many copies is given a shortcut.
const LONG_CHAIN: u64 = 4;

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

/// A range that is still to be read, and the chain of copies by which it was reached as a whole.
struct PendingRange {
    range: Body,
    /// Where the chain began.
    first_start: u64,
    copies: u64,
}

impl PendingRange {
    fn new(range: Body) -> Self {
        Self { range, first_start: range.start, copies: 0 }
    }
}

enum BodySource {
    Piece(Extent),
    Known(Arc<Vec<u8>>, Range<usize>),
}

impl Journal {
    /// Visits the parts of a body in order. Gives the number of copies that it followed.
    fn walk(
        &self,
        body: Body,
        known: &[(Body, Arc<Vec<u8>>)],
        mut visit: impl FnMut(BodySource, &mut u64) -> Result<(), ReadError>,
    ) -> Result<u64, ReadError> {
        if body.span > MAX_BODY {
            return Err(ReadError::Malformed("a body is longer than 1 GiB".into()));
        }
        let mut pending = vec![PendingRange::new(body)];
        let mut visits = 0;
        let mut loaded = 0;
        let mut followed = 0;
        while let Some(PendingRange { range, first_start, copies }) =
            pending.pop().filter(|next| !next.range.is_empty())
        {
            visits += 1;
            if visits > MAX_VISITS + body.span / 1024 || loaded > MAX_LOADED + 32 * body.span {
                return Err(ReadError::Malformed("a body is made of too many copies".into()));
            }
            if copies >= LONG_CHAIN {
                self.cache.lock().unwrap().shortcuts.add(first_start, range);
            }
            if let Some((whole, bytes)) =
                known.iter().find(|(whole, _)| whole.start <= range.start && range.end() <= whole.end())
            {
                let from = (range.start - whole.start) as usize;
                visit(BodySource::Known(bytes.clone(), from..from + range.span as usize), &mut loaded)?;
                continue;
            }
            let shortcut = (copies > 0).then(|| self.cache.lock().unwrap().shortcuts.source_of(range)).flatten();
            if let Some(range) = shortcut {
                pending.push(PendingRange { range, first_start, copies: copies + 1 });
                followed += 1;
                continue;
            }
            let page = self.page_with_position(range.start, &mut loaded)?;
            let outside = || ReadError::Malformed("a body lies past the stored pieces".into());
            let (number, held) = page.locate(range.start).ok_or_else(outside)?;
            let from = range.start - held.start;
            let span = range.span.min(held.end() - range.start);
            if span < range.span {
                pending.push(PendingRange::new(Body { start: held.end(), span: range.span - span }));
            }
            let frame = page.frame(number)?;
            if frame.kind == kind::COPY {
                let source = frame.copied().filter(|source| source.end() <= held.start).ok_or_else(outside)?;
                let (first_start, copies) =
                    if span == range.span { (first_start, copies + 1) } else { (range.start, 1) };
                pending.push(PendingRange { range: Body { start: source.start + from, span }, first_start, copies });
                followed += 1;
            } else {
                let range = from as usize..(from + span) as usize;
                let extent = Extent { frame: number, piece: held, range, is_erased: frame.kind == kind::ERASED };
                visit(BodySource::Piece(extent), &mut loaded)?;
            }
        }
        Ok(followed)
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
        let plain = plain.ok_or_else(undecodable)?;
        let size = plain.len();
        *loaded += size as u64;
        Ok(self.cache.lock().unwrap().pieces.put(frame, plain, size))
    }

    /// Reads a body that is exactly one small piece, as most are. Gives None for any other.
    fn read_small(&self, body: Body) -> Result<Option<Vec<u8>>, ReadError> {
        if body.span >= MIN_KEPT_BYTES as u64 {
            return Ok(None);
        }
        let page = self.page_with_position(body.start, &mut 0)?;
        let Some((number, _)) = page.locate(body.start).filter(|(_, held)| *held == body) else { return Ok(None) };
        let frame = page.frame(number)?;
        (frame.kind == kind::PIECE).then(|| piece::decode(frame.payload).ok_or_else(undecodable)).transpose()
    }

    fn assemble(
        &self,
        body: Body,
        mut on_erased: impl FnMut(&mut Vec<u8>) -> Result<(), ReadError>,
    ) -> Result<Vec<u8>, ReadError> {
        if body.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(bytes) = self.read_small(body)? {
            return Ok(bytes);
        }
        let known = self.cache.lock().unwrap().bodies.clone();
        let mut bytes = Vec::with_capacity(body.span.min(16 << 20) as usize);
        let mut is_whole = true;
        let copies = self.walk(body, &known, |part, loaded| {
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
        if copies > 0 && is_whole && (MIN_KEPT_BYTES..=KEPT_BODY_BYTES).contains(&bytes.len()) {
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
        let text = String::from_utf8(self.read_part_marked(body, 0, length)?);
        Ok(text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// The size in bytes. For a tiny body that is erased, its padded size.
    pub fn size(&self, body: Body) -> u64 {
        let tiny = (body.span == piece::PADDED_SPAN as u64).then(|| self.read(body).ok()).flatten();
        tiny.map_or(body.span, |bytes| bytes.len() as u64)
    }
}

fn undecodable() -> ReadError {
    ReadError::Malformed("a piece does not decode to its stated size".into())
}

fn read_range(
    body: Body,
    offset: u64,
    length: u64,
    read: impl Fn(Body) -> Result<Vec<u8>, ReadError>,
) -> Result<Vec<u8>, ReadError> {
    if body.span == piece::PADDED_SPAN as u64 {
        let mut bytes = read(body)?;
        bytes.drain(..bytes.len().min(offset as usize));
        bytes.truncate(length as usize);
        return Ok(bytes);
    }
    let offset = offset.min(body.span);
    read(Body { start: body.start + offset, span: length.min(body.span - offset) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::SigningKey;
    use crate::vocabulary::{Call, EndReason, Op, Origin, Role};
    use crate::write::{Declaration, Opening, Writer};

    #[test]
    fn the_start_of_each_request_is_reached_through_a_few_copies_however_long_the_conversation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let key = SigningKey::from_seed("test", &[1; 32]);
        let writer = Writer::create(&path, Opening::new("test", Origin::Observed), key).unwrap();
        writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed)).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let history: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(30_200).collect();
        for turn in 0..300 {
            writer.begin(None, 1, &Call::new(Op::Model).data(&history[..200 + 100 * turn])).unwrap();
        }
        writer.seal(EndReason::Completed).unwrap();
        let journal = Journal::load(&path).unwrap();
        for step in 1..=300 {
            let start = Body { span: 150, ..journal.step(step).unwrap().intent.call.data };
            assert!(journal.walk(start, &[], |_, _| Ok(())).unwrap() <= 2 * LONG_CHAIN, "step {step}");
            assert_eq!(journal.read(start).unwrap(), history[..150]);
        }
    }
}
