//! Accounts for every record of a file.

use std::collections::BTreeMap;

use serde::Serialize;
use verbatim_format::{Answer, Call, Journal, Kind, Op, ReadError, WriteError, Writer, text};

/// No tool has this many types of record. Any further types are counted together.
const MAX_TYPES: usize = 200;

/// How many records a session had, how many were not understood, and what was left out.
#[derive(Debug, Default, Serialize)]
pub struct Counts {
    /// Lines of a transcript, interactions of a cassette, or spans, log records and resources of a trace.
    pub records: u64,
    /// The records that are kept unchanged, as steps of kind `unrecognised`.
    pub unrecognised: u64,
    /// The number of unrecognised records of each type.
    pub unrecognised_types: BTreeMap<String, u64>,
    /// The number of each kind of thing that the file holds and no journal does.
    #[serde(skip)]
    pub(super) left_out: BTreeMap<&'static str, u64>,
}

impl Counts {
    /// The counts of an earlier import, whose source had this many records.
    pub(super) fn of(journal: &Journal, records: u64) -> Result<Self, ReadError> {
        let mut counts = Self { records, ..Self::default() };
        for step in 1..=journal.step_count() {
            if journal.outline(step).is_some_and(|outline| outline.kind == Kind::Unrecognised) {
                // The type may have been erased.
                let kind = journal.read(journal.step(step)?.intent.call.target).unwrap_or_default();
                counts.count_unrecognised(&String::from_utf8_lossy(&kind));
            }
        }
        Ok(counts)
    }

    fn count_unrecognised(&mut self, kind: &str) {
        let is_listed = self.unrecognised_types.len() < MAX_TYPES || self.unrecognised_types.contains_key(kind);
        *self.unrecognised_types.entry(if is_listed { kind } else { "other" }.into()).or_default() += 1;
        self.unrecognised += 1;
    }

    /// Writes a record that has no meaning here as a step of its own.
    pub(super) fn keep(
        &mut self,
        writer: &Writer,
        parent: Option<u64>,
        component: u32,
        kind: &str,
        bytes: &[u8],
    ) -> Result<(), WriteError> {
        let kind = text::shorten(kind, 100);
        self.count_unrecognised(&kind);
        let step = writer.begin(parent, component, &Call::new(Op::Unrecognised).target(&*kind).data(bytes))?;
        writer.finish(step, &Answer::default()).map(drop)
    }

    pub(super) fn leave_out(&mut self, what: &'static str, number: usize) {
        if number > 0 {
            *self.left_out.entry(what).or_default() += number as u64;
        }
    }
}
