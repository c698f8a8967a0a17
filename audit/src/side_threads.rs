//! Makes the summary and finds flows on threads of their own, while the walk judges. No verdict rests on either.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread::Scope;
use std::time::Duration;

use verbatim_format::{Journal, Outline};

use super::Progress;
use super::flows::Flows;
use super::summary::{Collector, JudgedStep};

/// Steps are handed over together, since waking a thread costs more than most steps do.
const BATCH_STEPS: usize = 256;
const WAITING_BATCHES: usize = 8;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(20);

type Batch = Vec<(Outline, Option<JudgedStep>)>;

/// The threads stop soon after this is dropped.
pub(super) struct SideThreads<'a> {
    batch: Batch,
    /// The steps whose data is to be looked for in requests.
    reads: Vec<u64>,
    batches: Option<SyncSender<Batch>>,
    /// It has no bound, so that the walk goes on while the requests are sampled. It holds at most a number a step.
    lists_of_reads: Option<Sender<Vec<u64>>>,
    collector: Receiver<Collector<'a>>,
    flows: Receiver<Flows>,
    is_cancelled: &'a AtomicBool,
}

impl<'a> SideThreads<'a> {
    /// Flows are looked for in the first `steps` steps of `journal`.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        mut collector: Collector<'a>,
        journal: Journal,
        steps: u64,
        is_cancelled: &'a AtomicBool,
    ) -> Self
    where
        'a: 'scope,
    {
        let is_wanted = move || !is_cancelled.load(Ordering::Relaxed);
        let (batches, waiting) = mpsc::sync_channel::<Batch>(WAITING_BATCHES);
        let (send_collector, collected) = mpsc::channel();
        scope.spawn(move || {
            for (outline, judged) in waiting.into_iter().flatten().take_while(|_| is_wanted()) {
                collector.add(&outline, judged);
            }
            let _ = send_collector.send(collector);
        });
        let (lists_of_reads, waiting) = mpsc::channel::<Vec<u64>>();
        let (send_flows, flows) = mpsc::channel();
        scope.spawn(move || {
            let mut progress = |_, _| if is_wanted() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
            let ControlFlow::Continue(mut flows) = Flows::of_requests(&journal, steps, &mut progress) else { return };
            waiting.into_iter().flatten().take_while(|_| is_wanted()).for_each(|step| flows.follow(&journal, step));
            let _ = send_flows.send(flows);
        });
        Self {
            batch: Batch::new(),
            reads: Vec::new(),
            batches: Some(batches),
            lists_of_reads: Some(lists_of_reads),
            collector: collected,
            flows,
            is_cancelled,
        }
    }

    /// Takes the next step. `judged` is None if the walk had no need to read it.
    pub fn add(&mut self, outline: Outline, judged: Option<JudgedStep>) {
        // A reply can be large, so a batch holds at most one.
        let has_reply = judged.as_ref().is_some_and(|judged| judged.answer.is_some());
        self.batch.push((outline, judged));
        if has_reply || self.batch.len() == BATCH_STEPS {
            self.hand_over();
        }
    }

    /// Queues a step, so that later requests are searched for the data that it read.
    pub fn follow(&mut self, step: u64) {
        self.reads.push(step);
    }

    /// Sending fails only if a thread has panicked, which its scope then reports.
    fn hand_over(&mut self) {
        if let Some(lists) = self.lists_of_reads.as_ref().filter(|_| !self.reads.is_empty()) {
            let _ = lists.send(std::mem::take(&mut self.reads));
        }
        if let Some(batches) = &self.batches {
            let next = Batch::with_capacity(self.batch.len());
            let _ = batches.send(std::mem::replace(&mut self.batch, next));
        }
    }

    /// Waits until both threads have taken all the steps.
    pub fn finish(mut self, steps: u64, progress: Progress) -> ControlFlow<(), (Collector<'a>, Flows)> {
        self.hand_over();
        self.batches = None;
        self.lists_of_reads = None;
        ControlFlow::Continue((wait(&self.collector, steps, progress)?, wait(&self.flows, steps, progress)?))
    }
}

impl Drop for SideThreads<'_> {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

fn wait<T>(result: &Receiver<T>, steps: u64, progress: Progress) -> ControlFlow<(), T> {
    loop {
        match result.recv_timeout(PROGRESS_INTERVAL) {
            Ok(result) => return ControlFlow::Continue(result),
            Err(RecvTimeoutError::Timeout) => progress(steps, steps)?,
            // The thread has panicked. Its scope panics too, so this is never taken for a cancellation.
            Err(RecvTimeoutError::Disconnected) => return ControlFlow::Break(()),
        }
    }
}
