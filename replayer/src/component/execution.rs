//! One recorded run or tool call: its steps, the limits that it is run under again, and how it must end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;
use verbatim_format::{
    Answer, Call, Code, Component, FileAction, Grants, InReplay, Journal, Kind, Limits, Op, Outline, Status, Step,
    UserError,
};
use verbatim_inspect::json_diff::differences;
use verbatim_recorder::component::engine::{self, Program};
use verbatim_recorder::component::handler::{EffectHandler, Stop, StopCheck};

use super::compare::{Masking, answer_differences, answer_line, as_asked, call_differences, call_line, name};
use super::model_settings::with_settings;
use super::rebuild::{RebuildTape, Trial};
use super::report::AtStep;
use super::tape::ExactTape;
use super::{Divergence, DivergenceKind, Options};

/// A fork has this setting when the fuel of its inherited steps was counted by another engine.
pub(crate) const PARENT_ENGINE: &str = "parent_engine";

pub(crate) struct Execution {
    pub journal: Arc<Journal>,
    pub step: Step,
    pub component: String,
    pub grants: Grants,
    pub is_same_engine: bool,
    /// The latest recorded step that was matched.
    pub reached: u64,
    /// Whether the recorded code is run.
    is_exact: bool,
    masking: Masking,
    /// The recorded stop that is reproduced by letting the instance run out of fuel.
    fuel_stands_for: Option<Stop>,
    /// The limits that the user's ceiling has set below the journal's.
    lowered: Vec<Stop>,
    /// The step that `write_size` was last asked about, and its answer.
    last_write_size: Option<(u64, Option<u64>)>,
    deadline_and_cancel: Option<(Instant, Arc<AtomicBool>)>,
    was_stopped: Arc<AtomicBool>,
}

/// What a run or tool call itself did, in order.
pub(crate) fn effects_of(journal: &Arc<Journal>, instance: u64) -> impl Iterator<Item = u64> + use<> {
    let children = journal.children(Some(instance)).into_iter();
    let journal = journal.clone();
    children.filter(move |child| journal.outline(*child).is_some_and(|child| is_effect(&child)))
}

/// Whether the instance above this step must have made it.
fn is_effect(child: &Outline) -> bool {
    match child.replay {
        InReplay::Instance | InReplay::SideEffect | InReplay::Query => true,
        // The host writes only approvals here. Any other step stays on the tape, where it makes the replay diverge.
        InReplay::Evidence | InReplay::Relayed => child.kind != Kind::Approval,
    }
}

/// The divergence for a recorded effect that no instance can have made.
pub(super) fn stray(journal: &Journal, step: u64, component: &str) -> anyhow::Error {
    let call = journal.step(step).and_then(|step| journal.read_call(&step.intent.call));
    call.map_or_else(Into::into, |call| {
        let recorded = call_line(&call);
        let replayed = "no execution is recorded that could make it".into();
        let component = component.into();
        let kind = DivergenceKind::MissingCall;
        Divergence { step, component, kind, recorded, replayed, differences: Vec::new(), reached: step }.into()
    })
}

impl Execution {
    pub fn new(journal: &Arc<Journal>, step: Step, component: &Component) -> Result<Self> {
        let start = journal.start().context("the journal has no start")?;
        let is_foreign = step.intent.inherited && start.settings.contains_key(PARENT_ENGINE);
        Ok(Self {
            journal: journal.clone(),
            reached: step.intent.step,
            step,
            component: component.name.clone(),
            grants: journal.read_grants(component)?.context("its component has no grants")?,
            is_same_engine: start.engine == engine::identity() && !is_foreign,
            is_exact: true,
            masking: Masking::default(),
            fuel_stands_for: None,
            lowered: Vec::new(),
            last_write_size: None,
            deadline_and_cancel: None,
            was_stopped: Arc::default(),
        })
    }

    pub fn is_first_release(&self) -> bool {
        self.journal.start().is_some_and(|start| verbatim_format::http::has_first_wasi(&start))
    }

    pub fn effects(&self) -> impl Iterator<Item = u64> + use<> {
        effects_of(&self.journal, self.step.intent.step)
    }

