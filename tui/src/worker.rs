//! A thread that answers questions. The newest question replaces the one that is waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

/// Questions are numbered. No answer means that the question is finished.
type Reply<A> = (u64, Option<A>);

pub struct Worker<Q, A> {
    questions: Sender<(u64, Q)>,
    replies: Receiver<Reply<A>>,
    newest: Arc<AtomicU64>,
    is_busy: bool,
}

/// The thread's end.
pub struct Desk<Q, A> {
    questions: Receiver<(u64, Q)>,
    replies: Sender<Reply<A>>,
    newest: Arc<AtomicU64>,
    current: u64,
}

impl<Q: Send + 'static, A: Send + 'static> Worker<Q, A> {
    pub fn spawn(work: impl FnOnce(Desk<Q, A>) + Send + 'static) -> Self {
        let ((questions, inbox), (outbox, replies), newest) = (channel(), channel(), Arc::<AtomicU64>::default());
        let desk = Desk { questions: inbox, replies: outbox, newest: newest.clone(), current: 0 };
        std::thread::spawn(move || work(desk));
        Self { questions, replies, newest, is_busy: false }
    }
}

impl<Q, A> Worker<Q, A> {
    pub fn ask(&mut self, question: Q) {
        let number = self.newest.fetch_add(1, Ordering::Relaxed) + 1;
        self.is_busy = self.questions.send((number, question)).is_ok();
    }

    pub fn cancel(&mut self) {
        self.newest.fetch_add(1, Ordering::Relaxed);
        self.is_busy = false;
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// What has come for the newest question.
    pub fn answers(&mut self) -> Vec<A> {
        let newest = self.newest.load(Ordering::Relaxed);
        let replies: Vec<_> = self.replies.try_iter().filter(|(number, _)| *number == newest).collect();
        self.is_busy &= replies.iter().all(|(_, answer)| answer.is_some());
        replies.into_iter().filter_map(|(_, answer)| answer).collect()
    }
}

impl<Q, A> Drop for Worker<Q, A> {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl<Q, A> Desk<Q, A> {
    /// Finishes the current question and waits for another. None once the worker is dropped.
    pub fn next(&mut self) -> Option<Q> {
        self.replies.send((self.current, None)).ok()?;
        let first = self.questions.recv().ok()?;
        let (number, question) = self.questions.try_iter().last().unwrap_or(first);
        self.current = number;
        Some(question)
    }

    /// Nobody waits for the answer any more.
    pub fn is_stale(&self) -> bool {
        self.newest.load(Ordering::Relaxed) != self.current
    }

    pub fn answer(&self, answer: A) {
        let _ = self.replies.send((self.current, Some(answer)));
    }
}
