//! Records a contained session into a journal of its own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use verbatim_egress::credentials::{self, KnownCredentials};
use verbatim_egress::net::Client;
use verbatim_format::{Answer, EndReason, Grants, Home, Opening, Origin, Role, UserError};

use super::advice::explain;
use super::interposer::{Direct, Interposer, LiveProcess};
use super::launch::{Ended, Foreground};
use super::layout::SpecialPaths;
use super::party::load_secrets;
use super::recording::{self, LoadedProcess, SessionContext};
use super::requests::{RequestCounts, RequestRecorder};
use super::settings;
use super::snapshots::{ScanProgress, SessionSnapshots};
use super::terminal::Console;
use super::tools::LoadedTools;
use crate::approvals::{Approvals, Consent};
use crate::os::Signals;
use crate::process::end_reason;
use crate::spec::{PathRole, Spec, protected};

/// A spec that has passed every check which needs no sandbox.
pub struct ContainedSession {
    home: Home,
    spec: Spec,
    output: Option<PathBuf>,
    agent: LoadedProcess,
    tools: LoadedTools,
    special: SpecialPaths,
    client: Arc<Client>,
}

/// What became of a contained session.
pub struct ContainedOutcome {
    /// Where its journal is.
    pub path: PathBuf,
    /// How the agent's sandbox ended.
    pub ended: Ended<Answer>,
    /// What the agent asked of the network.
    pub requests: RequestCounts,
    /// Why the last snapshot could not be taken.
    pub snapshot_failure: Option<anyhow::Error>,
}

/// Makes the checks on a spec's processes that a session makes before it starts, and runs nothing.
pub fn check(home: &Home, spec: &Spec) -> Result<()> {
    protected::check_process(spec, home, None)?;
    for process in spec.process.iter().chain(&spec.servers) {
        load_secrets(&process.grants)?;
        // The command line may give the agent's command.
        if !process.command.is_empty() {
            LoadedProcess::load(spec, process, &[])?;
        }
    }
    Ok(())
}

impl ContainedSession {
    /// Checks a spec's folders, and finds its program and secrets. A `command` takes the place of the spec's.
    pub fn load(home: &Home, mut spec: Spec, command: &[OsString], output: Option<&Path>) -> Result<Self> {
        let no_process =
            || UserError::new("the spec has no [process] table", "add one, or run components with `verbatim run`");
        let process = spec.process.as_ref().with_context(no_process)?;
        let read_only = protected::check_process(&spec, home, output)?;
        let agent = LoadedProcess::load(&spec, process, command)?;
        let tools = LoadedTools::take_from(&mut spec, home, output)?;
        let secret_files =
            spec.named_paths.iter().filter(|(role, _)| *role == PathRole::Secret).map(|(_, path)| path.clone());
        let private = [home.root().into()].into_iter().chain(home.key_files()).chain(secret_files);
        let special = SpecialPaths { private: private.chain(output.map(Into::into)).collect(), read_only };
        Ok(Self {
            home: home.clone(),
            spec,
            output: output.map(Into::into),
            agent,
            tools,
            special,
            client: Arc::default(),
        })
    }

    /// Sends the session's requests through this client.
    pub fn with_client(self, client: Client) -> Self {
        Self { client: client.into(), ..self }
    }

    /// Runs the agent and records it. The journal is sealed however the agent ends.
    pub async fn record(self, consents: Vec<Consent>, progress: ScanProgress) -> Result<ContainedOutcome> {
        self.record_through(&Direct, consents, progress).await
    }

    /// The same, with every request and tool call of the agent given to `interposer` first.
    pub async fn record_through(
        mut self,
        interposer: &impl Interposer,
        consents: Vec<Consent>,
        progress: ScanProgress,
    ) -> Result<ContainedOutcome> {
        self.agent.umask = interposer.umask();
        // A machine that allows no sandbox gets no journal either.
        verbatim_isolation::probe().map_err(explain)?;
        let mut signals = Signals::catch()?;
        let (console, stdio) = Console::open().context("cannot connect the command to the standard streams")?;
        // Components may join, through the tools socket.
        let engine = crate::component::engine::identity();
        let folder = working_folder(&self.agent.spec.grants);
        let mut opening = Opening { engine, folder, ..Opening::new(&self.spec.name, Origin::Contained) };
        opening.settings.extend(settings::of(&self.agent.spec));
        let journal = self.home.record(self.output.as_deref(), interposer.opening(opening)?)?;
        let context = SessionContext {
            writer: journal.writer.clone(),
            credentials: Arc::new(self.credentials()),
            approvals: Arc::new(Approvals::new(consents, console.ask())),
            client: self.client.clone(),
            special: self.special.clone(),
        };
        let process = self.agent.begin(&context, self.agent.declare(&context.writer, Role::Process)?, None)?;
        let grants = self.spec.process.iter().chain(&self.spec.servers).map(|process| process.grants.clone());
        let snapshots = SessionSnapshots::new(&self.home, process.clone(), grants.collect());
        let requests = Arc::new(RequestRecorder::new(process.clone(), context.client.clone(), Some(snapshots.clone())));
        let running = async {
            let mut ready = self.agent.prepare(&context, &process, stdio)?;
            let tools = self.tools.open(&context, &process, &mut signals).await?;
            let socket = ready.tools_socket.take().expect("every sandbox has one");
            snapshots.start(&ready.report.hidden, progress, &mut signals).await?;
            let foreground = Foreground { console: &console, signals: &mut signals };
            let live =
                LiveProcess { process: process.clone(), requests: requests.clone(), snapshots: snapshots.clone() };
            let running = recording::run(&process, ready, interposer.network(live), Some(foreground));
            tools.serve_during(socket, interposer.tools(tools.clone()), running).await
        };
        let ended = running.await;
        console.close();
        let snapshot_failure = snapshots.end().await.err();
        let finished = recording::finish(&process, &ended);
        let reason = ended.as_ref().map_or(EndReason::Failed, |ended| end_reason(&Ok(ended.status)));
        journal.seal(reason)?;
        finished?;
        Ok(ContainedOutcome { path: journal.path, ended: ended?, requests: requests.counts(), snapshot_failure })
    }

    /// Only what the host was given is masked. Nothing that a contained process says adds to it.
    fn credentials(&self) -> KnownCredentials {
        let known = KnownCredentials::default();
        known.add_secrets(&self.agent.secrets);
        known.add(credentials::in_command(&self.agent.words));
        known
    }
}

/// The host's path of the folder in which a process starts, if that is in a granted one.
fn working_folder(grants: &Grants) -> Option<PathBuf> {
    let cwd = Path::new(&grants.process.as_ref()?.cwd);
    let holders = grants.folders.iter().filter_map(|folder| Some((folder, cwd.strip_prefix(&folder.at).ok()?)));
    let (folder, rest) = holders.max_by_key(|(folder, _)| folder.at.len())?;
    Some(Path::new(&folder.root).join(rest).components().collect())
}
