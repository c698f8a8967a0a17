//! Puts the parent's calls on a fork's journal, marked as inherited.
//!
//! They lie beneath a copy of their own process, with its declaration and its sandbox, so that the audit judges them by
//! the grants that they were made under.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use verbatim_format::{Answer, Declaration, Journal, Kind, Op, Writer};

use crate::contained::session::sandbox_of;

/// No call of a command or its tools lies deeper.
const MAX_DEPTH: usize = 16;

pub(super) struct CallCopier {
    journal: Arc<Journal>,
    writer: Arc<Writer>,
    /// The new number of each of the parent's components and steps.
    components: BTreeMap<u32, u32>,
    steps: BTreeMap<u64, u64>,
}

impl CallCopier {
    pub fn new(journal: Arc<Journal>, writer: Arc<Writer>) -> Self {
        Self { journal, writer, components: BTreeMap::new(), steps: BTreeMap::new() }
    }

    /// Copies a step once, after the steps above it.
    pub fn copy(&mut self, number: u64) -> Result<u64> {
        if let Some(own) = self.steps.get(&number) {
            return Ok(*own);
        }
        let journal = self.journal.clone();
        let depth = std::iter::successors(Some(number), |step| journal.outline(*step)?.parent).take(MAX_DEPTH).count();
        ensure!(depth < MAX_DEPTH, "its steps are nested more deeply than any session's");
        let step = journal.step(number)?;
        let component = self.component(step.intent.component)?;
        let parent = step.intent.parent.map(|parent| self.copy(parent)).transpose()?;
        let own = self.writer.begin_stored(parent, component, step.intent.call.clone(), true)?;
        self.steps.insert(number, own);
        let is_process = step.intent.call.op == Op::Process;
        let is_evidence = |child: &u64| {
            journal
                .outline(*child)
                .is_some_and(|child| matches!(child.kind, Kind::Approval | Kind::Mcp) && child.status.is_some())
        };
        let children = match is_process {
            true => Vec::from_iter(sandbox_of(&journal, number)),
            false => journal.children(Some(number)).into_iter().filter(is_evidence).collect(),
        };
        // An approval must precede any trace of what it approved.
        children.into_iter().try_for_each(|child| self.copy(child).map(drop))?;
        for fact in &step.facts {
            self.writer.fact(own, fact.kind, &journal.read_marked(fact.value)?)?;
        }
        if is_process {
            // How the parent's process ended is not part of the fork.
            self.writer.finish(own, &Answer::default())?;
        } else {
            step.chunks.iter().try_for_each(|chunk| self.writer.chunk_stored(own, chunk.data))?;
            self.writer.finish_stored(own, step.answer().context("the step has no outcome")?.clone())?;
        }
        Ok(own)
    }

    /// Declares one of the parent's processes once, with the approval of its loading.
    fn component(&mut self, id: u32) -> Result<u32> {
        if let Some(own) = self.components.get(&id) {
            return Ok(*own);
        }
        let journal = self.journal.clone();
        let component = journal.component(id).context("a step's component is not declared")?;
        let grants = journal.read_grants(&component)?;
        let declaration = Declaration::outside(&component.name, component.role, component.origin);
        let own = self.writer.declare(Declaration { grants: grants.as_ref(), ..declaration })?;
        self.components.insert(id, own);
        let top = journal.children(None).into_iter().filter_map(|step| journal.outline(step));
        for load in top.filter(|step| step.kind == Kind::Load && step.component == id) {
            self.copy(load.step)?;
        }
        Ok(own)
    }
}
