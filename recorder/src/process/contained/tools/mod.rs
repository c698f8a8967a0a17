//! The tools of a contained session: the components and stdio servers of its own spec, and no others.
//!
//! A server that `verbatim mcp` asks for is a `process` beneath the agent's. The messages of a `verbatim serve` are `mcp`
//! steps beneath the agent's process, with `serve N` as their detail. Beneath each is the `tool` step of a component, or the
//! `process` of a server that had to start for it.

mod gate;
mod relay;
mod server;
mod socket;

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, bail, ensure};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use verbatim_format::{Answer, Call, Code, Gate, Home, Op, Role, Status};

use self::server::Server;
pub use self::socket::{ToolsHandler, ToolsSocket};
use super::party::ContainedProcess;
use super::recording::{LoadedProcess, SessionContext};
use crate::component::session::{Caller, Services, Session};
use crate::mcp::{Hello, Link, MessageRecorder, Packet, ServerClient, Toolset};
use crate::os::Signals;
use crate::{Engine, Spec, Workload};

/// A spec's tools, compiled and with their secrets. That is done before there is a journal.
pub(crate) struct LoadedTools {
    name: String,
    /// None if there are no components.
    workload: Option<Arc<Workload>>,
    servers: Vec<LoadedProcess>,
}

/// The tools of a session that is being recorded.
pub(crate) struct Tools {
    name: String,
    context: SessionContext,
    agent: Arc<ContainedProcess>,
    components: Option<Session>,
    servers: Vec<Server>,
    /// The size of the journal at which every party has used up its `journal` limit.
    max_size: u64,
    connections: AtomicU64,
    tasks: TaskTracker,
    /// It is cancelled when the session ends.
    stop: CancellationToken,
}

impl LoadedTools {
    /// Takes the components out of `spec`. `journal` is where the record will be, if that is outside the home.
    pub fn take_from(spec: &mut Spec, home: &Home, journal: Option<&Path>) -> Result<Self> {
        // The servers come first, since they are checked against the components' secrets too.
        let servers =
            spec.servers.iter().map(|server| LoadedProcess::load(spec, server, &[])).collect::<Result<_>>()?;
        let mut workload = None;
        if !spec.tools.is_empty() {
            // The processes stay in it, since their folders bear on which folders a component may have.
            let components = Spec {
                path: spec.path.clone(),
                name: spec.name.clone(),
                model: None,
                harness: None,
                tools: std::mem::take(&mut spec.tools),
                process: spec.process.clone(),
                servers: spec.servers.clone(),
                settings: spec.settings.clone(),
                named_paths: spec.named_paths.clone(),
                secrets: spec.secrets.clone(),
            };
            let loaded = Workload::load(components, &Engine::new(home)?)?;
            journal.map_or(Ok(()), |path| loaded.check_journal_path(path))?;
            workload = Some(Arc::new(loaded));
        }
        Ok(Self { name: spec.name.clone(), workload, servers })
    }

    /// Declares the tools, and asks for those that need approval to be loaded. A signal ends those questions and the session.
    ///
    /// The agent must not have started, since it could change where a component's folder leads.
    pub async fn open(
        self,
        context: &SessionContext,
        agent: &Arc<ContainedProcess>,
        signals: &mut Signals,
    ) -> Result<Arc<Tools>> {
        let stop = CancellationToken::new();
        let mut declaring = std::pin::pin!(self.declare(context, agent, stop.clone()));
        tokio::select! {
            biased;
            tools = &mut declaring => return tools,
            _ = signals.next() => stop.cancel(),
        }
        declaring.await?;
        bail!("the session was interrupted before its command started")
    }

