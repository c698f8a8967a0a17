//! Starts this program again as a worker, which is a process that does one job within a budget of memory and time.
//!
//! The program may be anyone's test binary that uses the Rust API, so the worker takes over before `main` runs.
//!
//! A worker reports on its standard output: a byte for its outcome, the length of what follows, and that. Its exit
//! status would not do, since the system discards it if the parent ignores `SIGCHLD`.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::low_level::exit;

/// Makes a process a worker. It holds the bytes of memory, the milliseconds and the size of the input.
const VARIABLE: &str = "VERBATIM_COMPILE_WORKER";
/// A program that has loaded this crate as a shared library does reach its `main`, where this argument stops it.
const ARGUMENT: &str = "--verbatim-compile-worker";
/// Each thread needs memory of its own, and a budget must be enough on any machine.
const MAX_THREADS: usize = 8;

const DONE: u8 = 80;
const REJECTED: u8 = 81;
const OUT_OF_TIME: u8 = 82;
const OUT_OF_MEMORY: u8 = 83;
const FAILED: u8 = 84;

/// What a worker may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WorkerBudget {
    pub memory: u64,
    pub time: Duration,
}

/// Why a worker gave no output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WorkerError {
    /// The job found this fault in its input.
    Rejected(String),
    OutOfTime,
    OutOfMemory,
    /// The worker did not start, or it ended in another way.
    Failed(String),
}

/// What a worker left when it ended.
struct Output {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    status: Option<ExitStatus>,
}

/// Gives `input` to a new worker, and waits for its output.
pub(crate) fn run_worker(input: &[u8], budget: WorkerBudget) -> Result<Vec<u8>, WorkerError> {
    let output = start_and_wait(input, budget).map_err(|error| WorkerError::Failed(error.to_string()))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    match parse_report(&output.stdout) {
        Some((DONE, result)) => Ok(result.into()),
        Some((REJECTED, fault)) => Err(WorkerError::Rejected(String::from_utf8_lossy(fault).into())),
        Some((OUT_OF_TIME, _)) => Err(WorkerError::OutOfTime),
        Some((OUT_OF_MEMORY, _)) => Err(WorkerError::OutOfMemory),
        Some((FAILED, cause)) => Err(WorkerError::Failed(String::from_utf8_lossy(cause).into())),
        // Rust prints this and aborts when an allocation fails.
        _ if stderr.contains("memory allocation of") => Err(WorkerError::OutOfMemory),
        _ => {
            let status = output.status.map_or("it ended early".into(), |status| status.to_string());
            Err(WorkerError::Failed(format!("{status} {}", stderr.trim()).trim().into()))
        }
    }
}

/// Splits a report into its outcome and its body, if it is whole.
fn parse_report(report: &[u8]) -> Option<(u8, &[u8])> {
    let (outcome, rest) = report.split_first()?;
    let (length, body) = rest.split_first_chunk()?;
    (u64::from_le_bytes(*length) == body.len() as u64).then_some((*outcome, body))
}

/// Reports and exits. The lock is never released, so that no other thread adds a second report.
fn report(outcome: u8, body: &[u8]) -> ! {
    let mut stdout = io::stdout().lock();
    let parts = [&[outcome][..], &(body.len() as u64).to_le_bytes(), body];
    let written = parts.into_iter().try_for_each(|part| stdout.write_all(part)).and_then(|()| stdout.flush());
    exit(written.is_err().into())
}

