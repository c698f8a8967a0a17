//! Which of a session's conversations a step belongs to.

use std::collections::HashMap;

use serde::Serialize;
use verbatim_format::{Kind, Origin, Outline, ReadError};

use super::View;

/// How an importer begins the name of a subagent's component.
const SUBAGENT: &str = "subagent";

/// One of a session's conversations. For an outside process, this is what its traffic says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Branch {
    /// The conversation with the person, and every step that is in no conversation.
    #[default]
    Main,
    /// The agent asked the model something for itself, such as a title or a summary.
    Background,
    /// The agent gave a task to another.
    Subagent {
        /// What the agent calls it, which may be empty.
        name: String,
        /// The step that has or lists the call which started it, if that is known.
        started_at: Option<u64>,
        /// Its own first step, which tells it from any other subagent.
        first_step: u64,
    },
}

impl Branch {
    /// Whether it is the conversation with the person.
    pub fn is_main(&self) -> bool {
        *self == Self::Main
    }

    /// Its name in a listing, unless it is the main one. Control characters are escaped.
    pub fn label(&self) -> Option<String> {
        match self {
            Self::Main => None,
            Self::Background => Some("background".into()),
            Self::Subagent { name, .. } => Some(format!("{SUBAGENT} {}", super::one_line(name, 40)).trim_end().into()),
        }
    }
}

/// The branches of a transcript, in which each subagent is a component.
#[derive(Default)]
pub(super) struct ComponentBranches {
    scanned: u64,
    branches: HashMap<u32, Branch>,
}

impl View<'_> {
    pub(super) fn origin_of(&self, step: u64) -> Option<Origin> {
        Some(self.journal.component(self.journal.outline(step)?.component)?.origin)
    }

    /// The conversation that a step belongs to. It reads no later step.
    pub fn branch(&mut self, step: u64) -> Result<Branch, ReadError> {
        let outline = self.journal.outline(step).ok_or(ReadError::NoStep(step))?;
        if outline.kind == Kind::Exchange && self.kind(&outline)? == Kind::Model {
            return self.branch_of_exchange(step);
        }
        if self.origin_of(step) != Some(Origin::Imported) {
            return Ok(Branch::Main);
        }
        while !self.components.branches.contains_key(&outline.component) && self.components.scanned < step {
            self.components.scanned += 1;
            let next = self.journal.outline(self.components.scanned);
            if let Some(first) = next.filter(|next| !self.components.branches.contains_key(&next.component)) {
                let branch = self.branch_beginning_with(&first);
                self.components.branches.insert(first.component, branch);
            }
        }
        Ok(self.components.branches.get(&outline.component).cloned().unwrap_or_default())
    }

    fn branch_beginning_with(&self, first: &Outline) -> Branch {
        let name = self.journal.component(first.component).map(|component| component.name).unwrap_or_default();
        let is_tool = |step: &u64| self.journal.outline(*step).is_some_and(|outline| outline.kind == Kind::Tool);
        let started_at = first.parent.filter(is_tool);
        if started_at.is_none() && !name.starts_with(SUBAGENT) {
            return Branch::Main;
        }
        Branch::Subagent { name: name.trim_start_matches(SUBAGENT).trim().into(), started_at, first_step: first.step }
    }
}
