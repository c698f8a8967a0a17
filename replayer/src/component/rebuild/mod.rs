//! The effect handler for a changed build. Its side effects must be the recorded ones, in the recorded order.
//!
//! Its queries are answered from what the journal shows of that moment. A query with no such answer is a divergence.

mod files;
mod timing;

use std::collections::VecDeque;

use anyhow::Result;
use verbatim_format::{Answer, Body, Call, FileAction, InReplay, Kind, Op, Status, Step};
use verbatim_inspect::compare::without_handles;
use verbatim_recorder::component::handler::{EffectHandler, Stop, StopCheck};
use verbatim_recorder::component::live::environment;

use self::files::{ChangeCounts, RecordedReads};
use self::timing::Timing;
use super::Execution;

/// The recorded effects of one instance, arranged to answer another build of its component.
pub(super) struct RebuildTape {
    execution: Execution,
    side_effects: VecDeque<SideEffect>,
    reads: RecordedReads,
    changes: ChangeCounts,
    timing: Timing,
    random: VecDeque<u8>,
    /// The steps that gave the environment, the folders and the tools.
    setup: Vec<Step>,
}

/// A recorded step that the new build must make too.
enum SideEffect {
    /// A write to a file, which the build may divide differently.
    Write(Write),
    /// A sync of the file at this path. The build may sync more often, but not less.
    Sync { step: u64, path: Vec<u8> },
    /// A call that must be made exactly as it was recorded.
    Exact { step: u64 },
}

impl SideEffect {
    fn step(&self) -> u64 {
        let (Self::Write(Write { step, .. }) | Self::Sync { step, .. } | Self::Exact { step }) = self;
        *step
    }

    fn as_write(&mut self) -> Option<&mut Write> {
        match self {
            Self::Write(write) => Some(write),
            Self::Sync { .. } | Self::Exact { .. } => None,
        }
    }

    fn is_write(&self) -> bool {
        matches!(self, Self::Write(_))
    }
}

/// A recorded write, of which `done` bytes have been matched. Writes are compared as one stream of bytes for each file,
/// however they are divided into calls.
struct Write {
    step: u64,
    file: u64,
    offset: Option<u64>,
    data: Body,
    done: u64,
}

/// Whether a build must make this call as it was recorded, and in order.
fn is_side_effect(op: &Op) -> bool {
    match op.meaning().replay {
        InReplay::Instance | InReplay::SideEffect => true,
        // No component makes these, so one that is recorded as its effect makes the replay diverge.
        InReplay::Evidence | InReplay::Relayed => true,
        InReplay::Query => false,
    }
}

impl RebuildTape {
    pub fn new(execution: Execution) -> Result<Self> {
        let journal = execution.journal.clone();
        let mut tape = Self {
            timing: Timing::new(&execution),
            execution,
            side_effects: VecDeque::new(),
            reads: RecordedReads::default(),
            changes: ChangeCounts::default(),
            random: VecDeque::new(),
            setup: Vec::new(),
        };
        let mut recorded_changes = ChangeCounts::default();
        for number in tape.execution.effects() {
            let step = journal.step(number)?;
            let size = journal.size(step.intent.call.data);
            let answer = step.answer().cloned();
            let call = journal.read_call(&Call { data: Body::default(), ..step.intent.call.clone() })?;
            tape.add(step, &call, size, &recorded_changes)?;
            recorded_changes.follow(&call, size, answer.as_ref());
        }
        Ok(tape)
    }

    /// Puts a recorded step on the tape. `call` lacks its data, which has `size` bytes.
    fn add(&mut self, step: Step, call: &Call, size: u64, changes: &ChangeCounts) -> Result<()> {
        let number = step.intent.step;
        if let Op::File { handle, action: FileAction::Write { offset } } = call.op {
            let write =
                Write { step: number, file: changes.file(handle), offset, data: step.intent.call.data, done: 0 };
            self.side_effects.extend((size > 0).then_some(SideEffect::Write(write)));
        } else if let Op::File { action: FileAction::Sync, .. } = call.op {
            self.side_effects.push_back(SideEffect::Sync { step: number, path: call.target.clone() });
        } else if is_side_effect(&call.op) {
            self.side_effects.push_back(SideEffect::Exact { step: number });
        } else if step.outcome.is_some() {
            self.add_query(step, call, changes)?;
        }
        Ok(())
    }

    /// Keeps the answer to a recorded query for the new build.
    fn add_query(&mut self, step: Step, call: &Call, changes: &ChangeCounts) -> Result<()> {
        let journal = &self.execution.journal;
        match call.op.kind() {
            Kind::File | Kind::Store => self.reads.learn(changes, call, &step, journal),
            Kind::Random => self.random.extend(self.execution.answer(&step)?.data),
            Kind::Setup => self.setup.push(step),
            Kind::Clock | Kind::Poll | Kind::Receive => self.timing.learn(&step, journal),
            // A build may print whatever it likes.
            Kind::Print => {}
            Kind::Model
            | Kind::Tool
            | Kind::Http
            | Kind::Socket
            | Kind::Dns
            | Kind::Approval
            | Kind::User
            | Kind::Run
            | Kind::Process
            | Kind::Load
            | Kind::Exchange
            | Kind::Mcp
            | Kind::Unrecognised => {
                anyhow::bail!("step {} is a query that cannot be answered for another build", step.intent.step)
            }
        }
        Ok(())
    }

