//! Performs and records the effects of a live instance.
//!
//! Each goes through the same stages: intent, grant, approval, commit, the effect itself, and outcome.

mod budget;
pub(crate) mod environment;
pub(crate) mod files;
mod http;
mod model;
mod past;
mod retry;
pub mod stores;
mod transfer;

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use anyhow::Result;
use verbatim_egress::mask_answer;
use verbatim_format::{Answer, Call, Code, Gate, Grants, Op, Role, Status, Writer};

use self::budget::Budget;
use self::transfer::Transfer;
use crate::component::handler::{EffectHandler, Stop, StopCheck};
use crate::component::queue::Turn;
use crate::component::session::{Caller, DeclaredComponent, Job, Session};
use crate::component::workload::LoadedComponent;

pub(crate) use verbatim_egress::Failure;

pub use self::environment::environment;
pub use self::model::reply_answer;
pub use self::past::PastResponse;

const MAX_EXCERPT: usize = 8 << 10;

/// Handles one instance's effects by performing and recording them.
pub struct LiveHandler {
    session: Session,
    position: usize,
    /// The run or tool call.
    step: u64,
    budget: Budget,
    clock: Clock,
    files: files::Files,
    transfers: BTreeMap<u32, Transfer>,
    /// It is given up with the handler, after the outcome is recorded.
    turn: Turn,
}

/// The monotonic clock: a moment, and what it read then.
#[derive(Clone, Copy)]
struct Clock(Instant, u64);

impl Clock {
    fn now(self) -> u64 {
        self.1.saturating_add(self.0.elapsed().as_nanos() as u64)
    }
}

pub(crate) type EffectResult<T = Answer> = Result<T, Failure>;

/// The start of some bytes, for a question to a person.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_EXCERPT)]);
    match bytes.len().saturating_sub(MAX_EXCERPT) {
        0 => shown.into(),
        more => format!("{shown}\n[and {more} more bytes, which `verbatim view last` shows]"),
    }
}

fn as_json(value: &impl serde::Serialize) -> Answer {
    Answer::ok(serde_json::to_vec(value).expect("plain data"))
}

/// Gives each job a thread on which to wait for its turn and run, and returns their answers in order.
pub fn in_parallel(jobs: Vec<impl FnOnce() -> Result<Answer> + Send>) -> Result<Vec<Answer>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = jobs.into_iter().map(|job| scope.spawn(job)).collect();
        threads.into_iter().map(|thread| thread.join().expect("a job does not panic")).collect()
    })
}

impl LiveHandler {
    pub(crate) fn new(session: Session, position: usize, step: u64, turn: Turn) -> Self {
        let budget = Budget::new(&session.component_at(position).1.enforced.limits, turn.interrupt.clone());
        Self {
            session,
            position,
            step,
            budget,
            clock: Clock(Instant::now(), 0),
            files: files::Files::default(),
            transfers: BTreeMap::new(),
            turn,
        }
    }

    /// Waits until the call may have effects, or is interrupted. The wait does not count towards its `time` limit.
    pub fn wait_for_turn(&mut self) {
        self.budget.pause(|| self.session.services().runtime.block_on(self.turn.wait()));
    }

    /// The session that the instance belongs to.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The instance's own step and component.
    pub fn caller(&self) -> Caller {
        Caller { step: self.step, component: self.declaration().id }
    }

    fn declaration(&self) -> &DeclaredComponent {
        self.session.component_at(self.position).0
    }

    fn loaded(&self) -> &LoadedComponent {
        self.session.component_at(self.position).1
    }

    fn enforced(&self) -> &Grants {
        &self.loaded().enforced
    }

    fn writer(&self) -> &Writer {
        self.session.writer()
    }

    fn stopped(&self, stop: Stop, status: Status) -> Failure {
        self.session.services().explain_stop(stop.answer(status, &self.enforced().limits)).into()
    }

    /// Checks what every effect needs. An instance that is past a limit is refused on the record, which ends it.
    fn admit(&mut self, call: &Call) -> EffectResult<()> {
        self.budget.admit(call).map_err(|stop| self.stopped(stop, Status::Denied))?;
        let is_for_harness = matches!(call.op, Op::Model | Op::Tool | Op::ListTools | Op::Listen | Op::Say);
        if is_for_harness && self.declaration().role != Role::Harness {
            return Err(
                Answer::denied(Code::NotHarness, "only the harness can call the model, tools or the user").into()
            );
        }
        Ok(())
    }

    fn approve(&self, step: u64, gate: Gate, question: impl FnOnce() -> String) -> EffectResult<()> {
        if !self.enforced().approve.contains(&gate) {
            return Ok(());
        }
        let name = &self.loaded().name;
        let question = format!("{name} wants to {}", question());
        self.untimed(|| self.session.approve(&self.turn, Caller { step, ..self.caller() }, name, gate, question))
    }

    /// Does work whose time does not count towards the component's `time` limit.
    pub fn untimed<T>(&self, work: impl FnOnce() -> T) -> T {
        self.budget.pause(work)
    }