    async fn declare(
        self,
        context: &SessionContext,
        agent: &Arc<ContainedProcess>,
        stop: CancellationToken,
    ) -> Result<Arc<Tools>> {
        let components = self.workload.iter().flat_map(|workload| &workload.tools).map(|loaded| &loaded.enforced);
        let grants = components.chain(self.servers.iter().map(|server| &server.spec.grants)).chain([&agent.grants]);
        let mut tools = Tools {
            name: self.name,
            context: SessionContext {
                writer: context.writer.clone(),
                credentials: context.credentials.clone(),
                approvals: context.approvals.clone(),
                client: context.client.clone(),
                special: context.special.clone(),
            },
            agent: agent.clone(),
            components: None,
            servers: Vec::new(),
            max_size: grants.fold(0, |sum, grants| grants.limits.journal.saturating_add(sum)),
            connections: 0.into(),
            tasks: TaskTracker::new(),
            stop,
        };
        if let Some(workload) = self.workload {
            workload.tools.iter().for_each(|loaded| context.credentials.add_secrets(&loaded.secrets));
            let writer = context.writer.clone();
            let services = tools.services();
            tools.components = Some(spawn_blocking(move || Session::open(workload, writer, services)).await??);
        }
        for process in self.servers {
            context.credentials.add_secrets(&process.secrets);
            let component = process.declare(&context.writer, Role::Server)?;
            let refusal = tools.approve_load(&process, component).await?;
            tools.servers.push(Server { process, component, refusal });
        }
        Ok(Arc::new(tools))
    }
}

impl Tools {
    /// Serves the agent's socket for as long as `running` takes. By the end, every tool has ended on the record.
    pub async fn serve_during<T>(
        &self,
        socket: OwnedFd,
        handler: Arc<impl ToolsHandler>,
        running: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let socket = ToolsSocket::new(socket, &self.agent.grants.limits)?;
        let ended = tokio::select! {
            ended = running => ended,
            never = socket.serve(handler, self.tasks.clone(), self.stop.clone()) => match never {},
        };
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        ended
    }

    fn services(&self) -> Services {
        Services {
            client: self.context.client.clone(),
            approvals: self.context.approvals.clone(),
            interrupt: self.stop.clone(),
            ..Services::new(Handle::current())
        }
    }

    /// Records a question beneath the step that is `decided`, and gives the refusal if it is not approved.
    async fn approve(
        &self,
        decided: Caller,
        name: &str,
        gate: Gate,
        question: String,
        withdrawn: CancellationToken,
    ) -> Result<Option<Answer>> {
        let writer = &self.context.writer;
        let call = Call::new(Op::Approval { gate }).target(question.as_str());
        let step = writer.begin(Some(decided.step), decided.component, &call)?;
        let approvals = self.context.approvals.clone();
        let name = name.to_owned();
        let interrupt = withdrawn.clone();
        let (sender, decision) = oneshot::channel();
        // It may have to wait behind another question, which a withdrawn request must not.
        std::thread::spawn(move || drop(sender.send(approvals.decide(&name, gate, &question, &interrupt))));
        let decision = withdrawn.run_until_cancelled(decision).await.and_then(Result::ok).flatten();
        let decision =
            decision.unwrap_or_else(|| Answer::denied(Code::NotApproved, "it was given up before it was approved"));
        writer.finish(step, &decision)?;
        Ok((!decision.is_ok()).then(|| Answer { detail: Vec::new(), ..decision }))
    }

    async fn approve_load(&self, process: &LoadedProcess, component: u32) -> Result<Option<Answer>> {
        let name = &process.spec.name;
        if !process.spec.grants.approve.contains(&Gate::Load) {
            return Ok(None);
        }
        let writer = &self.context.writer;
        let step = writer.begin(None, component, &Call::new(Op::Load).target(name.as_str()))?;
        let command = self.agent.scrubber().scrub_words(&process.words).join(" ");
        let question = format!("load {name}\n{command}\nwith {}", serde_json::to_string(&process.spec.grants)?);
        let refusal = self.approve(Caller { step, component }, name, Gate::Load, question, self.stop.clone()).await?;
        writer.finish(step, &refusal.clone().unwrap_or_default())?;
        Ok(refusal)
    }

    /// Counts bytes towards the agent's `journal` limit, and stops it if its tools have filled the journal.
    ///
    /// A tool's own limit is for one call or one instance, and the agent decides how many of those there are.
    fn charge_agent(&self, size: usize) -> Result<()> {
        if self.context.writer.size() > self.max_size {
            self.agent.stop(self.agent.journal_limit(Status::Error));
            bail!("the session's tools have reached their `journal` limits");
        }
        charge(&self.agent, size)
    }

