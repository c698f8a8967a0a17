//! Performs a component's actions on its stores.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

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

impl LiveHandler {
    pub(in crate::component::live) fn store(&self, action: &StoreAction, call: &Call) -> EffectResult {
        let store = String::from_utf8_lossy(&call.target).into_owned();
        if !self.enforced().stores.iter().any(|granted| *granted == store) {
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
        let answer = self
            .run_until_stopped(request)?
            .unwrap_or_else(|error| Answer::error(Code::Store, format!("the store failed: {error:#}")));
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
            Err(stop) if !is_decided.swap(true, Ordering::SeqCst) => return Err(self.stopped(stop, Status::Denied)),
            Err(stop) => runtime
                .block_on(async { tokio::time::timeout(GRACE, done).await })
                .map_err(|_| self.stopped(stop, Status::Incomplete))?,
        };
        Ok(sent.context("its thread ended with no answer").flatten())
    }
}
