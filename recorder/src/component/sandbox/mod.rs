//! Runs one instance of a component. Its imports are adapters, which turn its calls into effects and can reach nothing
//! but an [`EffectHandler`].
//!
//! The adapters run unchanged under recording and replay, so each must give the same effects and results for the same
//! calls and answers. No clock, random number or hash order may enter here.

mod agent;
mod bindings;
mod files;
mod http;
mod io;
mod limiter;
mod linking;
mod poll;
mod sockets;
mod stores;
mod system;
#[cfg(test)]
mod tests;
mod unknown;
mod writes;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use verbatim_format::{Answer, Call, Code, Limits, Status};
use wasmtime::component::{Resource, ResourceTable, ResourceTableError, Val};
use wasmtime::{Result, Store, Trap};

use self::limiter::Limiter;
pub(crate) use self::linking::{link, linker};
use crate::component::engine::{Program, host_failure};
use crate::component::handler::{EffectHandler, Stop, StopCheck, fixed_limit_answer};
use crate::component::tools::{Invocation, result_answer};

/// The fuel between two stop checks, which is about a tenth of a millisecond of work.
const FUEL_BETWEEN_STOP_CHECKS: u64 = 500_000;
/// The most bytes in a path, key, name, URL or set of headers.
const MAX_NAME_SIZE: usize = 256 << 10;

/// The host's state for one instance. Every import is a method of this type.
pub(crate) struct Guest {
    handler: Box<dyn EffectHandler>,
    /// The session was begun by release 0.1.0, so the adapters must behave as they did then.
    is_first_release: bool,
    limits: Limits,
    table: ResourceTable,
    limiter: Limiter,
    /// The handler's error, if it failed to answer an effect.
    handler_error: Option<anyhow::Error>,
    files: files::FileState,
    write_buffer: Option<writes::WriteBuffer>,
    http: http::HttpState,
    /// The end of standard error, which often says why a component trapped.
    stderr_tail: Vec<u8>,
}

/// The error with which an adapter ends the instance. It holds the call's answer.
#[derive(Debug, thiserror::Error)]
#[error("the component has ended")]
struct InstanceEnded(Answer);

/// Calls one function in a fresh instance, on this thread. A failure of the component is an answer; an error comes from
/// the handler or the machine, and leaves the call with no outcome.
pub fn execute(
    program: &Program,
    invocation: Invocation,
    limits: &Limits,
    handler: Box<dyn EffectHandler>,
) -> anyhow::Result<Answer> {
    let stop_check = handler.stop_check();
    let mut store = Store::new(program.linked.engine(), Guest::new(handler, *limits));
    store.limiter(|guest| &mut guest.limiter);
    // This bounds what one call can make the host copy. Each item of a list costs 48 bytes, unless the list is bytes
    // passed to an import.
    store.set_hostcall_fuel(usize::try_from(limits.body.saturating_mul(2).max(128 << 20)).unwrap_or(usize::MAX));
    store.set_fuel(limits.fuel).expect("the engine meters fuel");
    store.fuel_async_yield_interval(Some(FUEL_BETWEEN_STOP_CHECKS)).expect("the engine meters fuel");

    let returned = drive(&stop_check, async {
        let instance = program.linked.instantiate_async(&mut store).await?;
        let function = instance.get_func(&mut store, invocation.function.index).expect("the index is this program's");
        let mut results: Vec<_> = invocation.function.result.iter().map(|_| Val::Bool(false)).collect();
        function.call_async(&mut store, &invocation.arguments, &mut results).await?;
        Ok(results.pop())
    });
    let fuel = limits.fuel - store.get_fuel().expect("the engine meters fuel");
    let mut guest = store.into_data();
    if let Some(failure) = returned.as_ref().err().and_then(host_failure) {
        guest.flush_last_write();
        return Err(failure);
    }
    let answer = Answer { fuel: Some(fuel), ..guest.final_answer(returned) };
    guest.handler_error.map_or(Ok(()), Err)?;
    guest.handler.end(&answer)?;
    Ok(answer)
}

/// Polls the work to its end. Imports block, so it is pending only when it has used another share of fuel.
fn drive<T>(stop_check: &StopCheck, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = pin!(work);
    loop {
        if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return result;
        }
        if let Some(stop) = stop_check() {
            return Err(stop.into());
        }
    }
}