    fn perform(&mut self, step: u64, call: &Call) -> EffectResult {
        self.admit(call)?;
        Ok(match &call.op {
            Op::File { handle, action } => self.file(step, *handle, action, call)?,
            Op::Folders => self.offer_folders(),
            Op::Http { request } => self.send(step, *request, call)?,
            Op::Response { request } => self.response(*request),
            Op::Receive { request, length, block } => self.receive(*request, *length, *block)?,
            Op::Poll { waits, block } => self.poll(waits, *block)?,
            Op::Store(action) => self.store(action, call)?,
            Op::Model => self.untimed(|| self.ask_model(step, call))?,
            Op::ListTools => as_json(&self.session.tools()),
            Op::Listen => self.listen(step)?,
            Op::Say => self.say(&call.data)?,
            Op::Environment => environment(&self.loaded().name, self.enforced()),
            Op::Clock { wall: false } => Answer::clock(self.clock.now()),
            Op::Clock { wall: true } => {
                Answer::clock(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
            }
            Op::Random { length } => {
                let mut bytes = vec![0; *length as usize];
                getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
                Answer::ok(bytes)
            }
            Op::Print { .. } | Op::Abandon { .. } => Answer::default(),
            Op::Socket => Answer::denied(Code::NotGranted, "components have no sockets; they can use wasi:http"),
            Op::Dns => Answer::denied(Code::NotGranted, "components cannot look up names; they can use wasi:http"),
            Op::Import => Answer::denied(Code::NotGranted, "Verbatim does not offer this import"),
            op @ (Op::Run
            | Op::Tool
            | Op::Load
            | Op::Exchange
            | Op::Mcp { .. }
            | Op::Process
            | Op::Unrecognised
            | Op::Sandbox
            | Op::Command
            | Op::Path
            | Op::Snapshot { .. }
            | Op::Approval { .. }) => unreachable!("no adapter makes {op:?} as an effect"),
        })
    }

    fn listen(&self, step: u64) -> EffectResult {
        let services = self.session.services();
        let user = services.user.clone();
        match self.untimed(|| services.wait_for_user(&self.turn.interrupt, move || user.listen())) {
            Some(Some(text)) => {
                Ok(mask_answer(self.writer(), step, Answer::present(text), &self.session.workload().scrubber)?)
            }
            Some(None) => Ok(Answer::absent()),
            None => Err(self.stopped(Stop::Interrupted, Status::Incomplete)),
        }
    }

    /// A reader that has stopped reading can block this for any time, so an interrupt does not wait for it.
    fn say(&self, text: &[u8]) -> EffectResult {
        self.writer().commit()?;
        let services = self.session.services();
        let user = services.user.clone();
        let text = String::from_utf8_lossy(text).into_owned();
        match self.untimed(|| services.wait_for_user(&self.turn.interrupt, move || user.say(&text))) {
            Some(()) => Ok(Answer::default()),
            None => Err(self.stopped(Stop::Interrupted, Status::Incomplete)),
        }
    }

    /// Records a tool call's intent and decides whether it may run.
    pub fn begin_tool<'a>(&mut self, session: &'a Session, call: Call) -> Result<Job<'a>> {
        let Err(refusal) = Failure::split(self.admit(&call))? else {
            return self.untimed(|| session.begin_tool(Some(self.caller()), call));
        };
        let name = crate::component::tools::requested_name(&call);
        let call = call.target(name);
        session.notice_refusal(&self.loaded().name, &call, &refusal);
        session.answered(self.writer().begin(Some(self.step), self.declaration().id, &call)?, refusal)
    }
}

impl EffectHandler for LiveHandler {
    fn effect(&mut self, mut call: Call) -> Result<Answer> {
        if let (Op::Model, Some(model)) = (&call.op, &self.enforced().model) {
            call.target = model.name.clone().into_bytes();
        }
        let step = self.writer().begin(Some(self.step), self.declaration().id, &call)?;
        let outcome = Failure::split(self.perform(step, &call))?;
        if let (Op::Http { .. }, Ok(_)) = (&call.op, &outcome) {
            return Ok(Answer::default());
        }
        let answer = outcome.unwrap_or_else(|failure| failure);
        let data = self.writer().finish(step, &answer)?;
        self.budget.count(&answer);
        self.session.notice_refusal(&self.loaded().name, &call, &answer);
        self.follow_transfer(&call.op, &answer, data)?;
        Ok(answer)
    }

    fn tools(&mut self, calls: Vec<Call>) -> Result<Vec<Answer>> {
        let session = self.session.clone();
        let jobs = calls.into_iter().map(|call| self.begin_tool(&session, call).map(|job| || job.run()));
        let jobs = jobs.collect::<Result<Vec<_>>>()?;
        self.untimed(|| in_parallel(jobs))
    }

    fn admit_last_write(&mut self, _: u64) -> bool {
        self.budget.lift();
        true
    }

    fn is_first_release(&self) -> bool {
        verbatim_format::http::has_first_wasi(self.writer().start())
    }

    fn stop_check(&self) -> StopCheck {
        self.budget.stop_check()
    }

    fn end(mut self: Box<Self>, answer: &Answer) -> Result<()> {
        self.end_transfers(Stop::of(answer))?;
        let answer = self.session.services().explain_stop(answer.clone());
        Ok(self.writer().finish(self.step, &answer).map(drop)?)
    }
}
