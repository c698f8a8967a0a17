//! A background thread that answers requests. A new request replaces the one that is waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

/// A request's number, with an answer to it, or with `None` once the request is finished.
type Reply<A> = (u64, Option<A>);

pub struct Worker<Q, A> {
    requests: Sender<(u64, Q)>,
    replies: Receiver<Reply<A>>,
    newest: Arc<AtomicU64>,
    is_busy: bool,
}

/// The worker thread's side of the channels.
pub struct WorkerContext<Q, A> {
    requests: Receiver<(u64, Q)>,
    replies: Sender<Reply<A>>,
    newest: Arc<AtomicU64>,
    current: u64,
}

impl<Q: Send + 'static, A: Send + 'static> Worker<Q, A> {
    pub fn spawn(work: impl FnOnce(WorkerContext<Q, A>) + Send + 'static) -> Self {
        let (requests, inbox) = channel();
        let (outbox, replies) = channel();
        let newest = Arc::<AtomicU64>::default();
        let context = WorkerContext { requests: inbox, replies: outbox, newest: newest.clone(), current: 0 };
        std::thread::spawn(move || work(context));
        Self { requests, replies, newest, is_busy: false }
    }
}

impl<Q, A> Worker<Q, A> {
    pub fn ask(&mut self, request: Q) {
        let number = self.newest.fetch_add(1, Ordering::Relaxed) + 1;
        self.is_busy = self.requests.send((number, request)).is_ok();
    }

    pub fn cancel(&mut self) {
        self.newest.fetch_add(1, Ordering::Relaxed);
        self.is_busy = false;
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Takes the answers that have arrived for the newest request.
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

impl<Q, A> WorkerContext<Q, A> {
    /// Finishes the current request and waits for another. Returns `None` once the worker is dropped.
    pub fn next(&mut self) -> Option<Q> {
        self.replies.send((self.current, None)).ok()?;
        let first = self.requests.recv().ok()?;
        let (number, request) = self.requests.try_iter().last().unwrap_or(first);
        self.current = number;
        Some(request)
    }

    /// Whether the current request was replaced or cancelled.
    pub fn is_stale(&self) -> bool {
        self.newest.load(Ordering::Relaxed) != self.current
    }

    pub fn answer(&self, answer: A) {
        let _ = self.replies.send((self.current, Some(answer)));
    }
}
