//! One workload on one journal. Every method blocks, so none may be called from a task of the runtime.

use std::sync::Arc;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use verbatim_egress::net::Client;
use verbatim_format::{Answer, Call, Code, Declaration, Gate, Op, Origin, Role, Status, Writer};
use verbatim_providers::{Delta, Tool, ToolCall};

use crate::approvals::Approvals;
use crate::component::handler::{EffectHandler, Stop};
use crate::component::live::files::Root;
use crate::component::live::{Failure, LiveHandler, Outcome, excerpt};
use crate::component::tools::{Function, Invocation, requested_name, tool_call};
use crate::component::workload::{LoadedComponent, Workload};

/// Whoever started the session.
pub trait User: Send + Sync {
    /// None when they have finished.
    fn listen(&self) -> Option<String> {
        None
    }

    fn say(&self, _text: &str) {}

    fn notice(&self, _event: Event) {}
}

/// Progress to show. The journal has it all, too.
pub enum Event<'a> {
    Streamed(Delta),
    ReplyEnded,
    Retrying { cause: &'a str, delay: std::time::Duration },
    Calling(&'a Call),
    Refused { component: &'a str, call: &'a Call, answer: &'a Answer },
}

struct Nobody;

impl User for Nobody {}

pub struct Services {
    /// Runs timers and the network. It must have worker threads of its own.
    pub runtime: Handle,
    pub client: Arc<Client>,
    pub user: Arc<dyn User>,
    pub approvals: Arc<Approvals>,
    /// Ends every instance, on the record.
    pub interrupt: CancellationToken,
}

impl Services {
    /// The real network, no user and no approvals.
    pub fn new(runtime: Handle) -> Self {
        let (client, approvals, interrupt) = Default::default();
        Self { runtime, client, user: Arc::new(Nobody), approvals, interrupt }
    }
}

#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    workload: Arc<Workload>,
    writer: Arc<Writer>,
    services: Services,
    /// The harness, if there is one, and then the tools.
    seats: Vec<DeclaredComponent>,
}

/// A member's place in one session.
pub(crate) struct DeclaredComponent {
    pub id: u32,
    pub role: Role,
    pub roots: Vec<Root>,
    /// Why it was not loaded.
    refusal: Option<Answer>,
}

/// The step that makes a call, and its component.
#[derive(Clone, Copy)]
pub struct Caller {
    pub step: u64,
    pub component: u32,
}

/// A call whose intent is on the record.
pub struct Job<'a> {
    session: &'a Session,
    step: u64,
    /// The seat that runs it, or its recorded answer if nothing does.
    work: Result<(usize, Invocation<'a>), Box<Answer>>,
}

impl Session {
    /// Declares the components, and asks for those that need approval to be loaded.
    pub fn open(workload: Arc<Workload>, writer: Arc<Writer>, services: Services) -> Result<Self> {
        let harness = workload.harness.iter().map(|member| (member, Role::Harness));
        let mut seats = Vec::new();
        for (member, role) in harness.chain(workload.tools.iter().map(|member| (member, Role::Tool))) {
            let roots = member.reach.folders.iter().map(Root::open).collect::<Result<_>>()?;
            let (name, digest, code) = (&member.name, member.program.digest, &member.code);
            let (origin, grants) = (Origin::Confined, Some(&member.grants));
            let id = writer.declare(Declaration { name, role, origin, digest: Some(digest), code, grants })?;
            let mut refusal = None;
            if member.reach.approve.contains(&Gate::Load) {
                let step = writer.begin(None, id, &Call::new(Op::Load).target(format!("{name} {digest}")))?;
                let question = format!("load {name}\nBLAKE3 {digest}\nwith {}", serde_json::to_string(&member.grants)?);
                let approval = approve(&writer, &services, Caller { step, component: id }, name, Gate::Load, question);
                refusal = Failure::split(approval)?.err();
                writer.finish(step, &refusal.clone().unwrap_or_default())?;
            }
            seats.push(DeclaredComponent { id, role, roots, refusal });
        }
        Ok(Self(Arc::new(Shared { workload, writer, services, seats })))
    }

    pub fn workload(&self) -> &Workload {
        &self.0.workload
    }

    pub fn writer(&self) -> &Arc<Writer> {
        &self.0.writer
    }

    pub fn services(&self) -> &Services {
        &self.0.services
    }

    pub(crate) fn seat(&self, place: usize) -> (&DeclaredComponent, &LoadedComponent) {
        let workload = self.workload();
        (
            &self.0.seats[place],
            workload.harness.iter().chain(&workload.tools).nth(place).expect("a member for each seat"),
        )
    }

    fn tool_seats(&self) -> impl Iterator<Item = (usize, &DeclaredComponent, &LoadedComponent)> {
        let seats = (0..self.0.seats.len()).map(|place| (place, self.seat(place)));
        seats.map(|(place, (seat, member))| (place, seat, member)).filter(|(_, seat, _)| seat.role == Role::Tool)
    }

    /// What the model is offered.
    pub fn tools(&self) -> Vec<Tool> {
        self.tool_seats()
            .filter(|(_, seat, _)| seat.refusal.is_none())
            .flat_map(|(_, _, member)| member.tools())
            .collect()
    }

    fn find_tool(&self, name: &str) -> Option<(usize, &Function)> {
        self.tool_seats().find_map(|(place, _, member)| {
            let mut functions = member.program.functions.callable.iter();
            Some((place, functions.find(|function| function.tool_name(&member.name) == name)?))
        })
    }

    /// The workload must have a harness.
    pub fn begin_run(&self) -> Result<Job<'_>> {
        let (seat, member) = self.seat(0);
        let call = Call::new(Op::Run).data(self.workload().settings.as_str());
        let entry = member.program.functions.harness_entry().expect("a harness was checked when it was loaded");
        let step = self.writer().begin(None, seat.id, &call)?;
        self.admit(step, 0, &call, Ok(entry.with_settings(&call.data)))
    }

    /// One call from outside any component. An error means that the journal cannot be written.
    pub fn call_tool(&self, caller: Option<Caller>, call: ToolCall) -> Result<Answer> {
        self.begin_tool(caller, self.outside_call(call))?.run()
    }

    pub fn outside_call(&self, call: ToolCall) -> Call {
        tool_call(ToolCall { arguments: self.workload().scrubber.scrub_text(&call.arguments), ..call })
    }

    pub fn begin_tool(&self, caller: Option<Caller>, call: Call) -> Result<Job<'_>> {
        let (name, parent) = (requested_name(&call), caller.map(|caller| caller.step));
        let Some((place, function)) = self.find_tool(&name) else {
            let names: Vec<_> = self.tools().into_iter().map(|tool| tool.name).collect();
            let answer =
                Answer::error(Code::UnknownTool, format!("there is no tool `{name}`; there are: {}", names.join(", ")));
            let step = self.writer().begin(parent, caller.map_or(1, |caller| caller.component), &call.target(name))?;
            return self.settled(step, answer);
        };
        let (seat, member) = self.seat(place);
        let call = call.target(format!("{}.{}", member.name, function.label));
        let step = self.writer().begin(parent, seat.id, &call)?;
        self.services().user.notice(Event::Calling(&call));
        self.admit(step, place, &call, function.with_json(&call.data))
    }

    fn admit<'a>(
        &'a self,
        step: u64,
        place: usize,
        call: &Call,
        invocation: Result<Invocation<'a>, String>,
    ) -> Result<Job<'a>> {
        let (seat, member) = self.seat(place);
        let admitted = (|| -> Outcome<_> {
            seat.refusal.clone().map_or(Ok(()), Err)?;
            let invocation = invocation.map_err(|mistake| Answer::error(Code::BadArguments, mistake))?;
            if member.reach.approve.contains(&Gate::Call) {
                let target = if call.op == Op::Run { member.name.clone() } else { excerpt(&call.target) };
                let question = format!("call {target}\n{}", excerpt(&call.data));
                self.approve(Caller { step, component: seat.id }, &member.name, Gate::Call, question)?;
            }
            Ok(invocation)
        })();
        match Failure::split(admitted)? {
            Ok(invocation) => Ok(Job { session: self, step, work: Ok((place, invocation)) }),
            Err(answer) => {
                self.notice_refusal(&member.name, call, &answer);
                self.settled(step, answer)
            }
        }
    }

    pub(crate) fn settled(&self, step: u64, answer: Answer) -> Result<Job<'_>> {
        self.writer().finish(step, &answer)?;
        Ok(Job { session: self, step, work: Err(answer.into()) })
    }

    pub(crate) fn notice_refusal(&self, component: &str, call: &Call, answer: &Answer) {
        if answer.status == Status::Denied && Stop::of(answer).is_none() {
            self.services().user.notice(Event::Refused { component, call, answer });
        }
    }

    pub(crate) fn approve(&self, decided: Caller, name: &str, gate: Gate, question: String) -> Outcome<()> {
        approve(self.writer(), self.services(), decided, name, gate, question)
    }
}