    /// Answers a `verbatim serve`.
    async fn serve_all(self: Arc<Self>, mut link: Link, gone: CancellationToken) -> Result<()> {
        ensure!(
            self.components.is_some() || !self.servers.is_empty(),
            "the session's spec has no tool to serve; add a [tools.NAME] table to it"
        );
        let warnings = self.components.iter().flat_map(|session| session.workload().warnings());
        warnings.for_each(|warning| link.out.send(Packet::Warning(warning)));
        link.out.send(Packet::Welcome(false));

        let instances = TaskTracker::new();
        let servers = (0..self.servers.len()).map(|position| self.client_of(position, &link, &gone, &instances));
        let meter = |size| self.charge_agent(size);
        let toolset = Toolset {
            name: self.name.clone(),
            session: self.components.clone(),
            servers: servers.collect(),
            interrupt: gone.child_token(),
            meter: Some(&meter),
        };
        let detail = format!("serve {}", self.connections.fetch_add(1, Ordering::Relaxed) + 1);
        let agent = &self.agent;
        let mut recorder = MessageRecorder::beneath(&agent.writer, agent.caller, detail, || agent.scrubber());
        let served = toolset.serve(Some(&mut recorder), &mut link).await;
        instances.close();
        instances.wait().await;
        recorder.end_messages(None)?;
        link.out.send(Packet::ServerEnded(served?));
        Ok(())
    }

    /// The client through which a `verbatim serve` reaches one server. Its instances run in `instances`.
    fn client_of(
        self: &Arc<Self>,
        position: usize,
        link: &Link,
        gone: &CancellationToken,
        instances: &TaskTracker,
    ) -> ServerClient {
        let tools = self.clone();
        let gone = gone.clone();
        // The tracker waits for the client too, which may be just about to start an instance.
        let token = instances.token();
        ServerClient::new(&self.servers[position].process.spec.name, link.out.clone(), move |cause| {
            let (near, far) = Link::pair();
            let out = far.out.clone();
            let parent = cause.unwrap_or(tools.agent.caller).step;
            let serving = server::connect(tools.clone(), position, parent, far, gone.clone());
            token.task_tracker().spawn(async move {
                serving.await.unwrap_or_else(|error| out.send(Packet::Refusal(format!("{error:#}"))));
            });
            near
        })
    }
}

impl ToolsHandler for Tools {
    async fn join(self: Arc<Self>, hello: Hello, link: Link, gone: CancellationToken) -> Result<()> {
        if let Some(position) = self.servers.iter().position(|server| server.process.words == hello.words) {
            let parent = self.agent.caller.step;
            return server::connect(self, position, parent, link, gone).await;
        }
        if hello.is_serve() {
            return self.serve_all(link, gone).await;
        }
        let (program, arguments) = hello.words.split_first().map_or(("", &[][..]), |(first, rest)| (first, rest));
        let call = Call::new(Op::Process).target(program).data(serde_json::Value::from(arguments).to_string());
        self.agent.refuse(None, call, "no tool of the spec has this command");
        if program.contains("://") {
            bail!(
                "a contained session reaches a remote server directly; give the client its URL, and list its host in `hosts`"
            );
        }
        bail!(
            "no tool of the session's spec has this command; add [tools.NAME] to the spec with `command = {}`, or start \
             the server without `verbatim mcp` to run it under the agent's own grants",
            serde_json::Value::from(hello.words)
        )
    }

    fn refused(&self, cause: &str) {
        self.agent.refuse(None, Call::new(Op::Mcp { from_server: false }), cause);
    }
}

/// Counts bytes towards a process's `journal` limit. It fails, and the process is stopped, if they do not fit.
fn charge(process: &ContainedProcess, size: usize) -> Result<()> {
    process.count(size as u64);
    ensure!(process.has_room(), "`{}` has reached its `journal` limit", process.name);
    Ok(())
}
