//! One workload on one journal. Every method blocks, so none may be called from a task of the runtime.

use std::sync::Arc;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use verbatim_egress::net::Client;
use verbatim_egress::record_masks;
use verbatim_egress::scrub::Span;
use verbatim_format::{Answer, Call, Code, Declaration, Gate, Op, Origin, Role, Status, StepText, Writer};
use verbatim_providers::{Delta, Tool, ToolCall};

use crate::approvals::Approvals;
use crate::component::handler::{EffectHandler, Stop};
use crate::component::live::files::GrantedFolder;
use crate::component::live::{EffectResult, Failure, LiveHandler, excerpt};
use crate::component::queue::{CallQueue, Turn};
use crate::component::tools::{Function, Invocation, requested_name, tool_call};
use crate::component::workload::{LoadedComponent, Workload};

/// Whoever started the session.
pub trait User: Send + Sync {
    /// Waits for the user's next message. Gives None when they have finished.
    fn listen(&self) -> Option<String> {
        None
    }

    /// Shows text from the harness.
    fn say(&self, _text: &str) {}

    /// Shows progress.
    fn notice(&self, _event: Notice) {}
}

/// Progress to show while a session runs. All of it is in the journal too.
pub enum Notice<'a> {
    /// The next part of the model's reply has come.
    Streamed(Delta),
    /// An attempt at a model call has ended.
    ReplyEnded,
    /// A model call failed and will be tried again.
    Retrying {
        /// Why it failed.
        cause: &'a str,
        /// How long the host waits first.
        delay: std::time::Duration,
    },
    /// A tool is about to be called.
    Calling(&'a Call),
    /// The host refused a call.
    Refused {
        /// Who made the call.
        component: &'a str,
        /// What was asked.
        call: &'a Call,
        /// The refusal.
        answer: &'a Answer,
    },
}

struct NoUser;

impl User for NoUser {}

/// What a session uses from the program that hosts it.
pub struct Services {
    /// Runs timers and the network. It must have worker threads of its own.
    pub runtime: Handle,
    /// Sends requests.
    pub client: Arc<Client>,
    /// Takes part in the conversation.
    pub user: Arc<dyn User>,
    /// Decides at the gates.
    pub approvals: Arc<Approvals>,
    /// When it is cancelled, every instance is stopped and the stop is recorded.
    pub interrupt: CancellationToken,
}

impl Services {
    /// The real network, no user and no approvals.
    pub fn new(runtime: Handle) -> Self {
        Self {
            runtime,
            client: Arc::default(),
            user: Arc::new(NoUser),
            approvals: Arc::default(),
            interrupt: CancellationToken::new(),
        }
    }
}

/// A workload that is running and being recorded. Clones share it.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    workload: Arc<Workload>,
    writer: Arc<Writer>,
    services: Services,
    /// The harness, if there is one, and then the tools.
    declarations: Vec<DeclaredComponent>,
    queue: Arc<CallQueue>,
}

/// A loaded component as one session's journal declares it.
pub(crate) struct DeclaredComponent {
    pub id: u32,
    pub role: Role,
    pub folders: Vec<GrantedFolder>,
    /// Why it was not loaded.
    refusal: Option<Answer>,
}

/// The step that makes a call, and its component.
#[derive(Clone, Copy)]
pub struct Caller {
    /// The step.
    pub step: u64,
    /// The number of the step's component in the journal.
    pub component: u32,
}

/// A call whose intent is on the record.
pub struct Job<'a> {
    session: &'a Session,
    step: u64,
    /// The position of the component that runs it and its turn, or its recorded answer if nothing will run.
    work: Result<(usize, Invocation<'a>, Turn), Box<Answer>>,
}

impl Session {
    /// Declares the components, and asks for those that need approval to be loaded.
    pub fn open(workload: Arc<Workload>, writer: Arc<Writer>, services: Services) -> Result<Self> {
        let harness = workload.harness.iter().map(|loaded| (loaded, Role::Harness));
        let mut declarations = Vec::new();
        for (loaded, role) in harness.chain(workload.tools.iter().map(|loaded| (loaded, Role::Tool))) {
            let folders = loaded.enforced.folders.iter().map(GrantedFolder::open).collect::<Result<_>>()?;
            let name = &loaded.name;
            let digest = loaded.program.digest;
            let id = writer.declare(Declaration {
                name,
                role,
                origin: Origin::Confined,
                digest: Some(digest),
                code: &loaded.code,
                grants: Some(&loaded.declared),
            })?;
            let mut refusal = None;
            if loaded.enforced.approve.contains(&Gate::Load) {
                let step = writer.begin(None, id, &Call::new(Op::Load).target(format!("{name} {digest}")))?;
                let question =
                    format!("load {name}\nBLAKE3 {digest}\nwith {}", serde_json::to_string(&loaded.declared)?);
                let approval = approve(
                    &writer,
                    &services,
                    &services.interrupt,
                    Caller { step, component: id },
                    name,
                    Gate::Load,
                    question,
                );
                refusal = Failure::split(approval)?.err();
                writer.finish(step, &refusal.clone().unwrap_or_default())?;
            }
            declarations.push(DeclaredComponent { id, role, folders, refusal });
        }
        let grants: Vec<_> = workload.harness.iter().chain(&workload.tools).map(|loaded| &loaded.enforced).collect();
        let queue = CallQueue::new(&grants);
        Ok(Self(Arc::new(Shared { workload, writer, services, declarations, queue })))
    }

