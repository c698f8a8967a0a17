//! Names a row of the timeline. A model step of an outside process has rows for its prompts and reported calls too.

use verbatim_format::Kind;
use verbatim_inspect::view::{Description, Matches};

use crate::keys::Direction;

/// A row of one step. The variants are in the order in which they are drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// A position among the prompts that first appear in the step's request.
    Prompt(usize),
    #[default]
    Step,
    /// A position among the step's reported calls.
    Call(usize),
}

impl Part {
    /// Lists the rows of a step that has so many prompts and reported calls.
    pub fn all(prompts: usize, calls: usize) -> impl Iterator<Item = Self> {
        (0..prompts).map(Self::Prompt).chain([Self::Step]).chain((0..calls).map(Self::Call))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId {
    pub step: u64,
    pub part: Part,
}

impl RowId {
    /// Whether this row comes after another, when going through the steps in this direction.
    pub fn is_beyond(self, other: Self, direction: Direction) -> bool {
        if direction == Direction::Forward { self > other } else { self < other }
    }
}

impl From<u64> for RowId {
    fn from(step: u64) -> Self {
        Self { step, part: Part::Step }
    }
}

/// Returns the prompts that have no step of their own, and so get rows.
pub fn prompt_rows(step: &Description) -> &[String] {
    if step.kind == Kind::Model { &step.prompts } else { &[] }
}

/// Lists the rows of a step that match a filter, in order.
pub fn matching_parts(matches: Matches) -> Vec<Part> {
    let prompts = matches.prompts.into_iter().map(Part::Prompt);
    prompts.chain(matches.step.then_some(Part::Step)).chain(matches.calls.into_iter().map(Part::Call)).collect()
}