impl Guest {
    fn new(handler: Box<dyn EffectHandler>, limits: Limits) -> Self {
        let mut table = ResourceTable::new();
        table.set_max_capacity(usize::try_from(limits.handles).unwrap_or(usize::MAX));
        Self {
            is_first_release: handler.is_first_release(),
            handler,
            limits,
            table,
            limiter: Limiter::new(limits.memory),
            handler_error: None,
            files: files::FileState::default(),
            write_buffer: None,
            http: http::HttpState::default(),
            stderr_tail: Vec::new(),
        }
    }

    fn final_answer(&mut self, returned: Result<Option<Val>>) -> Answer {
        let answer = match returned.map(result_answer) {
            Ok(answer) if answer.data.len() as u64 > self.limits.body => self.failure_answer(Stop::Body.into()),
            Ok(answer) => answer,
            Err(error) => self.failure_answer(error),
        };
        // The component was told that the bytes in the buffer are written.
        let mut answer = match Stop::of(&answer) {
            None if self.handler_error.is_none() => {
                self.flush_writes().map_or_else(|error| self.failure_answer(error), |()| answer)
            }
            _ => answer,
        };
        if let Some(failure) = self.flush_last_write() {
            answer.message.extend(format!("; {failure}").bytes());
        }
        answer
    }

    fn failure_answer(&self, error: wasmtime::Error) -> Answer {
        let stop = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(Trap::OutOfFuel), _) => Some(Stop::Fuel),
            (_, Some(ResourceTableError::Full)) => Some(Stop::Handles),
            _ => error.downcast_ref().copied(),
        };
        match (stop, error.downcast_ref::<InstanceEnded>()) {
            (Some(stop @ Stop::Interrupted), _) => stop.answer(Status::Incomplete, &self.limits),
            (Some(stop), _) => stop.answer(Status::Error, &self.limits),
            (None, Some(InstanceEnded(answer))) => answer.clone(),
            (None, None) => {
                Answer::error(Code::Trap, self.with_stderr_tail(format!("it crashed: {}", error.root_cause())))
            }
        }
    }

    fn with_stderr_tail(&self, message: String) -> String {
        match String::from_utf8_lossy(&self.stderr_tail).trim() {
            "" => message,
            words => format!("{message}\nThe end of its standard error:\n{words}"),
        }
    }

    fn effect(&mut self, call: Call) -> Result<Answer> {
        if self.must_flush_before(&call.op) {
            self.flush_writes()?;
        }
        let answer = self.send(call)?;
        // This may have been the last effect of a record that was holding a flushed write back.
        self.flush_if_due()?;
        Ok(answer)
    }

    /// Makes an effect without flushing buffered writes first.
    fn send(&mut self, call: Call) -> Result<Answer> {
        self.check_call(&call)?;
        self.flush_if_due()?;
        let op = call.op.clone();
        let answer = self.handler.effect(call).map_err(|error| self.abort(error))?;
        match Stop::of_caller(&op, &answer) {
            None => Ok(answer),
            // Only the handler knows which of its fixed limits this is.
            Some(stop @ Stop::Handles) => Err(InstanceEnded(Answer::error(stop.code(), answer.text())).into()),
            Some(stop) => Err(stop.into()),
        }
    }

    fn abort(&mut self, cause: anyhow::Error) -> wasmtime::Error {
        self.handler_error = Some(cause);
        InstanceEnded(Answer::default()).into()
    }

    fn check_call(&self, call: &Call) -> Result<()> {
        check_name_size(call.target.len().max(call.detail.len()))?;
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

/// Ends the instance if a name is too long. This also bounds the time of imports that make no effect, during which no
/// stop check runs.
fn check_name_size(size: usize) -> Result<()> {
    if size <= MAX_NAME_SIZE {
        return Ok(());
    }
    Err(InstanceEnded(Answer::error(Code::TooLong, "it passed a path, key, URL or headers of more than 256 KiB"))
        .into())
}

fn past_fixed_limit(most: usize, what: &str) -> wasmtime::Error {
    InstanceEnded(fixed_limit_answer(Status::Error, most, what)).into()
}

fn json<T: serde::de::DeserializeOwned>(answer: &Answer) -> Result<T> {
    Ok(serde_json::from_slice(&answer.data)?)
}

/// Defines methods that always return the same value.
macro_rules! constant {
    ($($name:ident($($argument:ty),*) -> $result:ty = $value:expr;)*) => {
        $(fn $name(&mut self, $(_: $argument),*) -> wasmtime::Result<$result> { Ok($value) })*
    };
}
use constant;

/// Defines methods that trap, for resources that no import hands out.
macro_rules! unreachable_methods {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        $(fn $name(&mut self, $(_: $argument),*) -> wasmtime::Result<$result> {
            wasmtime::bail!("a component cannot serve or receive connections")
        })*
    };
}
use unreachable_methods;