    /// The components and their grants.
    pub fn workload(&self) -> &Workload {
        &self.0.workload
    }

    /// The JSON that the harness is run with.
    pub fn settings(&self) -> &str {
        &self.workload().settings
    }

    /// The journal.
    pub fn writer(&self) -> &Arc<Writer> {
        &self.0.writer
    }

    /// What the session uses from its host.
    pub fn services(&self) -> &Services {
        &self.0.services
    }

    pub(crate) fn component_at(&self, position: usize) -> (&DeclaredComponent, &LoadedComponent) {
        let workload = self.workload();
        (
            &self.0.declarations[position],
            workload.harness.iter().chain(&workload.tools).nth(position).expect("each declaration has its component"),
        )
    }

    fn tool_components(&self) -> impl Iterator<Item = (usize, &DeclaredComponent, &LoadedComponent)> {
        let declarations = (0..self.0.declarations.len()).map(|position| (position, self.component_at(position)));
        declarations
            .map(|(position, (declaration, loaded))| (position, declaration, loaded))
            .filter(|(_, declaration, _)| declaration.role == Role::Tool)
    }

    /// What the model is offered.
    pub fn tools(&self) -> Vec<Tool> {
        self.tool_components()
            .filter(|(_, declaration, _)| declaration.refusal.is_none())
            .flat_map(|(_, _, loaded)| loaded.tools())
            .collect()
    }

    fn find_tool(&self, name: &str) -> Option<(usize, &Function)> {
        self.tool_components().find_map(|(position, _, loaded)| {
            let mut functions = loaded.program.functions.callable.iter();
            Some((position, functions.find(|function| function.tool_name(&loaded.name) == name)?))
        })
    }

    /// Records the intent to run the harness, which the workload must have.
    pub fn begin_run(&self) -> Result<Job<'_>> {
        let (declaration, loaded) = self.component_at(0);
        let call = Call::new(Op::Run).data(self.settings());
        let entry = loaded.program.functions.harness_entry().expect("a harness was checked when it was loaded");
        let step = self.writer().begin(None, declaration.id, &call)?;
        let turn = Turn::immediate(self.services().interrupt.clone());
        self.admit(step, 0, &call, Ok(entry.with_settings(&call.data)), turn)
    }

    /// One call from outside any component. An error means that the journal cannot be written.
    pub fn call_tool(&self, caller: Option<Caller>, call: ToolCall) -> Result<Answer> {
        let turn = self.queue_call(&call.name);
        self.call_in_turn(caller, call, turn)
    }

    /// The same, for a call that has its place in the queue already.
    pub(crate) fn call_in_turn(&self, caller: Option<Caller>, call: ToolCall, turn: Turn) -> Result<Answer> {
        let call = tool_call(call);
        let masked = self.workload().scrubber.mask(&call.data);
        self.begin_in_turn(caller, call.clone().data(masked.bytes), &masked.spans, turn)?.run()
    }

    /// Gives a call of this tool its place behind the calls that were asked for before it.
    pub(crate) fn queue_call(&self, tool: &str) -> Turn {
        let interrupt = self.services().interrupt.child_token();
        match self.find_tool(tool) {
            Some((position, _)) => self.0.queue.join(position, interrupt),
            None => Turn::immediate(interrupt),
        }
    }

    /// Queues a tool call, records its intent, checks its arguments and asks for any approval.
    pub fn begin_tool(&self, caller: Option<Caller>, call: Call) -> Result<Job<'_>> {
        let turn = self.queue_call(&requested_name(&call));
        self.begin_in_turn(caller, call, &[], turn)
    }

    /// `masks` says where secrets were taken out of the arguments.
    fn begin_in_turn(&self, caller: Option<Caller>, call: Call, masks: &[Span], turn: Turn) -> Result<Job<'_>> {
        let name = requested_name(&call);
        let parent = caller.map(|caller| caller.step);
        let Some((position, function)) = self.find_tool(&name) else {
            let names: Vec<_> = self.tools().into_iter().map(|tool| tool.name).collect();
            let answer =
                Answer::error(Code::UnknownTool, format!("there is no tool `{name}`; there are: {}", names.join(", ")));
            let step = self.writer().begin(parent, caller.map_or(1, |caller| caller.component), &call.target(name))?;
            record_masks(self.writer(), step, StepText::Request, masks)?;
            return self.answered(step, answer);
        };
        let (declaration, loaded) = self.component_at(position);
        let call = call.target(format!("{}.{}", loaded.name, function.label));
        let step = self.writer().begin(parent, declaration.id, &call)?;
        record_masks(self.writer(), step, StepText::Request, masks)?;
        self.services().user.notice(Notice::Calling(&call));
        self.admit(step, position, &call, function.with_json(&call.data), turn)
    }

    fn admit<'a>(
        &'a self,
        step: u64,
        position: usize,
        call: &Call,
        invocation: Result<Invocation<'a>, String>,
        turn: Turn,
    ) -> Result<Job<'a>> {
        let (declaration, loaded) = self.component_at(position);
        let admitted = (|| -> EffectResult<_> {
            declaration.refusal.clone().map_or(Ok(()), Err)?;
            let invocation = invocation.map_err(|mistake| Answer::error(Code::BadArguments, mistake))?;
            if loaded.enforced.approve.contains(&Gate::Call) {
                let target = if call.op == Op::Run { loaded.name.clone() } else { excerpt(&call.target) };
                let question = format!("call {target}\n{}", excerpt(&call.data));
                self.approve(&turn, Caller { step, component: declaration.id }, &loaded.name, Gate::Call, question)?;
            }
            Ok(invocation)
        })();
        match Failure::split(admitted)? {
            Ok(invocation) => Ok(Job { session: self, step, work: Ok((position, invocation, turn)) }),
            Err(answer) => {
                self.notice_refusal(&loaded.name, call, &answer);
                self.answered(step, answer)
            }
        }
    }

    pub(crate) fn answered(&self, step: u64, answer: Answer) -> Result<Job<'_>> {
        self.writer().finish(step, &answer)?;
        Ok(Job { session: self, step, work: Err(answer.into()) })
    }

    pub(crate) fn notice_refusal(&self, component: &str, call: &Call, answer: &Answer) {
        if answer.status == Status::Denied && Stop::of(answer).is_none() {
            self.services().user.notice(Notice::Refused { component, call, answer });
        }
    }

    pub(crate) fn approve(
        &self,
        turn: &Turn,
        decided: Caller,
        name: &str,
        gate: Gate,
        question: String,
    ) -> EffectResult<()> {
        approve(self.writer(), self.services(), &turn.interrupt, decided, name, gate, question)
    }
}

