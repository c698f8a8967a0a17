//! Runs one instance of a stdio server, in a sandbox of its own, for one client.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::net::unix::pipe;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use verbatim_format::{Answer, Code};
use verbatim_isolation::Stdio;

use super::Tools;
use super::relay::Relay;
use crate::mcp::{Link, Packet};
use crate::process::contained::launch::Ended;
use crate::process::contained::party::ContainedProcess;
use crate::process::contained::recording::{self, LoadedProcess};
use crate::process::contained::requests::RequestRecorder;

/// How long a server gets to end by itself once its client has gone.
const GRACE: Duration = Duration::from_secs(2);
/// The approximate size of the steps that start a sandbox.
const START_COST: usize = 16 << 10;

/// A `[tools.NAME]` with a command, as the journal declares it.
pub(super) struct Server {
    pub process: LoadedProcess,
    pub component: u32,
    /// Why it was not loaded.
    pub refusal: Option<Answer>,
}

/// Starts the server at `position` beneath the step `parent`, and serves the link until the server has ended.
pub(super) async fn connect(
    tools: Arc<Tools>,
    position: usize,
    parent: u64,
    link: Link,
    gone: CancellationToken,
) -> Result<()> {
    // A sandbox dies with the thread that built it, and building one blocks.
    let serving = move || Handle::current().block_on(serve(&tools, &tools.servers[position], parent, link, &gone));
    tokio::task::spawn_blocking(serving).await?
}

async fn serve(tools: &Tools, server: &Server, parent: u64, link: Link, gone: &CancellationToken) -> Result<()> {
    let name = &server.process.spec.name;
    if let Some(refusal) = &server.refusal {
        bail!("`{name}` was not loaded: {}", refusal.text());
    }
    // Each instance has a `journal` limit of its own, so whoever starts one pays for the report of its sandbox.
    tools.charge_agent(START_COST)?;
    let out = link.out.clone();
    let process = server.process.begin(&tools.context, server.component, Some(parent))?;
    let ended = run(tools, server, &process, link, gone).await;
    recording::finish(&process, &ended)?;
    let Ended { status, stop, .. } = ended?;
    stop.iter()
        .for_each(|stop| out.send(Packet::Log(format!("verbatim: `{name}` was stopped: {}\n", stop.text()).into())));
    out.send(Packet::ServerEnded(status));
    Ok(())
}

async fn run(
    tools: &Tools,
    server: &Server,
    process: &Arc<ContainedProcess>,
    link: Link,
    gone: &CancellationToken,
) -> Result<Ended<Answer>> {
    let (input, to_input) = io::pipe()?;
    let (from_output, output) = io::pipe()?;
    let (from_error, error) = io::pipe()?;
    let to_input = pipe::Sender::from_owned_fd(to_input.into())?;
    let from_output = pipe::Receiver::from_owned_fd(from_output.into())?;
    let from_error = pipe::Receiver::from_owned_fd(from_error.into())?;
    let stdio = Stdio { input: input.into(), output: output.into(), error: error.into(), terminal: None };
    let mut ready = server.process.prepare(&tools.context, process, stdio)?;
    // A server is offered no tools.
    ready.tools_socket = None;
    link.out.send(Packet::Welcome(false));

    let has_ended = CancellationToken::new();
    let over = gone.child_token();
    let relay = Relay::new(tools, process, link.out.clone(), over.clone());
    let stop_for = |error: anyhow::Error| process.stop(Answer::error(Code::Protocol, format!("{error:#}")));
    let running = async {
        let requests = RequestRecorder::new(process.clone(), tools.context.client.clone(), None);
        let ended = recording::run(process, ready, Arc::new(requests), None).await;
        has_ended.cancel();
        over.cancel();
        ended
    };
    let requests = async {
        relay.pass_requests(link, to_input).await.unwrap_or_else(stop_for);
        if tokio::time::timeout(GRACE, has_ended.cancelled()).await.is_err() {
            process.stop(Answer::incomplete(Code::Abandoned, "its client had gone, and it did not end by itself"));
        }
    };
    let responses = async { relay.pass_responses(from_output, gone).await.unwrap_or_else(stop_for) };
    let (ended, (), (), ()) = tokio::join!(running, requests, responses, relay.pass_log(from_error, gone));
    relay.end(ended.as_ref().ok().map(|ended| ended.status))?;
    ended
}
