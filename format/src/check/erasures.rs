//! Pairs erased pieces with the notes that account for them.

use std::collections::HashMap;

use super::report::{Erasure, Place, Problem, ProblemKind};
use crate::frame::{Leaf, MAX_ERASED};
use crate::text;
use crate::trailer::Note;
use crate::vocabulary::Digest;

/// How many characters of a note's reason a report keeps.
const REASON_LENGTH: usize = 500;

#[derive(Default)]
pub(super) struct ErasedPieces {
    /// The span of each piece that no note has named yet.
    unnamed: HashMap<Digest, u32>,
    count: usize,
    first: Option<Place>,
}

impl ErasedPieces {
    pub fn add(&mut self, leaf: &Leaf, place: Place) -> Result<(), String> {
        self.count += 1;
        if self.count > MAX_ERASED {
            return Err(format!("more than {MAX_ERASED} pieces are erased"));
        }
        self.unnamed.insert(leaf.digest, leaf.span);
        self.first.get_or_insert(place);
        Ok(())
    }

    /// Accounts for the pieces that a note names. A piece belongs to the first note that names it.
    pub fn name(&mut self, note: Note) -> Erasure {
        let spans = note.pieces.iter().filter_map(|digest| self.unnamed.remove(digest));
        let (pieces, bytes) = spans.fold((0, 0), |(pieces, bytes), span| (pieces + 1, bytes + u64::from(span)));
        let reason = text::shorten(&note.reason, REASON_LENGTH).into();
        Erasure {
            signer: note.signer,
            trusted: false,
            time: note.time,
            reason,
            pieces,
            bytes,
            component: note.component,
            contents: 0,
        }
    }

    /// Where bytes are missing and no note says why. Notes come last, so this holds only at the end of the file.
    pub fn unexplained(&self) -> Option<Problem> {
        let place = self.first.filter(|_| !self.unnamed.is_empty())?;
        let cause = format!("{} erased with no signed note", text::count(self.unnamed.len() as u64, "piece"));
        Some(ProblemKind::Erasure.at(place, cause))
    }
}
