//! `wasi:keyvalue`. A batch is one effect for each key.

use verbatim_format::{Answer, Call, Op, Status, StoreAction};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::bindings::wasi::keyvalue::store::{self, Error, KeyResponse};
use super::bindings::wasi::keyvalue::{atomics, batch};
use super::{Guest, json};

pub struct Bucket(String);

type This = Resource<Bucket>;
type StoreResult<T = ()> = Result<Result<T, Error>>;

fn store_result(answer: Answer) -> Result<Answer, Error> {
    match answer.status {
        Status::Ok => Ok(answer),
        Status::Denied => Err(Error::AccessDenied),
        Status::Error | Status::Incomplete => Err(Error::Other(answer.text().into_owned())),
    }
}

impl Guest {
    fn on_key(&mut self, this: &This, action: StoreAction, key: &str, value: Vec<u8>) -> StoreResult<Answer> {
        let call = Call::new(Op::Store(action)).target(self.table.get(this)?.0.as_str()).detail(key).data(value);
        self.effect(call).map(store_result)
    }

    fn value(&mut self, this: &This, key: &str) -> StoreResult<Option<Vec<u8>>> {
        let answer = self.on_key(this, StoreAction::Get, key, Vec::new())?;
        Ok(answer.map(|answer| answer.is_present().then_some(answer.data)))
    }

    /// Stops at the first error.
    fn for_each<I, T>(
        &mut self,
        items: Vec<I>,
        mut act: impl FnMut(&mut Self, I) -> StoreResult<T>,
    ) -> StoreResult<Vec<T>> {
        items.into_iter().map(|item| act(self, item)).collect::<Result<Result<_, _>>>()
    }
}

impl store::Host for Guest {
    fn open(&mut self, name: String) -> StoreResult<This> {
        match store_result(self.effect(Call::new(Op::Store(StoreAction::Open)).target(name.as_str()))?) {
            Ok(_) => self.push(Bucket(name)).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }
}

impl store::HostBucket for Guest {
    fn get(&mut self, this: This, key: String) -> StoreResult<Option<Vec<u8>>> {
        self.value(&this, &key)
    }

    fn set(&mut self, this: This, key: String, value: Vec<u8>) -> StoreResult {
        Ok(self.on_key(&this, StoreAction::Set, &key, value)?.map(drop))
    }

    fn delete(&mut self, this: This, key: String) -> StoreResult {
        Ok(self.on_key(&this, StoreAction::Delete, &key, Vec::new())?.map(drop))
    }

    fn exists(&mut self, this: This, key: String) -> StoreResult<bool> {
        Ok(self.on_key(&this, StoreAction::Exists, &key, Vec::new())?.map(|answer| answer.is_present()))
    }

    fn list_keys(&mut self, this: This, cursor: Option<u64>) -> StoreResult<KeyResponse> {
        match self.on_key(&this, StoreAction::Keys { cursor: cursor.unwrap_or_default() }, "", Vec::new())? {
            Ok(answer) => Ok(Ok(KeyResponse { keys: json(&answer)?, cursor: answer.cursor() })),
            Err(error) => Ok(Err(error)),
        }
    }

    fn drop(&mut self, this: This) -> Result<()> {
        self.discard(this)
    }
}

impl atomics::Host for Guest {
    fn increment(&mut self, this: This, key: String, by: u64) -> StoreResult<u64> {
        Ok(self
            .on_key(&this, StoreAction::Increment { by }, &key, Vec::new())?
            .map(|answer| answer.incremented_value().unwrap_or_default()))
    }
}

impl batch::Host for Guest {
    fn get_many(&mut self, this: This, keys: Vec<String>) -> StoreResult<Vec<Option<(String, Vec<u8>)>>> {
        let mut size = 0;
        self.for_each(keys, |guest, key| {
            let value = guest.value(&this, &key)?;
            size += value.iter().flatten().map(|value| value.len() as u64).sum::<u64>();
            guest.check_body(size)?;
            Ok(value.map(|value| value.map(|value| (key, value))))
        })
    }

    fn set_many(&mut self, this: This, entries: Vec<(String, Vec<u8>)>) -> StoreResult {
        Ok(self.for_each(entries, |guest, (key, value)| guest.on_key(&this, StoreAction::Set, &key, value))?.map(drop))
    }

    fn delete_many(&mut self, this: This, keys: Vec<String>) -> StoreResult {
        Ok(self.for_each(keys, |guest, key| guest.on_key(&this, StoreAction::Delete, &key, Vec::new()))?.map(drop))
    }
}
