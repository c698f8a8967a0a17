//! Builds the sandbox of one process and runs it to its end. It writes no journal, so a replay uses it too.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use signal_hook::consts::SIGINT;
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;
use verbatim_format::{SandboxReport, Watch};
use verbatim_isolation::{Change, Event, Handle, Listener, Mount, Plan, Prepared, Running, Stdio, Watched};

use super::advice::explain;
use super::layout::{self, Layout, Restrictions, SpecialPaths, TOOLS_SOCKET, UID_FOR_ROOT};
use super::network::{Network, NetworkHandler};
use super::terminal::Console;
use super::tracked::PassedOverFiles;
use crate::os::{Caught, Signals};
use crate::spec::ProcessSpec;

/// A sandbox that is planned and not yet built.
pub struct Launch {
    /// What the sandbox will hold.
    pub plan: Plan,
    network: Network,
    restrictions: Restrictions,
}

/// A sandbox that is built, in which no program has run yet.
pub struct Ready {
    /// What it holds.
    pub report: SandboxReport,
    /// The listener at [`TOOLS_SOCKET`], until it is taken.
    pub tools_socket: Option<OwnedFd>,
    /// What its processes can reach without being refused.
    pub reach: Reach,
    prepared: Prepared,
    passed_over: PassedOverFiles,
    network: Network,
    restrictions: Restrictions,
}

/// Tells a use of a path that the sandbox allows from one that it refuses.
#[derive(Clone)]
pub struct Reach {
    mounts: Arc<[Mount]>,
}

impl Reach {
    pub(super) fn has_path(&self, path: &Path, is_change: bool) -> bool {
        !layout::is_kept_from(&self.mounts, path, is_change)
    }
}

/// The person who started a process, and who can signal and suspend it.
pub struct Foreground<'a> {
    /// Their terminal and standard streams.
    pub console: &'a Console,
    /// The signals that the host gets.
    pub signals: &'a mut Signals,
}

/// How a sandbox ended.
pub struct Ended<Stop> {
    /// The first program's exit status, as a shell gives it.
    pub status: u8,
    /// Whether the first program died of `SIGINT`.
    pub was_interrupted: bool,
    /// Why the host killed it, if it did.
    pub stop: Option<Stop>,
    /// The paths inside whose mount went away, after which they were neither hidden nor read-only.
    pub displaced: Vec<PathBuf>,
    /// The new names of files through which git would have read a configuration that the process wrote.
    pub disarmed: Vec<PathBuf>,
}

impl Launch {
    /// Plans the sandbox. `command` comes from [`layout::resolve_command`], and `placeholders` are by variable.
    pub fn new(
        process: &ProcessSpec,
        command: Vec<OsString>,
        special: &SpecialPaths,
        placeholders: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self> {
        let grant = process.grants.process.as_ref().context("these are the grants of a component")?;
        let network = Network::new(&process.grants)?;
        let Layout { mounts, environment, restrictions } =
            Layout::new(&process.grants, &process.home_files, special, network.mounts())?;
        let environment: BTreeMap<_, _> =
            network.variables().into_iter().chain(environment).chain(placeholders).collect();
        #[allow(clippy::needless_update, reason = "a plan has one more field in tests")]
        let plan = Plan {
            mounts,
            listeners: network.listeners().into_iter().chain([Listener::Unix(TOOLS_SOCKET.into())]).collect(),
            command,
            environment: environment.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            cwd: grant.cwd.clone().into(),
            watched: Watched {
                programs: grant.watch.contains(&Watch::Commands),
                paths: grant.watch.contains(&Watch::Paths),
            },
            uid_for_root: Some(UID_FOR_ROOT),
            ..Plan::default()
        };
        Ok(Self { plan, network, restrictions })
    }

    /// Builds the sandbox, and reads what the kernel says of it.
    pub fn prepare(self, stdio: Stdio) -> Result<Ready> {
        let Self { plan, network, restrictions } = self;
        let passed_over = PassedOverFiles::mark(&plan)?;
        let mut prepared = verbatim_isolation::prepare(&plan, stdio).map_err(explain)?;
        let text = |word: &OsString| word.to_string_lossy().into_owned();
        let path_text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let report = SandboxReport {
            kernel: std::mem::take(&mut prepared.kernel),
            environment: plan.environment.iter().map(|(name, value)| (text(name), text(value))).collect(),
            hidden: restrictions.hidden.iter().map(path_text).collect(),
            protected: restrictions.protected.iter().map(path_text).collect(),
        };
        let reach = Reach { mounts: plan.mounts.into() };
        Ok(Ready { report, tools_socket: prepared.sockets.pop(), reach, prepared, passed_over, network, restrictions })
    }
}

impl Ready {
    /// Builds a sandbox from a plan that no grants made. Its listeners are the network's and one more, which is given back.
    pub(crate) fn of_plan(plan: Plan, network: Network, stdio: Stdio) -> Result<(Self, OwnedFd)> {
        let mut ready = Launch { plan, network, restrictions: Restrictions::default() }.prepare(stdio)?;
        let listener = ready.tools_socket.take().context("the plan has no listener")?;
        Ok((ready, listener))
    }

