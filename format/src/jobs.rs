//! Work that spare cores may do ahead of the thread that needs its results in order.
//!
//! That thread does whatever no other has begun, so it never waits for a thread to become free.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Mutex};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The chain is followed on one thread, which cannot keep more than these busy.
const MAX_WORKERS: usize = 4;

/// One core is left for the thread that takes the results. Without a second core there is no pool.
static WORKERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let spare = std::thread::available_parallelism().ok()?.get() - 1;
    let builder = ThreadPoolBuilder::new().num_threads(spare.min(MAX_WORKERS)).thread_name(|_| "journal".into());
    // Rayon would abort. The panic poisons the job's lock, and so reaches the thread that needs the result.
    let builder = builder.panic_handler(|_| ());
    (spare > 0).then(|| builder.build().ok())?
});

/// Its lock is held while its work is done.
struct Job<T> {
    work: Option<Box<dyn FnOnce() -> T + Send>>,
    result: Option<T>,
}

impl<T> Job<T> {
    fn run(&mut self) {
        if let Some(work) = self.work.take() {
            self.result = Some(work());
        }
    }
}

fn run_unless_begun<T>(job: &Mutex<Job<T>>) {
    if let Ok(mut job) = job.try_lock() {
        job.run();
    }
}

/// Jobs in order. Dropping them cancels those that have not begun.
pub(crate) struct Jobs<T>(VecDeque<Arc<Mutex<Job<T>>>>);

impl<T> Default for Jobs<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Send + 'static> Jobs<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds work that is too small to wake another thread for. It must take no lock.
    pub fn push(&mut self, work: impl FnOnce() -> T + Send + 'static) {
        self.0.push_back(Arc::new(Mutex::new(Job { work: Some(Box::new(work)), result: None })));
    }

    /// Adds work, and offers it to the other cores.
    pub fn spawn(&mut self, work: impl FnOnce() -> T + Send + 'static) {
        self.push(work);
        if let Some(workers) = &*WORKERS {
            let job = Arc::downgrade(&self.0[self.len() - 1]);
            workers.spawn(move || job.upgrade().iter().for_each(|job| run_unless_begun(job)));
        }
    }

    pub fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    /// Returns once the job at `index` is done. While another thread has it, this one does later jobs.
    pub fn wait_for(&self, index: usize) {
        for later in self.0.range(index + 1..) {
            if let Ok(mut job) = self.0[index].try_lock() {
                return job.run();
            }
            run_unless_begun(later);
        }
        self.0[index].lock().unwrap().run();
    }

    /// The result of the first job.
    pub fn pop(&mut self) -> Option<T> {
        if !self.is_empty() {
            self.wait_for(0);
        }
        self.0.pop_front()?.lock().unwrap().result.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic]
    fn a_panic_in_a_job_reaches_the_thread_that_needs_its_result() {
        let (sender, receiver) = std::sync::mpsc::channel();
        let mut jobs = Jobs::<()>::default();
        jobs.spawn(move || {
            let _ = sender.send(());
            panic!("the job failed")
        });
        if WORKERS.is_some() {
            let _ = receiver.recv();
        }
        jobs.pop();
    }

    #[test]
    fn results_come_in_order_whoever_does_the_work() {
        let mut rng = fastrand::Rng::with_seed(0);
        let mut jobs = Jobs::default();
        let mut results = Vec::new();
        let work = |number: usize| blake3::hash(&vec![0; number]);
        for number in 0..5000 {
            if rng.u8(..8) == 0 {
                jobs.push(move || work(number))
            } else {
                jobs.spawn(move || work(number))
            }
            match rng.u8(..4) {
                0 => jobs.wait_for(rng.usize(..jobs.len())),
                1 | 2 => results.extend(jobs.pop()),
                _ => (),
            }
        }
        results.extend(std::iter::from_fn(|| jobs.pop()));
        assert!(results.into_iter().eq((0..5000).map(work)));
    }
}