    /// Executes the instance again. With a `trial`, it is compared outwardly, as a changed build is.
    pub(super) fn replay(mut self, program: &Program, trial: Option<Trial>, options: &Options) -> Result<()> {
        self.is_exact = trial.is_none();
        self.masking = Masking(options.masks_secrets);
        let call = self.journal.read_call(&self.step.intent.call)?;
        let target = String::from_utf8_lossy(&call.target);
        let label = target.strip_prefix(&self.component).and_then(|rest| rest.strip_prefix('.')).unwrap_or(&target);
        let invocation = match call.op {
            Op::Run => program.functions.harness_entry().map(|entry| Ok(entry.with_settings(&call.data))),
            _ => program.functions.find(label).map(|function| function.with_json(&call.data)),
        };
        let invocation = match invocation {
            Some(Ok(invocation)) => invocation,
            Some(Err(mistake)) => return self.conclude(&Answer::error(Code::BadArguments, mistake), None),
            None => {
                return self
                    .conclude(&Answer::error(Code::UnknownTool, "this build does not export the function"), None);
            }
        };
        let limits = self.limits(&options.ceiling)?;
        self.deadline_and_cancel =
            Some((Instant::now() + Duration::from_millis(options.ceiling.time), options.cancel.clone()));
        let handler: Box<dyn EffectHandler> = match trial {
            Some(trial) => Box::new(RebuildTape::new(self, program.digest, trial)?),
            None => Box::new(ExactTape::new(self)),
        };
        verbatim_recorder::execute(program, invocation, &limits, handler).map(drop)
    }

    /// The limits for the replay. An instance that was stopped by the clock gets only the fuel that it had used, so
    /// that it stops at the same point.
    fn limits(&mut self, ceiling: &Limits) -> Result<Limits> {
        let mut limits = self.grants.limits;
        // The effect that stopped it may be followed by its last write.
        let effects: Vec<_> = self.effects().collect();
        let last = effects.iter().rev().take(2).map(|last| self.journal.step(*last)).collect::<Result<Vec<_>, _>>()?;
        let last_stops = last
            .iter()
            .any(|last| last.answer().is_some_and(|answer| Stop::of_caller(&last.intent.call.op, answer).is_some()));
        let (stop, fuel) = self.step.answer().map(|answer| (Stop::of(answer), answer.fuel.unwrap_or_default())).unzip();
        if let (Some(stop @ (Stop::Time | Stop::Interrupted | Stop::Journal)), Some(fuel)) = (stop.flatten(), fuel)
            && !(self.is_exact && last_stops)
        {
            let is_comparable = self.is_exact && self.is_same_engine;
            limits.fuel = if is_comparable { fuel } else { fuel.saturating_mul(2).saturating_add(100_000_000) };
            self.fuel_stands_for = Some(stop);
        }
        let bounded = [
            (Stop::Memory, &mut limits.memory, ceiling.memory),
            (Stop::Fuel, &mut limits.fuel, ceiling.fuel),
            (Stop::Handles, &mut limits.handles, ceiling.handles),
            (Stop::Body, &mut limits.body, ceiling.body),
        ];
        for (stop, limit, most) in bounded.into_iter().filter(|(_, limit, most)| **limit > *most) {
            *limit = most;
            self.lowered.push(stop);
        }
        Ok(limits)
    }

    /// Stops the instance when the replay is cancelled or out of time, or when an unfinished recording runs out.
    /// `is_used_up` says whether the journal has no more effects for the instance.
    pub(super) fn stop_check(&self, is_used_up: Arc<AtomicBool>) -> StopCheck {
        let deadline_and_cancel = self.deadline_and_cancel.clone();
        let was_stopped = self.was_stopped.clone();
        let has_no_end = self.step.outcome.is_none();
        Box::new(move || {
            let (deadline, cancel) = deadline_and_cancel.as_ref()?;
            let is_over = cancel.load(Ordering::Relaxed) || has_no_end && is_used_up.load(Ordering::Relaxed);
            let stop = if is_over { Stop::Interrupted } else { (Instant::now() >= *deadline).then_some(Stop::Time)? };
            was_stopped.store(true, Ordering::Relaxed);
            Some(stop)
        })
    }

    fn diverged(&self, step: u64, kind: DivergenceKind, recorded: String, replayed: String) -> Divergence {
        let component = self.component.clone();
        let reached = self.reached.max(step);
        Divergence { step, component, kind, recorded, replayed, differences: Vec::new(), reached }
    }

