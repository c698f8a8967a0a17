//! Runs one instance. Its imports are adapters, which turn calls into effects and reach nothing but a [`EffectHandler`].
//!
//! They run unchanged under recording and replay, so each must give the same effects and results for the same
//! calls and answers. No clock, random number or hash order may enter here.

mod agent;
mod bindings;
mod files;
mod http;
mod io;
mod limiter;
mod poll;
mod sockets;
mod stores;
mod system;
#[cfg(test)]
mod tests;
mod writes;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use verbatim_format::{Answer, Call, Code, Limits, Status};
use wasmtime::component::{HasSelf, Linker, Resource, ResourceTable, ResourceTableError, Val};
use wasmtime::{Result, Store, Trap};

use self::limiter::Limiter;
use crate::component::engine::Program;
use crate::component::handler::{EffectHandler, Stop, StopCheck};
use crate::component::tools::{Invocation, result_answer};

/// About a tenth of a millisecond of work between looks at the alarm.
const FUEL_BETWEEN_ALARMS: u64 = 500_000;
/// Of a path, key, name, URL or set of headers.
const MAX_LABEL: usize = 256 << 10;

pub(crate) struct Guest {
    line: Box<dyn EffectHandler>,
    limits: Limits,
    table: ResourceTable,
    limiter: Limiter,
    /// Why the line gave no answer.
    aborted: Option<anyhow::Error>,
    files: files::State,
    unwritten: Option<writes::Unwritten>,
    requests: http::State,
    /// The end of standard error, which often says why a component trapped.
    last_words: Vec<u8>,
}

/// An ending that an adapter brings about.
#[derive(Debug, thiserror::Error)]
#[error("the component has ended")]
struct Ended(Answer);

pub(crate) fn linker(engine: &wasmtime::Engine) -> Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    bindings::Host_::add_to_linker::<_, HasSelf<Guest>>(&mut linker, &Default::default(), |guest| guest)?;
    Ok(linker)
}

/// Calls one function in a fresh instance, on this thread. An error is the line's own.
pub fn execute(
    program: &Program,
    invocation: Invocation,
    limits: &Limits,
    line: Box<dyn EffectHandler>,
) -> anyhow::Result<Answer> {
    let alarm = line.alarm();
    let mut store = Store::new(program.linked.engine(), Guest::new(line, *limits));
    store.limiter(|guest| &mut guest.limiter);
    // Bounds what one call can make the host copy. A list that is not bytes to an import costs 48 bytes an item.
    store.set_hostcall_fuel(usize::try_from(limits.body.saturating_mul(2).max(128 << 20)).unwrap_or(usize::MAX));
    store.set_fuel(limits.fuel).expect("the engine meters fuel");
    store.fuel_async_yield_interval(Some(FUEL_BETWEEN_ALARMS)).expect("the engine meters fuel");

    let returned = drive(&alarm, async {
        let instance = program.linked.instantiate_async(&mut store).await?;
        let function = instance.get_func(&mut store, invocation.function.index).expect("the index is this program's");
        let mut results: Vec<_> = invocation.function.result.iter().map(|_| Val::Bool(false)).collect();
        function.call_async(&mut store, &invocation.arguments, &mut results).await?;
        Ok(results.pop())
    });
    let fuel = limits.fuel - store.get_fuel().expect("the engine meters fuel");
    let mut guest = store.into_data();
    let answer = Answer { fuel: Some(fuel), ..guest.conclude(returned) };
    guest.aborted.map_or(Ok(()), Err)?;
    guest.line.end(&answer)?;
    Ok(answer)
}

/// Imports block, so the work is pending only when it has used another share of fuel.
fn drive<T>(alarm: &StopCheck, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = pin!(work);
    loop {
        if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return result;
        }
        if let Some(stop) = alarm() {
            return Err(stop.into());
        }
    }
}

impl Guest {
    fn new(line: Box<dyn EffectHandler>, limits: Limits) -> Self {
        let mut table = ResourceTable::new();
        table.set_max_capacity(usize::try_from(limits.handles).unwrap_or(usize::MAX));
        Self {
            line,
            limits,
            table,
            limiter: Limiter::new(limits.memory),
            aborted: None,
            files: files::State::default(),
            unwritten: None,
            requests: http::State::default(),
            last_words: Vec::new(),
        }
    }

