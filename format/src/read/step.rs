//! The records of one step.

use crate::vocabulary::{Answer, Body, Chunk, Fact, FactKind, Intent, Outcome};

/// Everything recorded about one step.
#[derive(Clone, Debug)]
pub struct Step {
    /// The call, as recorded before it was made.
    pub intent: Intent,
    /// What the host saw while it made the call.
    pub facts: Vec<Fact>,
    /// The streamed response, in order.
    pub chunks: Vec<Chunk>,
    /// How it ended, if that was recorded.
    pub outcome: Option<Outcome>,
}

impl Step {
    /// The answer, if the step has an outcome.
    pub fn answer(&self) -> Option<&Answer<Body>> {
        self.outcome.as_ref().map(|outcome| &outcome.answer)
    }

    /// The values of its facts of one kind.
    pub fn facts(&self, kind: FactKind) -> impl Iterator<Item = Body> {
        self.facts.iter().filter(move |fact| fact.kind == kind).map(|fact| fact.value)
    }
}
