//! Compiles in a worker process. A few kilobytes of code can cost the compiler gigabytes and hours, and only a process
//! can be stopped.

use std::time::Duration;

use bytesize::ByteSize;
use verbatim_format::{Limits, UserError};

use crate::os::{self, WorkerBudget, WorkerError};

/// The budget for a component that the user has chosen to run.
const FIXED_BUDGET: WorkerBudget = WorkerBudget { memory: 4 << 30, time: Duration::from_secs(600) };
/// An ordinary small component compiles within this, however little it needs to run.
const LEAST_BUDGET: WorkerBudget = WorkerBudget { memory: 256 << 20, time: Duration::from_secs(30) };
/// How many times its `memory` limit the compiler may use for a component.
const MEMORY_FACTOR: u64 = 4;

/// The loader calls this before `main`, in every program that holds this crate.
// SAFETY: the section holds pointers to C functions, and this one needs nothing that is set up in `main`.
#[expect(unsafe_code)]
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    os::serve_if_worker(precompile);
}

fn precompile(code: &[u8]) -> Result<Vec<u8>, WorkerError> {
    let engine = wasmtime::Engine::new(&super::config()).map_err(|error| WorkerError::Failed(format!("{error:#}")))?;
    engine.precompile_component(code).map_err(|error| {
        if os::is_system_error(&error) { WorkerError::OutOfMemory } else { WorkerError::Rejected(format!("{error:#}")) }
    })
}

/// What compiling may use, under a replay's limits if there are any.
pub(super) fn budget(limits: Option<&Limits>) -> WorkerBudget {
    limits.map_or(FIXED_BUDGET, |limits| WorkerBudget {
        memory: limits.memory.saturating_mul(MEMORY_FACTOR).max(LEAST_BUDGET.memory),
        time: Duration::from_millis(limits.time).max(LEAST_BUDGET.time),
    })
}

/// Says why a component was not compiled under [`budget`] of these limits.
pub(super) fn explain(error: &WorkerError, limits: Option<&Limits>) -> anyhow::Error {
    let WorkerBudget { memory, time } = budget(limits);
    let over = |amount: String, raise: String| {
        let next_step = if limits.is_some() { raise } else { "build a smaller or simpler component".into() };
        UserError::new(format!("compiling it takes more than the limit of {amount}"), next_step).into()
    };
    match error {
        WorkerError::Rejected(fault) => anyhow::anyhow!("{fault}")
            .context("it is not a valid component, or it uses a feature that Verbatim does not support"),
        WorkerError::OutOfTime => {
            over(humantime::format_duration(time).to_string(), "a longer `--limit time=…` raises that".into())
        }
        WorkerError::OutOfMemory if let Some(allowed) = os::memory_limit().filter(|allowed| *allowed < memory) => {
            let cause = format!("compiling it takes more than the {} that the system allows", ByteSize(allowed));
            UserError::new(cause, "raise `ulimit -v` or `ulimit -d`").into()
        }
        WorkerError::OutOfMemory => over(
            format!("{} of memory", ByteSize(memory)),
            format!("compiling may use {MEMORY_FACTOR} times `--limit memory=…`"),
        ),
        WorkerError::Failed(cause) => anyhow::anyhow!("the compiler failed: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The worker here is a test binary, as it is for a user of the Rust API.
    #[test]
    fn a_worker_compiles_and_is_stopped_at_its_deadline() {
        assert!(os::run_worker(b"\0asm\x0d\0\x01\0", LEAST_BUDGET).unwrap().starts_with(b"\x7fELF"));
        assert!(matches!(os::run_worker(b"\0asm", LEAST_BUDGET), Err(WorkerError::Rejected(_))));
        let no_time = WorkerBudget { time: Duration::ZERO, ..LEAST_BUDGET };
        let code = include_bytes!("../../../components/files.wasm");
        assert_eq!(os::run_worker(code, no_time).err(), Some(WorkerError::OutOfTime));
    }
}