    fn conclude(&mut self, returned: Result<Option<Val>>) -> Answer {
        let answer = match returned.map(result_answer) {
            Ok(answer) if answer.data.len() as u64 > self.limits.body => self.explain(Stop::Body.into()),
            Ok(answer) => answer,
            Err(error) => self.explain(error),
        };
        if self.aborted.is_some() || Stop::of(&answer).is_some() {
            return answer;
        }
        // The component was told that these bytes are written.
        self.write_out().map_or_else(|error| self.explain(error), |()| answer)
    }

    fn explain(&self, error: wasmtime::Error) -> Answer {
        let stop = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Trap::OutOfFuel), _) => Some(Stop::Fuel),
            (_, Some(ResourceTableError::Full)) => Some(Stop::Handles),
            _ => error.downcast_ref().copied(),
        };
        match (stop, error.downcast_ref::<Ended>()) {
            (Some(stop @ Stop::Interrupted), _) => stop.answer(Status::Incomplete, &self.limits),
            (Some(stop), _) => stop.answer(Status::Error, &self.limits),
            (None, Some(Ended(answer))) => answer.clone(),
            (None, None) => {
                Answer::error(Code::Trap, self.with_last_words(format!("it crashed: {}", error.root_cause())))
            }
        }
    }

    fn with_last_words(&self, message: String) -> String {
        match String::from_utf8_lossy(&self.last_words).trim() {
            "" => message,
            words => format!("{message}\nThe end of its standard error:\n{words}"),
        }
    }

    fn effect(&mut self, call: Call) -> Result<Answer> {
        if self.must_write_before(&call.op) {
            self.write_out()?;
        }
        self.send(call)
    }

    /// An effect that goes ahead of buffered writes.
    fn send(&mut self, call: Call) -> Result<Answer> {
        self.check_call(&call)?;
        let op = call.op.clone();
        let answer = self.line.effect(call).map_err(|error| self.abort(error))?;
        Stop::of_caller(&op, &answer).map_or(Ok(answer), |stop| Err(stop.into()))
    }

    fn abort(&mut self, cause: anyhow::Error) -> wasmtime::Error {
        self.aborted = Some(cause);
        Ended(Answer::default()).into()
    }

    fn check_call(&self, call: &Call) -> Result<()> {
        check_label(call.target.len().max(call.detail.len()))?;
        self.check_body(call.data.len() as u64)
    }

    fn check_body(&self, size: u64) -> Result<()> {
        if size > self.limits.body { Err(Stop::Body.into()) } else { Ok(()) }
    }

    fn push<T: Send + 'static>(&mut self, value: T) -> Result<Resource<T>> {
        Ok(self.table.push(value)?)
    }

    fn discard<T: 'static>(&mut self, resource: Resource<T>) -> Result<()> {
        Ok(self.table.delete(resource).map(drop)?)
    }
}

/// Also bounds the time of imports that make no effect, and so meet no alarm.
fn check_label(size: usize) -> Result<()> {
    if size <= MAX_LABEL {
        return Ok(());
    }
    Err(Ended(Answer::error(Code::TooLong, "it passed a path, key, URL or headers of more than 256 KiB")).into())
}

fn json<T: serde::de::DeserializeOwned>(answer: &Answer) -> Result<T> {
    Ok(serde_json::from_slice(&answer.data)?)
}

/// Methods that always give the same value.
macro_rules! constant {
    ($($name:ident($($argument:ty),*) -> $result:ty = $value:expr;)*) => {
        $(fn $name(&mut self, $(_: $argument),*) -> wasmtime::Result<$result> { Ok($value) })*
    };
}
use constant;

/// Methods of resources that no import hands out.
macro_rules! unreachable_methods {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $(_: $argument),*) -> wasmtime::Result<$result> {
            wasmtime::bail!("a component cannot serve or receive connections")
        })*
    };
}
use unreachable_methods;