fn read_all(pipe: Option<impl Read>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.expect("it is piped").read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn start_and_wait(input: &[u8], budget: WorkerBudget) -> io::Result<Output> {
    // This link still leads to the running program after its file has been replaced.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut worker = Command::new(program)
        .arg0("verbatim")
        .arg(ARGUMENT)
        .env(VARIABLE, format!("{} {} {}", budget.memory, budget.time.as_millis(), input.len()))
        .env("RAYON_NUM_THREADS", threads.to_string())
        .env("RUST_BACKTRACE", "0")
        .env_remove("RUST_MIN_STACK")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    // The pipe stays open until the worker has ended, since the worker stops when it closes.
    let mut stdin = worker.stdin.take().expect("it is piped");
    // If the worker has ended already, its output says why.
    let _ = stdin.write_all(input);
    let stderr = worker.stderr.take();
    let stderr = std::thread::Builder::new().spawn(|| read_all(stderr))?;
    let stdout = read_all(worker.stdout.take())?;
    let stderr = stderr.join().expect("reading does not panic")?;
    Ok(Output { stdout, stderr, status: worker.wait().ok() })
}

/// If this process was started as a worker, does `job` and exits.
pub(crate) fn serve_if_worker(job: fn(&[u8]) -> Result<Vec<u8>, WorkerError>) {
    let Ok(order) = std::env::var(VARIABLE) else { return };
    match prepare(&order).map_err(worker_error).and_then(|input| job(&input)) {
        Ok(output) => report(DONE, &output),
        Err(WorkerError::Rejected(fault)) => report(REJECTED, fault.as_bytes()),
        Err(WorkerError::OutOfTime) => report(OUT_OF_TIME, &[]),
        Err(WorkerError::OutOfMemory) => report(OUT_OF_MEMORY, &[]),
        Err(WorkerError::Failed(cause)) => report(FAILED, cause.as_bytes()),
    }
}

fn worker_error(error: io::Error) -> WorkerError {
    match error.kind() {
        io::ErrorKind::OutOfMemory => WorkerError::OutOfMemory,
        _ => WorkerError::Failed(error.to_string()),
    }
}

/// Puts this process under its budget, and reads its input.
fn prepare(order: &str) -> io::Result<Vec<u8>> {
    let numbers: Result<Vec<u64>, _> = order.split(' ').map(str::parse).collect();
    let Ok(&[memory, milliseconds, size]) = numbers.as_deref() else {
        return Err(io::Error::other(format!("{VARIABLE} is only for Verbatim to set")));
    };
    lower_limit(Resource::Core, 0)?;
    lower_limit(Resource::Data, memory)?;
    std::thread::Builder::new().spawn(move || {
        std::thread::sleep(Duration::from_millis(milliseconds));
        report(OUT_OF_TIME, &[])
    })?;
    let mut input = Vec::new();
    input.try_reserve_exact(size as usize)?;
    input.resize(size as usize, 0);
    io::stdin().read_exact(&mut input)?;
    // The input ends when the parent is gone.
    std::thread::Builder::new().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        exit(1)
    })?;
    Ok(input)
}

fn lower_limit(resource: Resource, most: u64) -> io::Result<()> {
    let most = Some(getrlimit(resource).current.map_or(most, |current| current.min(most)));
    Ok(setrlimit(resource, Rlimit { current: most, maximum: most })?)
}

/// The bytes of address space that the system allows this process, if it sets a limit.
pub(crate) fn address_space_limit() -> Option<u64> {
    getrlimit(Resource::As).current
}

/// The bytes of memory that the system allows this process, if it sets a limit.
pub(crate) fn memory_limit() -> Option<u64> {
    address_space_limit().into_iter().chain(getrlimit(Resource::Data).current).min()
}

/// Whether wasmtime failed because the system refused it something, such as memory.
pub(crate) fn is_system_error(error: &wasmtime::Error) -> bool {
    error.is::<wasmtime::OutOfMemory>() || error.is::<rustix::io::Errno>() || error.is::<io::Error>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_that_is_cut_short_is_not_believed() {
        let report = [&[DONE][..], &4u64.to_le_bytes(), b"code"].concat();
        assert_eq!(parse_report(&report), Some((DONE, &b"code"[..])));
        assert!((0..report.len()).all(|length| parse_report(&report[..length]).is_none()));
    }
}
