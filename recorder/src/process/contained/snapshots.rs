//! Takes a session's snapshots off the runtime's threads, one at a time.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, bail};
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};
use verbatim_format::{Grants, Home};
use verbatim_snapshot::{Moment, Snapshotter};

use super::party::ContainedProcess;
use crate::os::Signals;

/// Is given the number of paths that the first scan has seen so far. It is dropped before the command starts.
pub type ScanProgress = Box<dyn Fn(u64) + Send + Sync>;

/// The snapshots of one session. Their steps lie beneath the agent's process.
pub(crate) struct SessionSnapshots {
    home: Home,
    process: Arc<ContainedProcess>,
    /// Those of every contained process in the session.
    grants: Vec<Grants>,
    /// How many model requests have asked for a scan.
    requested: AtomicU64,
    state: Arc<Mutex<ScanState>>,
}

#[derive(Default)]
struct ScanState {
    /// It is there from the first snapshot until the last.
    snapshotter: Option<Snapshotter>,
    /// How many requests had asked when the latest scan began.
    served: u64,
}

impl SessionSnapshots {
    pub fn new(home: &Home, process: Arc<ContainedProcess>, grants: Vec<Grants>) -> Arc<Self> {
        Arc::new(Self { home: home.clone(), process, grants, requested: 0.into(), state: Arc::default() })
    }

    /// Takes the first snapshot, without the paths that the sandbox hides. A signal ends the wait for it.
    pub async fn start(
        self: &Arc<Self>,
        hidden: &[String],
        progress: ScanProgress,
        signals: &mut Signals,
    ) -> Result<()> {
        let this = self.clone();
        let hidden: Vec<_> = hidden.iter().map(PathBuf::from).collect();
        let scanning = spawn_blocking(move || {
            let mut snapshotter = Snapshotter::new(&this.home, &this.grants.iter().collect::<Vec<_>>(), &hidden)?;
            this.record(&mut snapshotter, Moment::Start, &*progress).map(|_| snapshotter)
        });
        let snapshotter = tokio::select! {
            biased;
            scanned = scanning => scanned??,
            _ = signals.next() => bail!("the session was interrupted before its command started"),
        };
        self.state.lock().await.snapshotter = Some(snapshotter);
        Ok(())
    }

    /// Starts a task that ends once a scan has been made that began after this call. Requests that wait share one.
    pub fn at_model_request(self: &Arc<Self>) -> JoinHandle<()> {
        let this = self.clone();
        let number = self.requested.fetch_add(1, Ordering::SeqCst) + 1;
        tokio::spawn(async move {
            let mut state = this.state.clone().lock_owned().await;
            if state.served < number {
                state.served = this.requested.load(Ordering::SeqCst);
                let scan = move || {
                    let record = |snapshotter| this.record(snapshotter, Moment::ModelRequest, &|_| ());
                    // A scan that fails is on the record, and the next one makes up for it.
                    if let Some(Ok(size)) = state.snapshotter.as_mut().map(record) {
                        this.process.count(size);
                    }
                };
                let _ = spawn_blocking(scan).await;
            }
        })
    }

    /// Takes the last snapshot if there was a first. Every process of the session must have ended.
    pub async fn end(self: &Arc<Self>) -> Result<()> {
        let Some(mut snapshotter) = self.state.lock().await.snapshotter.take() else { return Ok(()) };
        let this = self.clone();
        spawn_blocking(move || this.record(&mut snapshotter, Moment::End, &|_| ())).await?.map(drop)
    }

    fn record(&self, snapshotter: &mut Snapshotter, moment: Moment, progress: &(dyn Fn(u64) + Sync)) -> Result<u64> {
        let ContainedProcess { writer, caller, .. } = &*self.process;
        snapshotter.record(writer, caller.step, caller.component, moment, progress)
    }
}
