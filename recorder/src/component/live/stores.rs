//! A workload's stores. They are tables of one database in the home, which several processes may use at once.

use std::sync::{Arc, Mutex};

use redb::{ConcurrencyMode, Database, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use verbatim_format::{Answer, Call, Code, Digest, Home, Status, StoreAction, os};

use super::{EffectResult, LiveHandler, as_json};
use crate::component::handler::Stop;
use crate::spec::Spec;

const KEYS_PER_PAGE: usize = 10_000;

type Table<'a> = TableDefinition<'a, &'static str, &'static [u8]>;

pub(crate) struct Stores {
    home: Home,
    /// A digest of the spec's real path and name. The name alone would not do, since any spec can claim it.
    workload: Digest,
    database: Mutex<Option<Arc<Database>>>,
}

impl Stores {
    pub fn of(spec: &Spec, home: &Home) -> Self {
        let workload = Digest::of(&[spec.path.as_os_str().as_encoded_bytes(), b"\0", spec.name.as_bytes()].concat());
        Self { home: home.clone(), workload, database: Mutex::default() }
    }

    fn database(&self) -> anyhow::Result<Arc<Database>> {
        let mut database = self.database.lock().unwrap();
        if database.is_none() {
            let path = self.home.folder("stores")?.join(format!("{:.32}.redb", self.workload));
            let mut builder = Database::builder();
            builder.set_concurrency_mode(ConcurrencyMode::MultiWriter).set_cache_size(32 << 20);
            if !path.exists() {
                // The database is created under a temporary name, because a half-created one would never open.
                let draft = tempfile::NamedTempFile::new_in(os::folder_of(&path))?;
                builder.create(draft.path())?.close()?;
                if let Err(error) = draft.persist_noclobber(&path) {
                    anyhow::ensure!(path.exists(), error);
                }
                os::sync_folder_of(&path)?;
            }
            *database = Some(builder.open(path)?.into());
        }
        Ok(database.clone().expect("it was just opened"))
    }

    fn read(&self, table: Table, action: &StoreAction, key: &str) -> anyhow::Result<Answer> {
        let table = match self.database()?.begin_read()?.open_table(table) {
            Err(TableError::TableDoesNotExist(_)) => None,
            table => Some(table?),
        };
        if let StoreAction::Keys { cursor } = *action {
            let entries = table.as_ref().map(|table| table.iter()).transpose()?.into_iter().flatten();
            let keys =
                entries.skip(cursor as usize).take(KEYS_PER_PAGE + 1).map(|entry| Ok(entry?.0.value().to_owned()));
            let mut keys = keys.collect::<anyhow::Result<Vec<_>>>()?;
            let next = (keys.len() > KEYS_PER_PAGE).then(|| cursor + KEYS_PER_PAGE as u64);
            keys.truncate(KEYS_PER_PAGE);
            return Ok(as_json(&keys).with_cursor(next));
        }
        let value = table.as_ref().map(|table| table.get(key)).transpose()?.flatten();
        let data = value.as_ref().filter(|_| *action == StoreAction::Get).map(|value| value.value().to_vec());
        Ok(if value.is_some() { Answer::present(data.unwrap_or_default()) } else { Answer::absent() })
    }

    fn change(&self, table: Table, action: &StoreAction, key: &str, value: &[u8]) -> anyhow::Result<Answer> {
        let transaction = self.database()?.begin_write()?;
        let mut table = transaction.open_table(table)?;
        let mut answer = Answer::default();
        match action {
            StoreAction::Increment { by } => {
                let before =
                    table.get(key)?.map_or(Some(0), |value| str::from_utf8(value.value()).ok()?.parse::<u64>().ok());
                let Some(after) = before.and_then(|before| before.checked_add(*by)) else {
                    return Ok(Answer::error(Code::NotANumber, "the value is not a decimal number, or would overflow"));
                };
                table.insert(key, after.to_string().as_bytes())?;
                answer = Answer::incremented(after);
            }
            StoreAction::Delete => drop(table.remove(key)?),
            _ => drop(table.insert(key, value)?),
        }
        drop(table);
        transaction.commit()?;
        Ok(answer)
    }
}

impl LiveHandler {
    pub(super) fn store(&self, action: &StoreAction, call: &Call) -> EffectResult {
        let name = String::from_utf8_lossy(&call.target);
        let key = String::from_utf8_lossy(&call.detail);
        if !self.enforced().stores.iter().any(|granted| *granted == name) {
            return Ok(Answer::denied(Code::NotGranted, format!("the store `{name}` is not granted")));
        }
        let stores = &self.session.workload().stores;
        let table = Table::new(&name);
        let done = match action {
            StoreAction::Open => Ok(Answer::default()),
            _ if action.changes() => {
                self.writer().commit()?;
                stores.change(table, action, &key, &call.data)
            }
            _ => stores.read(table, action, &key),
        };
        if *action == StoreAction::Get
            && done.as_ref().is_ok_and(|value| value.data.len() as u64 > self.enforced().limits.body)
        {
            return Err(self.stopped(Stop::Body, Status::Denied));
        }
        Ok(done.unwrap_or_else(|error| Answer::error(Code::Store, format!("the store failed: {error:#}"))))
    }
}
