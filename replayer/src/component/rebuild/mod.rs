//! The effect handler for a changed build. Its side effects must be the recorded ones, in the recorded order.
//!
//! Its queries are answered from what the journal shows of that moment. A query with no such answer is a divergence.
//! Only random bytes and the details of a file are guessed, and `trials` finds out whether those guesses matter.

mod clocks;
mod files;
mod guesses;
mod pace;
mod paths;
mod random;
mod sleep;
mod timeouts;
mod timing;
mod trials;

use std::collections::VecDeque;

use anyhow::{Result, bail};
use verbatim_format::{Answer, Body, Call, Digest, FileAction, InReplay, Kind, Op, Outline, Status, Step, Wait};
use verbatim_inspect::compare::without_handles;
use verbatim_recorder::component::builtin::gets_replacements;
use verbatim_recorder::component::handler::{EffectHandler, Stop, StopCheck};
use verbatim_recorder::component::live::environment;

use self::files::{ChangeCounts, Handle, RecordedReads};
use self::pace::Pace;
use self::paths::RecordedPaths;
use self::timing::{MILLISECOND, Reordering, Timing};
use self::trials::NEEDS_RANDOM_BYTES;
use super::Execution;
use super::report::Unproven;

pub(super) use self::trials::{Trial, replay_rebuild};

/// The recorded effects of one instance, arranged to answer another build of its component.
pub(super) struct RebuildTape {
    execution: Execution,
    side_effects: VecDeque<SideEffect>,
    reads: RecordedReads,
    paths: RecordedPaths,
    changes: ChangeCounts,
    timing: Timing,
    pace: Pace,
    trial: Trial,
    build: Digest,
    /// The host would replace a file in one step for just one of the two builds.
    has_other_replacement: bool,
    /// The build is the recorded one, which is run for comparison. It is neither slower nor faster.
    is_unchanged: bool,
    /// The steps that gave the environment, the folders and the tools.
    setup: Vec<Step>,
    /// The latest tool call that was matched, of those that ran.
    last_tool_call: Option<Outline>,
}

/// A recorded step that the new build must make too.
enum SideEffect {
    /// A write to a file, which the build may divide differently.
    Write(Write),
    /// A sync of this file. The build may sync more often, but not less.
    Sync { step: u64, handle: Handle },
    /// A call that must be made exactly as it was recorded, through these handles.
    Exact { step: u64, handles: Vec<Handle> },
}

impl SideEffect {
    fn step(&self) -> u64 {
        let (Self::Write(Write { step, .. }) | Self::Sync { step, .. } | Self::Exact { step, .. }) = self;
        *step
    }

