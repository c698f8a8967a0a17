//! The effect handler of an exact replay. Every effect must be the next one in the journal.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use verbatim_format::{Answer, Call};
use verbatim_recorder::component::handler::{EffectHandler, StopCheck};

use super::Execution;

pub(super) struct ExactTape {
    execution: Execution,
    remaining: VecDeque<u64>,
    is_used_up: Arc<AtomicBool>,
}

impl ExactTape {
    pub fn new(execution: Execution) -> Self {
        let remaining: VecDeque<_> = execution.effects().collect();
        Self { execution, is_used_up: Arc::new(remaining.is_empty().into()), remaining }
    }

    /// The next step, if it is a write of this size.
    fn next_write(&mut self, size: u64) -> Option<u64> {
        self.remaining.front().copied().filter(|step| self.execution.write_size(*step) == Some(size))
    }
}

impl EffectHandler for ExactTape {
    fn effect(&mut self, call: Call) -> Result<Answer> {
        let number = self.remaining.pop_front().ok_or_else(|| self.execution.extra(&call))?;
        self.is_used_up.store(self.remaining.is_empty(), Ordering::Relaxed);
        let step = self.execution.journal.step(number)?;
        self.execution.compare(number, &self.execution.recorded_call(&step)?, &call)?;
        self.execution.answer(&step)
    }

    fn tools(&mut self, calls: Vec<Call>) -> Result<Vec<Answer>> {
        calls.into_iter().map(|call| self.effect(call)).collect()
    }

    fn is_write_due(&mut self, size: u64, _: bool) -> bool {
        self.next_write(size).is_some_and(|step| !self.execution.is_failed_last_write(step))
    }

    /// Earlier releases dropped the last write, so it is made only if it is recorded.
    fn admit_last_write(&mut self, size: u64) -> bool {
        self.next_write(size).is_some()
    }

    fn is_first_release(&self) -> bool {
        self.execution.is_first_release()
    }

    fn stop_check(&self) -> StopCheck {
        self.execution.stop_check(self.is_used_up.clone())
    }

    fn end(self: Box<Self>, answer: &Answer) -> Result<()> {
        self.execution.conclude(answer, self.remaining.front().copied())
    }
}
