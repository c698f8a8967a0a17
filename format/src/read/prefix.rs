//! The signed start of a journal, which a fork carries as its parent.

use super::error::ReadError;
use super::journal::Journal;
use crate::frame::{self, Chain, kind};
use crate::vocabulary::{Parent, Record};
use crate::{cbor, trailer};

impl Journal {
    /// The frames up to the first checkpoint that covers `frame`, and the notes for what is erased in them.
    pub fn signed_prefix(&self, frame: u64, step: u64) -> Result<(Parent, Vec<u8>), ReadError> {
        let findings = self.findings.read().unwrap().clone();
        let start = findings.start.filter(|_| findings.proven.frame > 0);
        let start = start.ok_or_else(|| ReadError::Malformed("nothing in it is signed".into()))?;
        if findings.ancestors.len() >= frame::MAX_FORK_DEPTH {
            return Err(ReadError::Malformed(format!(
                "forks cannot be nested more than {} deep",
                frame::MAX_FORK_DEPTH
            )));
        }
        let own_frames = start.parent.map_or(0, |parent| parent.frames) + 1;
        let needed = frame.min(findings.proven.frame - 1);
        let mut bytes = Vec::new();
        let mut frames = 0;
        let mut chain = Chain::default();
        let mut is_done = false;
        let mut unnamed = std::collections::HashSet::new();
        let has_erased_code = findings.erasures.iter().any(|erasure| erasure.component.is_some());
        self.for_each_frame(|number, frame| {
            let leaf = frame.leaf().ok_or(ReadError::Changed)?;
            let note = (frame.kind == kind::NOTE).then(|| trailer::Note::open(frame.payload)).flatten();
            let erased_contents = note.as_ref().and_then(|note| note.contents.as_ref());
            let erases_contents = erased_contents.is_some_and(|contents| contents.session == start.session);
            let named = note.map_or(0, |note| {
                note.pieces.iter().chain(&note.component).filter(|piece| unnamed.remove(*piece)).count()
            });
            if is_done && named == 0 && !erases_contents {
                return Ok(());
            }
            frame.append_to(&mut bytes);
            frames += 1;
            if frame.kind == kind::ERASED {
                unnamed.insert(leaf.digest);
            }
            if has_erased_code
                && number >= own_frames
                && frame.kind == kind::RECORD
                && let Some(Record::Component(component)) = cbor::decode(frame.payload)
            {
                unnamed.extend(component.digest);
            }
            if !is_done && (number == 0 || number >= own_frames) {
                chain.push(&leaf);
                is_done = number >= needed && matches!(frame.kind, kind::CHECKPOINT | kind::SEAL);
            }
            Ok::<_, ReadError>(())
        })?;
        Ok((Parent { session: start.session, frames, head: chain.head, step }, bytes))
    }
}
