//! What a journal carries besides its own steps: a fork's ancestors, and pieces that no record names.

use std::collections::BTreeMap;

use super::error::ReadError;
use super::index::Index;
use super::journal::Journal;
use crate::cbor;
use crate::check::RecordRules;
use crate::frame::kind;
use crate::vocabulary::{Body, Record, Start};

impl Journal {
    /// The sessions whose frames a fork carries, its parent first, each with its own step numbers. They are only for
    /// reading: the [`report`](Self::report) of each is about the whole file. The journal must be loaded.
    pub fn ancestors(&self) -> Result<Vec<Journal>, ReadError> {
        let mut ancestors = Vec::new();
        let mut parent = self.start().and_then(|start| start.parent);
        let checked = self.findings.read().unwrap().ancestors.len() as u64;
        // Each parent's frames come right after the start frame of its fork.
        for first in 1..=checked {
            let Some(named) = parent else { break };
            let page = self.page_with_frame(first, &mut 0)?;
            let start: Start = cbor::decode(page.frame(first)?.payload).ok_or(ReadError::Changed)?;
            parent = start.parent.clone();
            let inner_frames = parent.as_ref().map_or(0, |parent| parent.frames);
            let index = self.index_of(inner_frames.saturating_add(first + 1), named.frames.saturating_add(first))?;
            ancestors.push(self.with_session(start, index));
        }
        Ok(ancestors)
    }

    /// Indexes the records from one frame to just before another, as far as they are coherent.
    fn index_of(&self, mut from: u64, to: u64) -> Result<Index, ReadError> {
        let mut index = self.index.read().unwrap().without_records();
        let mut rules = RecordRules::default();
        while from < to {
            let page = self.page_with_frame(from, &mut 0)?;
            let wanted = from..to;
            for (number, frame) in page.frames().filter(|(number, _)| wanted.contains(number)) {
                from = number + 1;
                if frame.kind == kind::RECORD {
                    match cbor::decode(frame.payload) {
                        Some(record) if rules.accept(&record, index.run, number).is_ok() => {
                            index.add(record, number as u32);
                        }
                        _ => return Ok(index),
                    }
                }
            }
            // The file ends inside the parent.
            if from == wanted.start {
                break;
            }
        }
        Ok(index)
    }

    /// The frame numbers of the pieces that no record names in full, as when a recorder crashed between the two.
    pub fn unnamed_pieces(&self) -> Result<Vec<u64>, ReadError> {
        let mut unnamed = BTreeMap::new();
        let mut run = 0;
        self.for_each_frame(|number, frame| {
            let held = Body { start: run, span: frame.span().ok_or(ReadError::Changed)?.into() };
            run = held.end();
            if frame.kind == kind::PIECE {
                unnamed.insert(held.start, (held.end(), number));
            }
            let record = (frame.kind == kind::RECORD).then(|| cbor::decode::<Record>(frame.payload)).flatten();
            for body in record.iter().flat_map(Record::bodies) {
                let inside = unnamed.range(body.start..body.end()).filter(|(_, (end, _))| *end <= body.end());
                for start in inside.map(|(start, _)| *start).collect::<Vec<_>>() {
                    unnamed.remove(&start);
                }
            }
            Ok::<_, ReadError>(())
        })?;
        Ok(unnamed.into_values().map(|(_, number)| number).collect())
    }
}