    /// The size of a recorded write, or None for any other step. It is asked at each small write, so it is kept.
    pub fn write_size(&mut self, step: u64) -> Option<u64> {
        if self.last_write_size.is_none_or(|(known, _)| known != step) {
            let call = self.journal.step(step).ok()?.intent.call;
            let is_write = matches!(call.op, Op::File { action: FileAction::Write { .. }, .. });
            self.last_write_size = Some((step, is_write.then(|| self.journal.size(call.data))));
        }
        self.last_write_size?.1
    }

    /// Whether this is the write that was made, and failed, after the instance had been stopped. If it were made any
    /// sooner, its failure would end the instance in place of the stop.
    pub(super) fn is_failed_last_write(&self, step: u64) -> bool {
        let has_failed = self.journal.outline(step).is_some_and(|write| write.status != Some(Status::Ok));
        has_failed
            && self.step.answer().and_then(Stop::of).is_some()
            && self.journal.step(step).is_ok_and(|write| write.answer().and_then(Stop::of).is_none())
    }

    /// The call of a step, as the component made it.
    pub fn recorded_call(&self, step: &Step) -> Result<Call> {
        let call = as_asked(self.journal.read_call(&step.intent.call).context(AtStep(step.intent.step))?);
        if call.op == Op::Model && step.intent.inherited && !call.detail.is_empty() {
            return Ok(Call::new(Op::Model).data(with_settings(&call.data, &call.detail)?));
        }
        Ok(call)
    }

    pub fn compare(&mut self, step: u64, recorded: &Call, replayed: &Call) -> Result<()> {
        if recorded == replayed {
            self.reached = self.reached.max(step);
            return Ok(());
        }
        let [recorded, replayed] = &[recorded, replayed].map(|call| self.masking.call(call));
        let [was, is] = [recorded, replayed].map(call_line);
        if name(recorded) != name(replayed) {
            return Err(self.diverged(step, DivergenceKind::OtherCall, was, is).into());
        }
        let differences = call_differences(recorded, replayed);
        Err(Divergence { differences, ..self.diverged(step, DivergenceKind::OtherArguments, was, is) }.into())
    }

    /// The divergence for a call that is as recorded, but for the handle that it goes through.
    pub(super) fn other_handle(&self, step: u64, call: &Call, handles: [String; 2]) -> anyhow::Error {
        let line = self.call_line(call);
        let [was, is] = handles.map(|handle| json!({"handle": handle}));
        let found = self.diverged(step, DivergenceKind::OtherArguments, line.clone(), line);
        Divergence { differences: differences(&was, &is, 1), ..found }.into()
    }

    /// The divergence for a tool call that ran after the one of step `previous` and now runs beside it, or the reverse.
    pub(super) fn other_batch(&self, step: u64, previous: u64, is_together: bool) -> anyhow::Error {
        let [was, is] = [!is_together, is_together].map(|is_together| {
            let when = if is_together { "at the same time as" } else { "after the end of" };
            format!("this tool call is made {when} that of step {previous}")
        });
        self.diverged(step, DivergenceKind::OtherArguments, was, is).into()
    }

    fn call_line(&self, call: &Call) -> String {
        call_line(&self.masking.call(call))
    }

    /// The answer that the component was given at this step.
    pub fn answer(&self, step: &Step) -> Result<Answer> {
        let op = &step.intent.call.op;
        match step.answer() {
            answer
                if matches!(op, Op::Http { .. })
                    && answer.is_none_or(|answer| Stop::of_caller(op, answer).is_none()) =>
            {
                Ok(Answer::default())
            }
            Some(answer) => self.journal.read_answer(answer).context(AtStep(step.intent.step)),
            None => bail!("step {} has no outcome", step.intent.step),
        }
    }

    /// The error for a call that the journal has no answer for.
    pub fn extra(&self, call: &Call) -> anyhow::Error {
        if self.step.outcome.is_none() {
            return anyhow!("the record of it stops before its end");
        }
        if self.is_exact && !self.is_same_engine && self.fuel_stands_for.is_some() {
            return anyhow!("{UNKNOWN_STOP}");
        }
        // Earlier releases dropped the buffer of an instance that they stopped.
        let is_write = matches!(call.op, Op::File { action: FileAction::Write { .. }, .. });
        if !self.is_exact && is_write && self.step.answer().and_then(Stop::of).is_some() {
            return anyhow!("its recording was stopped, and does not show whether the same write was still to come");
        }
        let recorded = if self.is_exact { "no further call" } else { "nothing that answers this" };
        self.diverged(self.step.intent.step, DivergenceKind::ExtraCall, recorded.into(), self.call_line(call)).into()
    }

