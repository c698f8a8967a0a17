//! Puts steps of the parent on the new journal, marked as inherited and under the parent's own declarations.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use verbatim_format::{Declaration, Fact, ReadError, Step, Writer};

use super::Plan;
use super::barrier::CatchUpBarrier;
use super::changes::SpecChanges;

/// Copies steps from the parent's journal to the fork's.
pub(super) struct StepCopier {
    pub plan: Plan,
    pub changes: SpecChanges,
    pub writer: Arc<Writer>,
    pub barrier: Arc<CatchUpBarrier>,
    /// Maps a component's number in the parent's journal to its number in the new one.
    declared: Mutex<BTreeMap<u32, u32>>,
}

impl StepCopier {
    pub fn new(plan: Plan, changes: SpecChanges, writer: Arc<Writer>) -> Self {
        Self { plan, changes, writer, barrier: Arc::default(), declared: Mutex::default() }
    }

    /// Declares one of the parent's components in the new journal, once, and gives its number there.
    pub fn component(&self, id: u32) -> Result<u32> {
        let journal = &self.plan.journal;
        let mut declared = self.declared.lock().unwrap();
        if let Some(own) = declared.get(&id) {
            return Ok(*own);
        }
        let component = journal.component(id).context("a step's component is not declared")?;
        let code = match journal.read_code(&component) {
            Err(ReadError::Erased) => None,
            code => code?,
        };
        let name = &component.name;
        let role = component.role;
        let origin = component.origin;
        let digest = component.digest;
        let code = &code.unwrap_or_default();
        let grants = journal.read_grants(&component)?;
        let own = self.writer.declare(Declaration { name, role, origin, digest, code, grants: grants.as_ref() })?;
        Ok(*declared.entry(id).or_insert(own))
    }

    /// Copies a step's intent, and gives its new number.
    pub fn begin(&self, step: &Step, parent: Option<u64>) -> Result<u64> {
        Ok(self.writer.begin_stored(parent, self.component(step.intent.component)?, step.intent.call.clone(), true)?)
    }

    /// Copies the facts of a step and the finished steps beneath it.
    pub fn copy_evidence(&self, step: &Step, own: u64) -> Result<()> {
        let journal = &self.plan.journal;
        // Children are copied first, because an approval must precede any trace of what it approved.
        for child in journal.children(Some(step.intent.step)).into_iter().filter(|child| self.plan.is_settled(*child)) {
            self.copy(child, Some(own))?;
        }
        // Facts are copied by value, because they may lie after the parent's frames that the fork carries.
        for Fact { kind, value, .. } in &step.facts {
            self.writer.fact(own, *kind, &journal.read_marked(*value)?)?;
        }
        Ok(())
    }

    /// Copies the evidence, chunks and outcome of a step whose intent has been copied as `own`.
    pub fn finish(&self, step: &Step, own: u64) -> Result<()> {
        self.copy_evidence(step, own)?;
        step.chunks.iter().try_for_each(|chunk| self.writer.chunk_stored(own, chunk.data))?;
        Ok(self.writer.finish_stored(own, step.answer().context("the step has no outcome")?.clone())?)
    }

    pub fn copy(&self, number: u64, parent: Option<u64>) -> Result<()> {
        const MAX_DEPTH: usize = 16;
        let journal = &self.plan.journal;
        let depth = std::iter::successors(Some(number), |step| journal.outline(*step)?.parent).take(MAX_DEPTH).count();
        anyhow::ensure!(depth < MAX_DEPTH, "its steps are nested more deeply than any session's");
        let step = journal.step(number)?;
        self.finish(&step, self.begin(&step, parent)?)
    }
}
