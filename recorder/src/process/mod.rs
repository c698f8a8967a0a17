//! Runs an outside command with its HTTP and MCP calls routed to a back end: the recorder, or a replay.

pub mod contained;
pub mod gateway;
pub mod proxy;
mod record;
pub mod sandboxed;

use std::convert::Infallible;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use verbatim_egress::begin_masked;
use verbatim_egress::credentials::KnownCredentials;
use verbatim_egress::placeholders::placeholder;
use verbatim_format::{Answer, Call, Code, EndReason, Op, WriteError, Writer};

use crate::mcp::{Hello, Link, SESSION_VARIABLE, SessionSocket};
use crate::os::Signals;
use crate::process::gateway::{HttpCall, Listener, ProviderSettings, Responder};
use crate::process::proxy::Tunnel;

pub use self::record::{Purpose, Recorded, Recorder, record};

/// How long MCP servers get to end by themselves after the command has.
const GRACE: Duration = Duration::from_secs(2);
const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];

/// Answers the calls of an outside command: by forwarding and recording them, or from a journal.
pub trait Backend: Send + Sync + 'static {
    /// The credentials that the command is known to have.
    fn secrets(&self) -> &KnownCredentials;

    /// Answers one request, after it has learnt the credentials in it.
    fn exchange(&self, call: HttpCall, out: Responder) -> impl Future<Output = ()> + Send;

    /// Takes a tunnel through the proxy that carries no HTTP. Dropping the tunnel closes it.
    fn tunnel(&self, tunnel: Tunnel) -> impl Future<Output = ()> + Send;

    /// The gateway refused a request before it reached [`Self::exchange`]. `target` is its method and path.
    fn refused_request(&self, target: &str, cause: &str);

    /// An MCP server of the command could not be served.
    fn refused(&self, cause: &str);

    /// Serves one `verbatim mcp` or `verbatim serve` that the command has started.
    fn join(&self, hello: Hello, link: Link) -> impl Future<Output = ()> + Send;
}

/// A program and its arguments.
pub struct CommandLine(pub Vec<OsString>);

impl CommandLine {
    /// The program and its arguments as text.
    pub fn words(&self) -> Vec<String> {
        self.0.iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        // The recorded command must not get the key that signs its journal.
        command.args(&self.0[1..]).env_remove("VERBATIM_KEY");
        command
    }

    /// Fails before a journal is made for a command that cannot start.
    pub fn check(&self) -> Result<()> {
        // Without PATH, the C library looks in these folders when it starts a program.
        let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        ensure!(
            which::which_in(&self.0[0], Some(folders), ".").is_ok(),
            "{}: there is no such program, or it is not executable",
            self.cannot_start()
        );
        Ok(())
    }

    pub(crate) fn cannot_start(&self) -> String {
        format!("cannot start `{}`", self.0[0].display())
    }
}

/// The last part of a path. A component's name cannot be erased from a journal, so it holds no more than this.
pub fn file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

/// Runs a command against a back end, and gives its exit status as a shell would.
///
/// Each variable that `keys` names is set to a placeholder. `settings` is None for a journal that has none.
pub async fn run(
    line: &CommandLine,
    settings: Option<ProviderSettings>,
    keys: &[String],
    backend: Arc<impl Backend>,
) -> Result<u8> {
    let listener = Listener::bind(settings, backend.secrets()).await?;
    let socket = SessionSocket::open()?;

    let mut command = line.command();
    command.env(SESSION_VARIABLE, socket.address()).envs(listener.variables()).envs(placeholders(keys));
    let mut signals = Signals::catch()?;
    let mut child = command.spawn().with_context(|| line.cannot_start())?;
    let gateway = |calls| listener.serve(backend.clone(), calls);
    Ok(serve_during(signals.pass_on_until_exit(&mut child), gateway, socket, backend.clone()).await?)
}

/// Serves the gateway and the session's socket until `command` is ready.
async fn serve_during<T, G: Future<Output = Infallible>>(
    command: impl Future<Output = T>,
    gateway: impl FnOnce(TaskTracker) -> G,
    socket: SessionSocket,
    backend: Arc<impl Backend>,
) -> T {
    // Calls and links must reach their end before the journal is sealed or a verdict is given.
    let calls = TaskTracker::new();
    let links = TaskTracker::new();
    let stop = CancellationToken::new();
    let ended = tokio::select! {
        ended = command => ended,
        never = gateway(calls.clone()) => match never {},
        never = socket.serve(backend, links.clone(), stop.clone()) => match never {},
    };
    calls.close();
    links.close();
    calls.wait().await;
    let _ = tokio::time::timeout(GRACE, links.wait()).await;
    stop.cancel();
    links.wait().await;
    ended
}

fn placeholders(keys: &[String]) -> Vec<(String, String)> {
    keys.iter().map(|name| (name.clone(), placeholder(name))).collect()
}

/// Records the start of an outside process, and gives its step.
pub(crate) fn begin_process(
    writer: &Writer,
    parent: Option<u64>,
    component: u32,
    words: &[String],
    detail: &str,
    secrets: &KnownCredentials,
) -> Result<u64, WriteError> {
    let (program, arguments) = words.split_first().map_or(("", words), |(program, arguments)| (program, arguments));
    let arguments = serde_json::Value::from(arguments).to_string();
    let call =
        Call { op: Op::Process, target: program.as_bytes(), detail: detail.as_bytes(), data: arguments.as_bytes() };
    begin_masked(writer, parent, component, &call, &secrets.scrubber())
}

pub(crate) fn end_reason(status: &Result<u8>) -> EndReason {
    match status {
        Ok(0) => EndReason::Completed,
        Ok(129 | 130 | 143) => EndReason::Interrupted,
        _ => EndReason::Failed,
    }
}

pub(crate) fn exit_answer(status: u8) -> Answer {
    let answer =
        if status == 0 { Answer::default() } else { Answer::error(Code::Exit, format!("exit status {status}")) };
    answer.with_exit_status(status)
}

/// Runs `work` on a new runtime. It does not wait for leftover tasks, since a read of standard input cannot be cancelled.
pub fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    // Handing a call from one worker to another adds more delay than the work itself.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let value = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(value)
}