    /// The divergence for an instance that ended with `answer` before it made the call of `step`.
    pub fn missing(&self, step: u64, answer: &Answer) -> anyhow::Error {
        self.missing_call(step, answer_line(&self.masking.answer(answer)))
    }

    /// The divergence for a recorded call that was not made. `replayed` says what happened in its place.
    pub fn missing_call(&self, step: u64, replayed: String) -> anyhow::Error {
        let call = self.journal.step(step).map_err(Into::into).and_then(|step| self.recorded_call(&step));
        let diverged = |call| self.diverged(step, DivergenceKind::MissingCall, self.call_line(&call), replayed);
        call.map_or_else(|error| error, |call| diverged(call).into())
    }

    /// Judges how the instance ended. `unmade` is the first recorded call that it had to make and did not.
    pub(super) fn conclude(&self, replayed: &Answer, unmade: Option<u64>) -> Result<()> {
        let stop = Stop::of(replayed);
        let was_stopped = self.was_stopped.load(Ordering::Relaxed);
        if let Some(stop) = stop.filter(|stop| self.lowered.contains(stop) || was_stopped && *stop == Stop::Time) {
            let next_step = format!("`--limit {}=…` raises that", stop.into_str());
            bail!(UserError::new("it needs more than this replay allows", next_step));
        }
        if was_stopped && self.step.outcome.is_some() {
            bail!("the replay was cancelled");
        }
        if let Some(step) = unmade.filter(|_| !was_stopped) {
            return Err(self.missing(step, replayed));
        }
        let recorded =
            self.journal.read_answer(self.step.answer().context("the record of it stops before its end")?)?;
        match self.fuel_stands_for {
            Some(_) if stop == Some(Stop::Fuel) => return Ok(()),
            Some(_) if self.is_exact && !self.is_same_engine => bail!("{UNKNOWN_STOP}"),
            _ => {}
        }
        self.compare_endings(&recorded, replayed)
    }

    fn compare_endings(&self, recorded: &Answer, replayed: &Answer) -> Result<()> {
        // The host's messages are ignored, except for the first line of a trap under the same engine.
        // A harness is told how a tool crashed, with the end of its standard error, so a new build must keep all of that.
        let is_told = !self.is_exact && self.is_same_engine && self.step.intent.parent.is_some();
        let comparable = |answer: &Answer| {
            if is_told && (answer.has_code(Code::Trap) || answer.has_code(Code::Exit)) {
                return Answer { fuel: None, ..answer.clone() };
            }
            // A caller with bad arguments is told the function's signature, even if a description is listed in its place.
            if !self.is_exact && answer.has_code(Code::BadArguments) {
                let signature = memchr::memmem::rfind(&answer.message, b"the function is ");
                let message = signature.map_or_else(Vec::new, |at| answer.message[at..].into());
                return Answer { message, fuel: None, ..answer.clone() };
            }
            let is_worded_alike = answer.has_code(Code::Trap) && self.is_same_engine;
            let first_line = answer.message.split(|byte| *byte == b'\n').next().filter(|_| is_worded_alike);
            Answer { message: first_line.unwrap_or_default().into(), fuel: None, ..answer.clone() }
        };
        let step = self.step.intent.step;
        let was = comparable(recorded);
        let is = comparable(replayed);
        if was != is {
            let [recorded, replayed, was, is] = &[recorded, replayed, &was, &is].map(|own| self.masking.answer(own));
            let found = self.diverged(step, DivergenceKind::OtherResult, answer_line(recorded), answer_line(replayed));
            return Err(Divergence { differences: answer_differences(was, is), ..found }.into());
        }
        let has_returned = recorded.status == Status::Ok || recorded.has_code(Code::Failed);
        if self.is_exact && self.is_same_engine && has_returned && recorded.fuel != replayed.fuel {
            let [was, is] = [recorded, replayed].map(|answer| format!("{} fuel", answer.fuel.unwrap_or_default()));
            return Err(self.diverged(step, DivergenceKind::OtherFuel, was, is).into());
        }
        Ok(())
    }
}

const UNKNOWN_STOP: &str = "it was stopped by the clock under another engine, at a point that this one cannot find";
