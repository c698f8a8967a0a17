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

    fn next_write_size(&mut self) -> Option<u64> {
        self.execution.write_size(*self.remaining.front()?)
    }

    /// Earlier releases dropped the last write, so it is made only if it is recorded.
    fn admit_last_write(&mut self, size: u64) -> bool {
        self.next_write_size() == Some(size)
    }

    fn stop_check(&self) -> StopCheck {
        self.execution.stop_check(self.is_used_up.clone())
    }

    fn end(self: Box<Self>, answer: &Answer) -> Result<()> {
        self.execution.conclude(answer, self.remaining.front().copied())
    }
}
