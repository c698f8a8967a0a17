//! An instance's time, and its share of the journal.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use verbatim_format::{Answer, Call, Limits, Op};

use crate::component::handler::{Stop, StopCheck};

/// The approximate size of a step's records, without its bodies.
const STEP_SIZE: usize = 128;

pub(super) struct Budget {
    deadline: Arc<Mutex<Instant>>,
    interrupt: CancellationToken,
    journal_left: u64,
    /// Whether the instance has been stopped, and only its last write is to come.
    is_lifted: bool,
    last_model_request: Vec<u8>,
}

fn due_stop(deadline: &Mutex<Instant>, interrupt: &CancellationToken) -> Option<Stop> {
    if interrupt.is_cancelled() {
        return Some(Stop::Interrupted);
    }
    (Instant::now() >= *deadline.lock().unwrap()).then_some(Stop::Time)
}

impl Budget {
    pub fn new(limits: &Limits, interrupt: CancellationToken) -> Self {
        let deadline = Arc::new(Mutex::new(Instant::now() + Duration::from_millis(limits.time)));
        Self { deadline, interrupt, journal_left: limits.journal, is_lifted: false, last_model_request: Vec::new() }
    }

    pub fn stop_check(&self) -> StopCheck {
        let deadline = self.deadline.clone();
        let interrupt = self.interrupt.clone();
        Box::new(move || due_stop(&deadline, &interrupt))
    }

    pub fn lift(&mut self) {
        self.is_lifted = true;
    }

    pub fn admit(&mut self, call: &Call) -> Result<(), Stop> {
        if self.is_lifted {
            return Ok(());
        }
        due_stop(&self.deadline, &self.interrupt).map_or(Ok(()), Err)?;
        let mut size = STEP_SIZE + call.target.len() + call.detail.len() + call.data.len();
        match &call.op {
            // History that is sent again is not counted, because the journal stores it only once.
            Op::Model => {
                let blocks = call.data.chunks(1024).zip(self.last_model_request.chunks(1024));
                size -= blocks.take_while(|(new, old)| new == old).map(|(new, _)| new.len()).sum::<usize>();
                self.last_model_request.clone_from(&call.data);
            }
            Op::Poll { waits, .. } => size += 16 * waits.len(),
            _ => {}
        }
        self.journal_left = self.journal_left.checked_sub(size as u64).ok_or(Stop::Journal)?;
        Ok(())
    }

    pub fn count(&mut self, answer: &Answer) {
        let size = answer.data.len() + answer.detail.len() + answer.message.len();
        self.journal_left = self.journal_left.saturating_sub(size as u64);
    }

    /// Runs `work` without counting its time against the instance.
    pub fn pause<T>(&self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let done = work();
        *self.deadline.lock().unwrap() += began.elapsed();
        done
    }

    pub fn wait<T>(&self, runtime: &Handle, event: impl Future<Output = T>) -> Result<T, Stop> {
        let deadline = (*self.deadline.lock().unwrap()).into();
        let in_time = async { tokio::time::timeout_at(deadline, event).await.map_err(|_| Stop::Time) };
        runtime.block_on(self.interrupt.run_until_cancelled(in_time)).unwrap_or(Err(Stop::Interrupted))
    }
}
