//! Performs a component's actions on its stores.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use redb::{Database, ReadableTable};
use tokio::sync::oneshot;
use verbatim_format::{Answer, Call, Code, Status, StoreAction};

use super::database::GRACE;
use super::pages::Page;
use super::{Table, open_for_reading};
use crate::component::handler::Stop;
use crate::component::live::{EffectResult, LiveHandler, as_json};

const KEYS_PER_PAGE: usize = 10_000;

/// One action, with all that its thread needs.
struct Request {
    action: StoreAction,
    store: String,
    key: String,
    value: Vec<u8>,
    /// The thread sets this to commit and a stop sets it to withdraw the action. The first of them has its way.
    is_decided: Arc<AtomicBool>,
}

impl Request {
    fn read(&self, database: &Database) -> anyhow::Result<Answer> {
        let table = open_for_reading(database, &self.store)?;
        if let StoreAction::Keys { cursor } = self.action {
            let mut page = Page::new(cursor, KEYS_PER_PAGE);
            for entry in table.as_ref().map(|table| table.iter()).transpose()?.into_iter().flatten() {
                page.offer(entry?.0.value());
            }
            let (keys, next) = page.finish();
            return Ok(as_json(&keys).with_cursor(next));
        }
        let value = table.as_ref().map(|table| table.get(self.key.as_str())).transpose()?.flatten();
        let data = value.as_ref().filter(|_| self.action == StoreAction::Get).map(|value| value.value().to_vec());
        Ok(if value.is_some() { Answer::present(data.unwrap_or_default()) } else { Answer::absent() })
    }

    fn change(&self, database: &Database) -> anyhow::Result<Answer> {
        let key = self.key.as_str();
        let transaction = database.begin_write()?;
        let mut table = transaction.open_table(Table::new(&self.store))?;
        let mut answer = Answer::default();
        match self.action {
            StoreAction::Increment { by } => {
                let before =
                    table.get(key)?.map_or(Some(0), |value| str::from_utf8(value.value()).ok()?.parse::<u64>().ok());
                let Some(after) = before.and_then(|before| before.checked_add(by)) else {
                    return Ok(Answer::error(Code::NotANumber, "the value is not a decimal number, or would overflow"));
                };
                table.insert(key, after.to_string().as_bytes())?;
                answer = Answer::incremented(after);
            }
            StoreAction::Delete => drop(table.remove(key)?),
            _ => drop(table.insert(key, self.value.as_slice())?),
        }
        drop(table);
        ensure!(!self.is_decided.swap(true, Ordering::SeqCst), "its component was stopped");
        transaction.commit()?;
        Ok(answer)
    }
}

/// The answer to an action that failed. redb may have made a change durable even though its commit failed.
fn failure_answer(error: &anyhow::Error, is_decided: &AtomicBool) -> Answer {
    if is_decided.load(Ordering::SeqCst) {
        Answer::incomplete(
            Code::Store,
            format!("the store failed, and the change may or may not have been made: {error:#}"),
        )
    } else {
        Answer::error(Code::Store, format!("the store failed: {error:#}"))
    }
}

/// Withdraws the action of a stopped component, or waits for its commit if that has begun. The error is the status of
/// an action that gave no answer.
async fn withdraw<T>(is_decided: &AtomicBool, done: impl Future<Output = T>, grace: Duration) -> Result<T, Status> {
    if !is_decided.swap(true, Ordering::SeqCst) {
        return Err(Status::Denied);
    }
    tokio::time::timeout(grace, done).await.map_err(|_| Status::Incomplete)
}

impl LiveHandler {
    pub(in crate::component::live) fn store(&self, action: &StoreAction, call: &Call) -> EffectResult {
        let store = String::from_utf8_lossy(&call.target).into_owned();
        if !self.enforced().stores.contains(&store) {
            return Ok(Answer::denied(Code::NotGranted, format!("the store `{store}` is not granted")));
        }
        if *action == StoreAction::Open {
            return Ok(Answer::default());
        }
        if action.changes() {
            self.writer().commit()?;
        }
        let key = String::from_utf8_lossy(&call.detail).into_owned();
        let request =
            Request { action: action.clone(), store, key, value: call.data.clone(), is_decided: Arc::default() };
        let is_decided = request.is_decided.clone();
        let answer = self.run_until_stopped(request)?.unwrap_or_else(|error| failure_answer(&error, &is_decided));
        if *action == StoreAction::Get && answer.data.len() as u64 > self.enforced().limits.body {
            return Err(self.stopped(Stop::Body, Status::Denied));
        }
        Ok(answer)
    }