    fn handles(&self) -> &[Handle] {
        match self {
            Self::Write(Write { handle, .. }) | Self::Sync { handle, .. } => std::slice::from_ref(handle),
            Self::Exact { handles, .. } => handles,
        }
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
    handle: Handle,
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

/// Fails unless a call that is otherwise as recorded at `step` goes through the same handle.
fn compare_handles(execution: &Execution, step: u64, call: &Call, recorded: &Handle, replayed: &Handle) -> Result<()> {
    if recorded == replayed {
        return Ok(());
    }
    Err(execution.other_handle(step, call, [recorded, replayed].map(Handle::describe)))
}

/// Fails unless the side effect of `step` has kept its place among the responses.
fn compare_order(execution: &Execution, timing: &Timing, step: u64, is_write: bool) -> Result<()> {
    match timing.reordering(step, is_write) {
        None => Ok(()),
        Some(Reordering::Early(awaited)) => {
            Err(execution.missing_call(awaited, format!("goes on to step {step} without waiting for it")))
        }
        Some(Reordering::Late) => {
            Err(execution.missing_call(step, "first waits for a response that was still under way".into()))
        }
    }
}

impl RebuildTape {
    pub fn new(execution: Execution, build: Digest, trial: Trial) -> Result<Self> {
        let journal = execution.journal.clone();
        let recorded = journal.component(execution.step.intent.component);
        let mut tape = Self {
            timing: Timing::new(&execution),
            pace: Pace::new(&execution),
            paths: RecordedPaths::new(&execution.grants),
            trial,
            build,
            has_other_replacement: false,
            is_unchanged: recorded.is_some_and(|component| component.digest == Some(build)),
            execution,
            side_effects: VecDeque::new(),
            reads: RecordedReads::default(),
            changes: ChangeCounts::default(),
            setup: Vec::new(),
            last_tool_call: None,
        };
        tape.trial.clocks.start_at(tape.timing.wall_start());
        let mut recorded_changes = ChangeCounts::default();
        for number in tape.execution.effects() {
            let step = journal.step(number)?;
            let size = journal.size(step.intent.call.data);
            let answer = step.answer().cloned();
            let call = journal.read_call(&Call { data: Body::default(), ..step.intent.call.clone() })?;
            tape.pace.learn(&step, &journal);
            tape.add(step, &call, size, &recorded_changes)?;
            answer
                .iter()
                .for_each(|answer| tape.paths.learn_before(&recorded_changes, &call, number, answer, &journal));
            recorded_changes.follow(&call, size, answer.as_ref());
            answer.iter().for_each(|answer| tape.paths.learn_after(&recorded_changes, &call, number, answer));
        }
        tape.pace.resume();
        Ok(tape)
    }

    /// Puts a recorded step on the tape. `call` lacks its data, which has `size` bytes.
    fn add(&mut self, step: Step, call: &Call, size: u64, changes: &ChangeCounts) -> Result<()> {
        let number = step.intent.step;
        if let Op::File { handle, action: FileAction::Write { offset } } = call.op
            && let handle = changes.handle(handle)
            && handle.can_write
        {
            let write = Write { step: number, handle, offset, data: step.intent.call.data, done: 0 };
            self.side_effects.extend((size > 0).then_some(SideEffect::Write(write)));
        } else if let Op::File { handle, action: FileAction::Sync } = call.op {
            self.side_effects.push_back(SideEffect::Sync { step: number, handle: changes.handle(handle) });
        } else if is_side_effect(&call.op) {
            self.side_effects.push_back(SideEffect::Exact { step: number, handles: changes.handles_of(&call.op) });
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
            Kind::Random => self.trial.draws.learn(step.intent.step, self.execution.answer(&step)?.data),
            Kind::Setup => self.setup.push(step),
            Kind::Clock | Kind::Poll | Kind::Receive => self.timing.learn(&step, journal),
            // A build may print whatever it likes.
            Kind::Print => {}
            Kind::Model
            | Kind::Tool
            | Kind::Http
            | Kind::Socket
            | Kind::Dns
            | Kind::Import
            | Kind::Approval
            | Kind::User
            | Kind::Run
            | Kind::Process
            | Kind::Load
            | Kind::Exchange
            | Kind::Mcp
            | Kind::Sandbox
            | Kind::Command
            | Kind::Snapshot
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
        let effect = self.side_effects.pop_front().ok_or_else(|| self.execution.extra(call))?;
        let number = effect.step();
        let step = self.execution.journal.step(number)?;
        let [recorded, replayed] = [self.execution.recorded_call(&step)?, call.clone()]
            .map(|call| Call { op: without_handles(&call.op), ..call });
        self.execution.compare(number, &recorded, &timeouts::as_recorded_if_harmless(replayed, &recorded, &step))?;
        for (recorded, replayed) in effect.handles().iter().zip(self.changes.handles_of(&call.op)) {
            compare_handles(&self.execution, number, call, recorded, &replayed)?;
        }
        compare_order(&self.execution, &self.timing, number, false)?;
        self.timing.pass(number);
        if let Op::Http { request } = call.op {
            self.timing.send(request, &step.intent);
        }
        self.pace.act(&call.op, number, &self.timing.sleep);
        let answer = self.execution.answer(&step)?;
        if matches!(call.op, Op::File { action: FileAction::Open { mode, .. }, .. } if mode.truncate) && answer.is_ok()
        {
            self.has_other_replacement |= answer.opens_replacement() != gets_replacements(self.build);
        }
        Ok(answer)
    }

    fn write(&mut self, handle: &Handle, mut offset: Option<u64>, call: &Call) -> Result<Answer> {
        let mut rest = &call.data[..];
        let mut answer = Answer::default();
        let piece = |offset, data: &[u8]| {
            Call::new(Op::File { handle: 0, action: FileAction::Write { offset } }).target(&*call.target).data(data)
        };
        while !rest.is_empty() {
            let writes = self.side_effects.iter_mut().map_while(SideEffect::as_write);
            let Some((position, write)) = writes.enumerate().find(|(_, write)| write.handle.file == handle.file) else {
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
            compare_handles(&self.execution, write.step, call, &write.handle, handle)?;
            compare_order(&self.execution, &self.timing, write.step, true)?;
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
            Op::Print { .. } | Op::File { action: FileAction::Close, .. } => Some(Answer::default()),
            Op::Abandon { request } => {
                self.timing.abandon(*request);
                Some(Answer::default())
            }
            // The empty root cannot be synced.
            Op::File { handle, action: FileAction::Sync } => {
                (self.changes.handle(*handle).folder != 0).then(Answer::default)
            }
            Op::Environment => Some(environment(&execution.component, &execution.grants)),
            Op::Folders => {
                let paths: Vec<_> = execution.grants.folders.iter().map(|folder| &folder.at).collect();
                Some(Answer::ok(serde_json::to_vec(&paths)?))
            }
            Op::Random { length } => {
                let bytes = self.trial.draws.draw(*length as usize, &mut self.trial.guesses);
                Some(Answer::ok(bytes.ok_or(Unproven(NEEDS_RANDOM_BYTES))?))
            }
            Op::File { .. } | Op::Store(_) => {
                let has_outside_change = self.reads.has_outside_change;
                let mut on_use = |seen| {
                    if self.is_unchanged {
                        Ok(())
                    } else {
                        self.pace.read(seen, has_outside_change, &self.timing.sleep)
                    }
                };
                match self.reads.answer(&self.changes, call, &execution.journal, &mut on_use)? {
                    None => {
                        self.paths.answer(&self.changes, call, &execution.journal, &mut self.trial.guesses, on_use)?
                    }
                    recorded => recorded,
                }
            }
            op => {
                let answer = self.timing.answer(op, next_side_effect, &execution.journal)?;
                self.look_at_timer(op).or(answer)
            }
        })
    }

    /// Answers a poll that only asks whether one timer is ready, and that the recorded build did not make. That tells the
    /// time as a clock does.
    fn look_at_timer(&mut self, op: &Op) -> Option<Answer> {
        let Op::Poll { waits, block: false } = op else { return None };
        let [Wait::Until(deadline)] = waits[..] else { return None };
        let left = self.timing.time_left(deadline).filter(|_| self.timing.race.is_none())?;
        let is_ready = self.trial.clocks.is_ready(deadline, left, self.pace.progress(&self.timing.sleep));
        Some(Answer::ready(Vec::from_iter(is_ready.then_some(0))))
    }

    fn is_sync_due(&self, number: u32) -> bool {
        let own = self.changes.handle(number);
        matches!(self.side_effects.front(), Some(SideEffect::Sync { handle, .. }) if *handle == own)
    }

    /// Fails unless a tool call runs together with the one before it exactly if it did in the recording. The calls of
    /// one batch all begin before any of them ends.
    fn compare_batches(&self, previous: &Outline, call: &Outline, is_together: bool) -> Result<()> {
        let was_together = previous.ended.is_none_or(|ended| call.began < ended);
        if was_together == is_together {
            return Ok(());
        }
        Err(self.execution.other_batch(call.step, previous.step, is_together))
    }
}

impl EffectHandler for RebuildTape {
    fn effect(&mut self, call: Call) -> Result<Answer> {
        self.pace.pause();
        let answer = match call.op {
            Op::File { handle, action: FileAction::Write { offset } } if self.changes.handle(handle).can_write => {
                self.write(&self.changes.handle(handle), offset, &call)?
            }
            // A build may sync more, but not less.
            Op::File { handle, action: FileAction::Sync } if self.is_sync_due(handle) => {
                self.match_side_effect(&call)?
            }
            _ if is_side_effect(&call.op) => self.match_side_effect(&call)?,
            _ => self.ask(&call)?.ok_or_else(|| self.execution.extra(&call))?,
        };
        let limits = &self.execution.grants.limits;
        if self.timing.added() / MILLISECOND > limits.time {
            return Ok(Stop::Time.answer(Status::Incomplete, limits));
        }
        self.changes.follow(&call, call.data.len() as u64, Some(&answer));
        self.pace.count(&call, &answer);
        if let Some(race) = self.timing.race.take() {
            self.pace.run(race);
        }
        self.pace.resume();
        Ok(answer)
    }

    fn tools(&mut self, calls: Vec<Call>) -> Result<Vec<Answer>> {
        let mut answers = Vec::new();
        let mut is_together = false;
        for call in calls {
            let next = self.side_effects.front().and_then(|effect| self.execution.journal.outline(effect.step()));
            answers.push(self.effect(call)?);
            // A call that was refused did nothing, so it does not matter what ran beside it.
            if let Some(recorded) = next.filter(super::was_executed) {
                if let Some(previous) = &self.last_tool_call {
                    self.compare_batches(previous, &recorded, is_together)?;
                }
                self.last_tool_call = Some(recorded);
                is_together = true;
            }
        }
        Ok(answers)
    }

    /// The recorded build writes as it did then. Any other writes as it would live, which shows what its flushes cost.
    fn is_write_due(&mut self, size: u64, is_flushed: bool) -> bool {
        if !self.is_unchanged {
            return is_flushed;
        }
        let Some(SideEffect::Write(write)) = self.side_effects.front() else { return false };
        is_flushed
            && self.execution.journal.size(write.data) - write.done == size
            && !self.execution.is_failed_last_write(write.step)
    }

    /// Earlier releases dropped the last write, so the recorded build makes it only if it is recorded.
    fn admit_last_write(&mut self, _: u64) -> bool {
        !self.is_unchanged || self.side_effects.front().is_some_and(SideEffect::is_write)
    }

    fn show_time(&mut self, wall: bool, reading: u64) -> u64 {
        self.trial.clocks.show(wall, reading, self.pace.progress(&self.timing.sleep))
    }

    fn reading_at(&self, shown: u64) -> u64 {
        self.trial.clocks.reading_at(shown)
    }

    fn is_first_release(&self) -> bool {
        self.execution.is_first_release()
    }

    fn stop_check(&self) -> StopCheck {
        self.pace.counting(self.execution.stop_check(Default::default()))
    }

    fn end(mut self: Box<Self>, answer: &Answer) -> Result<()> {
        self.pace.pause();
        self.timing.end();
        let unmade = self.side_effects.front().map(SideEffect::step).into_iter().chain(self.timing.first_awaited());
        self.execution.conclude(answer, unmade.min())?;
        if self.has_other_replacement {
            bail!(Unproven(
                "only `builtin:files` replaces a file in one step, and any other build empties it in place"
            ));
        }
        if self.is_unchanged {
            return Ok(());
        }
        if let Some(Stop::Time | Stop::Interrupted | Stop::Journal) = self.execution.step.answer().and_then(Stop::of) {
            bail!(Unproven("the recorded build was stopped, and the new one might be stopped at another point"));
        }
        if self.timing.may_lose_a_request {
            bail!(Unproven("the new build drops a request that may not have reached its server yet"));
        }
        let doubt = self.pace.doubt(&self.execution, answer, &self.timing)?;
        doubt.map_or(Ok(()), |doubt| Err(Unproven(doubt).into()))
    }
}