impl Services {
    /// Waits for a person on a thread of its own, so that an interrupt need not wait too. Gives None on an interrupt.
    pub(crate) fn wait_for_user<T: Send + 'static>(
        &self,
        interrupt: &CancellationToken,
        wait: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || sender.send(wait()));
        self.runtime.block_on(interrupt.run_until_cancelled(receiver))?.ok()
    }

    /// Corrects the message of an interruption that stopped one call, and not the session.
    pub(crate) fn explain_stop(&self, answer: Answer) -> Answer {
        if Stop::of(&answer) != Some(Stop::Interrupted) || self.interrupt.is_cancelled() {
            return answer;
        }
        Answer { message: "the client cancelled the call".into(), ..answer }
    }

    /// The answer for something that was interrupted before it began.
    fn not_started(&self) -> Answer {
        self.explain_stop(Stop::Interrupted.answer(Status::Denied, &Default::default()))
    }
}

fn approve(
    writer: &Writer,
    services: &Services,
    interrupt: &CancellationToken,
    decided: Caller,
    name: &str,
    gate: Gate,
    question: String,
) -> EffectResult<()> {
    let call = Call::new(Op::Approval { gate }).target(question.as_str());
    let step = writer.begin(Some(decided.step), decided.component, &call)?;
    let approvals = services.approvals.clone();
    let name = name.to_owned();
    let withdrawn = interrupt.clone();
    let decision = services.wait_for_user(interrupt, move || approvals.decide(&name, gate, &question, &withdrawn));
    let decision = decision.flatten().unwrap_or_else(|| services.not_started());
    writer.finish(step, &decision)?;
    if decision.is_ok() { Ok(()) } else { Err(Answer { detail: Vec::new(), ..decision }.into()) }
}

impl Job<'_> {
    /// The recorded answer, if nothing will run.
    pub fn refusal(&self) -> Option<&Answer> {
        self.work.as_ref().err().map(Box::as_ref)
    }

    /// Waits until the call may run. If it is interrupted first, that is recorded and nothing will run.
    pub fn wait_for_turn(mut self) -> Result<Self> {
        let Ok((_, _, turn)) = &mut self.work else { return Ok(self) };
        let services = self.session.services();
        services.runtime.block_on(turn.wait());
        if turn.interrupt.is_cancelled() { self.session.answered(self.step, services.not_started()) } else { Ok(self) }
    }

    /// Executes the component live when its turn comes, and records its outcome.
    pub fn run(self) -> Result<Answer> {
        self.wait_for_turn()?.run_through(|live| Box::new(live))
    }

    /// Executes the component at once, with a handler that `wrap` puts in front of the live one, such as one that
    /// follows a record first. That handler must call [`LiveHandler::wait_for_turn`] before it goes live.
    pub fn run_through(self, wrap: impl FnOnce(LiveHandler) -> Box<dyn EffectHandler>) -> Result<Answer> {
        let (position, invocation, turn) = match self.work {
            Ok(work) => work,
            Err(answer) => return Ok(*answer),
        };
        let loaded = self.session.component_at(position).1;
        let live = LiveHandler::new(self.session.clone(), position, self.step, turn);
        crate::execute(&loaded.program, invocation, &loaded.enforced.limits, wrap(live))
    }
}