    /// Runs the action on a thread of its own, which a stop leaves behind. redb waits for the locks of other processes
    /// however long they hold them, also to open the file and to read.
    fn run_until_stopped(&self, request: Request) -> EffectResult<anyhow::Result<Answer>> {
        let file = self.session.workload().stores.file.clone();
        let is_decided = request.is_decided.clone();
        let (sender, mut done) = oneshot::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            let perform = if request.action.changes() { Request::change } else { Request::read };
            let answer = file.with(|database| perform(&request, database));
            // The session must be the last owner, so that it waits for the file to close.
            drop(file);
            let _ = sender.send(answer);
        });
        if let Err(error) = thread {
            return Ok(Err(error.into()));
        }
        let runtime = &self.session.services().runtime;
        let sent = match self.budget.wait(runtime, &mut done) {
            Ok(sent) => sent,
            Err(stop) => {
                runtime.block_on(withdraw(&is_decided, done, GRACE)).map_err(|status| self.stopped(stop, status))?
            }
        };
        Ok(sent.context("its thread ended with no answer").flatten())
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use redb::backends::InMemoryBackend;
    use redb::{BackendError, StorageBackend};

    use super::*;

    /// A disk that takes every write, and whose syncs fail once it is broken.
    #[derive(Debug)]
    struct Disk {
        bytes: InMemoryBackend,
        is_broken: Arc<AtomicBool>,
    }

    impl StorageBackend for Disk {
        fn len(&self) -> Result<u64, BackendError> {
            self.bytes.len()
        }

        fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
            StorageBackend::read(&self.bytes, offset, out)
        }

        fn set_len(&self, len: u64) -> Result<(), BackendError> {
            self.bytes.set_len(len)
        }

        fn sync_data(&self) -> Result<(), BackendError> {
            if self.is_broken.load(Ordering::SeqCst) { Err(std::io::Error::other("no sync").into()) } else { Ok(()) }
        }

        fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
            StorageBackend::write(&self.bytes, offset, data)
        }
    }

    fn database(is_broken: Arc<AtomicBool>) -> Database {
        Database::builder().create_with_backend(Disk { bytes: InMemoryBackend::new(), is_broken }).unwrap()
    }

    fn request(action: StoreAction) -> Request {
        Request { action, store: "cache".into(), key: "k".into(), value: b"v".to_vec(), is_decided: Arc::default() }
    }

    fn stop<T>(request: &Request, done: impl Future<Output = T>) -> Result<T, Status> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(withdraw(&request.is_decided, done, Duration::ZERO))
    }

    #[test]
    fn a_change_is_in_doubt_only_if_it_fails_during_its_commit() {
        let is_broken = Arc::new(AtomicBool::new(false));
        let database = database(is_broken.clone());
        let status_of_failure = || {
            let set = request(StoreAction::Set);
            failure_answer(&set.change(&database).unwrap_err(), &set.is_decided).status
        };
        request(StoreAction::Set).change(&database).unwrap();
        is_broken.store(true, Ordering::SeqCst);
        assert_eq!(status_of_failure(), Status::Incomplete);
        // redb now refuses to begin a transaction.
        assert_eq!(status_of_failure(), Status::Error);
    }

    #[test]
    fn a_change_that_is_stopped_before_its_commit_is_refused_and_never_made() {
        let database = database(Arc::default());
        let set = request(StoreAction::Set);
        assert_eq!(stop(&set, pending::<()>()), Err(Status::Denied));
        assert!(set.change(&database).is_err());
        assert!(!request(StoreAction::Exists).read(&database).unwrap().is_present());
    }

    #[test]
    fn a_change_that_is_stopped_during_its_commit_keeps_its_answer_or_is_in_doubt() {
        let set = request(StoreAction::Set);
        set.change(&database(Arc::default())).unwrap();
        assert_eq!(stop(&set, ready(7)), Ok(7));
        assert_eq!(stop(&set, pending::<()>()), Err(Status::Incomplete));
    }
}
