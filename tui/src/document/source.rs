//! The bytes of a block: in memory, or read from the journal a window at a time.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use verbatim_format::{Body, Journal, ReadError};

pub enum BlockBytes {
    Memory(Vec<u8>),
    /// Bodies in the journal, each with the range of offsets that it covers.
    Stored(Arc<Journal>, Vec<(Range<u64>, Body)>),
}

impl BlockBytes {
    pub fn stored(journal: &Arc<Journal>, parts: &[Body]) -> Self {
        let mut end = 0;
        let placed = parts.iter().map(|part| {
            let start = end;
            end += journal.size(*part);
            (start..end, *part)
        });
        Self::Stored(journal.clone(), placed.collect())
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Stored(_, parts) => parts.last().map_or(0, |(range, _)| range.end),
        }
    }

    /// Reads the part of the range that exists.
    pub fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>, ReadError> {
        let end = range.end.min(self.size());
        let start = range.start.min(end);
        let (journal, parts) = match self {
            Self::Memory(bytes) => return Ok(bytes[start as usize..end as usize].into()),
            Self::Stored(journal, parts) => (journal, parts),
        };
        let mut bytes = Vec::new();
        let first = parts.partition_point(|(held, _)| held.end <= start);
        for (held, part) in parts[first..].iter().take_while(|(held, _)| held.start < end) {
            let from = start.max(held.start) - held.start;
            read_exactly(journal, *part, from, end.min(held.end) - held.start - from, &mut bytes)?;
        }
        Ok(bytes.into())
    }
}

/// Reads part of a body. Erased bytes are replaced by as many bytes of a marker, so that offsets stay valid.
fn read_exactly(journal: &Journal, body: Body, from: u64, length: u64, into: &mut Vec<u8>) -> Result<(), ReadError> {
    const MARK: &[u8] = b"[erased]";
    for extent in journal.extents(Body { start: body.start + from, span: length })? {
        if extent.is_erased {
            into.extend(extent.range.map(|offset| MARK[offset % MARK.len()]));
        } else {
            let piece = journal.read_piece(extent.frame)?;
            let cut = || ReadError::Malformed("a padded piece is shared or cut".into());
            into.extend_from_slice(piece.get(extent.range).ok_or_else(cut)?);
        }
    }
    Ok(())
}