    /// Runs the command until it ends or `stop` is ready. By then every process is gone, and every request has ended.
    pub async fn run<Stop>(
        mut self,
        handler: Arc<impl NetworkHandler>,
        on_event: impl FnMut(Event) + Send + 'static,
        foreground: Option<Foreground<'_>>,
        stop: impl Future<Output = Stop>,
    ) -> Result<Ended<Stop>> {
        let sockets = std::mem::take(&mut self.prepared.sockets);
        foreground.iter().for_each(|foreground| foreground.console.start());
        let running = self.prepared.start(on_event).map_err(explain)?;
        let requests = TaskTracker::new();
        let ended = tokio::select! {
            ended = supervise(running, foreground, stop) => ended,
            never = self.network.serve(sockets, handler, requests.clone()) => match never {},
        };
        requests.close();
        requests.wait().await;
        drop(self.passed_over);
        let renamed = self.restrictions.disarm_git_folders();
        let mut ended = ended?;
        for path in renamed {
            match path {
                Ok(renamed) => ended.disarmed.push(renamed),
                Err(remaining) => ended.displaced.push(remaining),
            }
        }
        Ok(ended)
    }
}

/// Passes signals and suspensions between the host and the sandbox, until the sandbox ends.
async fn supervise<Stop>(
    mut running: Running,
    foreground: Option<Foreground<'_>>,
    stop: impl Future<Output = Stop>,
) -> Result<Ended<Stop>> {
    let handle = running.handle();
    let (suspended, mut suspensions) = mpsc::unbounded_channel();
    let mut waiting = tokio::task::spawn_blocking(move || {
        loop {
            let (status, signal) = match running.wait()? {
                Change::Stopped => {
                    let _ = suspended.send(());
                    continue;
                }
                Change::Exited(status) => (status, None),
                Change::Killed(signal) => (128 + signal as u8, Some(signal)),
            };
            return std::io::Result::Ok((status, signal, running.displaced_mounts().to_vec()));
        }
    });
    // The waiting thread owns the sandbox, which must not outlive a future that is dropped.
    let _killer = KillOnDrop(handle.clone());
    let (console, mut signals) = foreground.map(|foreground| (foreground.console, foreground.signals)).unzip();
    console.iter().for_each(|console| console.pass_stops_to(handle.clone()));
    let mut stop = std::pin::pin!(stop);
    let mut stopped = None;
    loop {
        tokio::select! {
            ended = &mut waiting => {
                let (status, signal, displaced) = ended??;
                let was_interrupted = signal == Some(SIGINT);
                return Ok(Ended { status, was_interrupted, stop: stopped, displaced, disarmed: Vec::new() });
            }
            why = &mut stop, if stopped.is_none() => {
                stopped = Some(why);
                handle.kill();
            }
            Some(()) = suspensions.recv() => {
                console.iter().for_each(|console| console.suspend());
                handle.resume();
            }
            Some(caught) = async { signals.as_mut()?.next_once().await } => pass_on(&handle, caught),
        }
    }
}

fn pass_on(handle: &Handle, caught: Caught) {
    if caught.is_from_keyboard { handle.signal_group(caught.number) } else { handle.signal(caught.number) }
}

struct KillOnDrop(Handle);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}