impl Services {
    /// Waits for a person, on a thread that an interrupt leaves behind.
    pub(crate) fn attend<T: Send + 'static>(&self, wait: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || sender.send(wait()));
        self.runtime.block_on(self.interrupt.run_until_cancelled(receiver))?.ok()
    }
}

fn approve(
    writer: &Writer,
    services: &Services,
    decided: Caller,
    name: &str,
    gate: Gate,
    question: String,
) -> Outcome<()> {
    let call = Call::new(Op::Approval { gate }).target(question.as_str());
    let step = writer.begin(Some(decided.step), decided.component, &call)?;
    let (approvals, name) = (services.approvals.clone(), name.to_owned());
    let decision = services.attend(move || approvals.decide(&name, gate, &question));
    let decision = decision.unwrap_or_else(|| Stop::Interrupted.answer(Status::Denied, &Default::default()));
    writer.finish(step, &decision)?;
    if decision.is_ok() { Ok(()) } else { Err(Answer { detail: Vec::new(), ..decision }.into()) }
}

impl Job<'_> {
    /// Why nothing will run.
    pub fn refusal(&self) -> Option<&Answer> {
        self.work.as_ref().err().map(Box::as_ref)
    }

    pub fn run(self) -> Result<Answer> {
        self.run_through(|live| Box::new(live))
    }

    /// `detour` may put a recorded past in front of the live line.
    pub fn run_through(self, detour: impl FnOnce(LiveHandler) -> Box<dyn EffectHandler>) -> Result<Answer> {
        let (place, invocation) = match self.work {
            Ok(work) => work,
            Err(answer) => return Ok(*answer),
        };
        let member = self.session.seat(place).1;
        let live = LiveHandler::new(self.session.clone(), place, self.step);
        crate::execute(&member.program, invocation, &member.reach.limits, detour(live))
    }
}