    /// The step of the next side effect other than a write. Nothing recorded after it has happened yet.
    fn next_side_effect(&self) -> u64 {
        self.side_effects.iter().find(|effect| !effect.is_write()).map_or(u64::MAX, SideEffect::step)
    }

    /// Compares a call with the next side effect, and gives the recorded answer.
    fn match_side_effect(&mut self, call: &Call) -> Result<Answer> {
        let number = self.side_effects.pop_front().ok_or_else(|| self.execution.extra(call))?.step();
        let step = self.execution.journal.step(number)?;
        let [recorded, replayed] = [self.execution.recorded_call(&step)?, call.clone()]
            .map(|call| Call { op: without_handles(&call.op), ..call });
        self.execution.compare(number, &recorded, &replayed)?;
        self.timing.pass(number);
        if let Op::Http { request } = call.op {
            self.timing.send(request, &step.intent);
        }
        self.execution.answer(&step)
    }

    fn write(&mut self, file: u64, mut offset: Option<u64>, call: &Call) -> Result<Answer> {
        let mut rest = &call.data[..];
        let mut answer = Answer::default();
        let piece = |offset, data: &[u8]| {
            Call::new(Op::File { handle: 0, action: FileAction::Write { offset } }).target(&*call.target).data(data)
        };
        while !rest.is_empty() {
            let writes = self.side_effects.iter_mut().map_while(SideEffect::as_write);
            let Some((position, write)) = writes.enumerate().find(|(_, write)| write.file == file) else {
                return if self.side_effects.front().is_some_and(|effect| !effect.is_write()) {
                    self.match_side_effect(&piece(offset, rest))
                } else {
                    Err(self.execution.extra(&piece(offset, rest)))
                };
            };
            let journal = self.execution.journal.clone();
            let recorded = journal.read_part(write.data, write.done, rest.len() as u64)?;
            let (own, later) = rest.split_at(recorded.len());
            let recorded_offset = write.offset.map(|start| start.saturating_add(write.done));
            let shown = if own == recorded { own } else { rest };
            self.execution.compare(write.step, &piece(recorded_offset, &recorded), &piece(offset, shown))?;
            if answer.is_ok() {
                answer = self.execution.answer(&journal.step(write.step)?)?;
            }
            write.done += own.len() as u64;
            if write.done >= journal.size(write.data) {
                self.side_effects.remove(position);
            }
            rest = later;
            offset = offset.map(|offset| offset.saturating_add(own.len() as u64));
        }
        Ok(answer)
    }

    /// Answers a query, or gives None if the journal does not show the answer.
    fn ask(&mut self, call: &Call) -> Result<Option<Answer>> {
        let execution = &self.execution;
        let next_side_effect = self.next_side_effect();
        if let Some(step) = self.setup.iter().find(|step| step.intent.call.op == call.op) {
            return execution.answer(step).map(Some);
        }
        Ok(match &call.op {
            Op::Print { .. } | Op::Abandon { .. } | Op::File { action: FileAction::Close | FileAction::Sync, .. } => {
                Some(Answer::default())
            }
            Op::Environment => Some(environment(&execution.component, &execution.grants)),
            Op::Folders => {
                let paths: Vec<_> = execution.grants.folders.iter().map(|folder| &folder.at).collect();
                Some(Answer::ok(serde_json::to_vec(&paths)?))
            }
            Op::Random { length } => (*length <= self.random.len() as u64)
                .then(|| Answer::ok(self.random.drain(..*length as usize).collect::<Vec<_>>())),
            Op::File { .. } | Op::Store(_) => self.reads.answer(&self.changes, call, &execution.journal)?,
            op => self.timing.answer(op, next_side_effect, &execution.journal)?,
        })
    }
}

impl EffectHandler for RebuildTape {
    fn effect(&mut self, call: Call) -> Result<Answer> {
        let answer = match call.op {
            Op::File { handle, action: FileAction::Write { offset } } => {
                self.write(self.changes.file(handle), offset, &call)?
            }
            // A build may sync more, but not less.
            Op::File { action: FileAction::Sync, .. } if matches!(self.side_effects.front(), Some(SideEffect::Sync { path, .. }) if *path == call.target) => {
                self.match_side_effect(&call)?
            }
            _ if is_side_effect(&call.op) => self.match_side_effect(&call)?,
            _ => self.ask(&call)?.ok_or_else(|| self.execution.extra(&call))?,
        };
        let limits = &self.execution.grants.limits;
        if self.timing.added_milliseconds() > limits.time {
            return Ok(Stop::Time.answer(Status::Incomplete, limits));
        }
        self.changes.follow(&call, call.data.len() as u64, Some(&answer));
        Ok(answer)
    }

    fn tools(&mut self, calls: Vec<Call>) -> Result<Vec<Answer>> {
        calls.into_iter().map(|call| self.effect(call)).collect()
    }

    fn stop_check(&self) -> StopCheck {
        self.execution.stop_check(Default::default())
    }

    fn end(self: Box<Self>, answer: &Answer) -> Result<()> {
        self.execution.conclude(answer, self.side_effects.front().map(SideEffect::step))
    }
}
