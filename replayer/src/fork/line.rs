//! A tape that hands over to the live line.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use verbatim_format::http::Head;
use verbatim_format::{Answer, Call, Code, FactKind, Kind, Op, Step};
use verbatim_recorder::component::handler::{EffectHandler, Stop, StopCheck};
use verbatim_recorder::component::live::{LiveHandler, MAX_PARALLEL_TOOLS, PastResponse, in_parallel};
use verbatim_recorder::component::session::Job;

use super::Choice;
use super::inherit::Heir;
use super::muster::{CalledOff, Straggler};
use crate::component::Execution;

/// Each that is unfinished holds a thread while it waits for the others.
const TOO_MANY: &str = "more tool calls were under way at once than can be followed; fork before them";

struct Forking {
    heir: Arc<Heir>,
    execution: Execution,
    /// Empty once the line is live.
    remaining: VecDeque<u64>,
    /// The requests whose responses the record has to their end.
    received_whole: BTreeSet<u32>,
    straggler: Option<Straggler>,
    live: LiveHandler,
}

/// Runs a job that the parent began as step `recorded`.
pub(super) fn run(job: Job, heir: &Arc<Heir>, recorded: u64, straggler: Option<Straggler>) -> Result<Answer> {
    let journal = &heir.plan.journal;
    let step = journal.step(recorded)?;
    let component = journal.component(step.intent.component).context("a step's component is not declared")?;
    let execution = Execution::new(journal, step, &component)?;
    let remaining: VecDeque<_> = execution.effects().filter(|step| *step <= heir.plan.proven_steps).collect();
    let mut received_whole = BTreeSet::new();
    for number in remaining.iter().filter(|step| journal.outline(**step).is_some_and(|step| step.kind == Kind::Receive))
    {
        let step = journal.step(*number)?;
        if let (Op::Receive { request, .. }, Some(answer)) = (&step.intent.call.op, step.answer()) {
            received_whole.extend(answer.is_end().then_some(request));
        }
    }
    if let (Some(refusal), Some(step)) = (job.refusal(), heir.plan.first_to_follow(recorded)) {
        ensure!(Stop::of(refusal) == Some(Stop::Interrupted), execution.missing(step, refusal));
        straggler.into_iter().for_each(Straggler::arrive);
        return job.run();
    }
    let heir = heir.clone();
    job.run_through(|live| Box::new(Forking { heir, execution, remaining, received_whole, straggler, live }))
}

/// Leaves the batch to the error that called it off.
fn unless_called_off(answer: Result<Answer>) -> Result<Answer> {
    answer.or_else(|error| error.downcast::<CalledOff>().map(|_| Answer::default()))
}

fn unknown_outcome() -> Answer {
    Answer::incomplete(Code::UnknownOutcome, "the session was cut off here; this may or may not have happened")
}

impl Forking {
    /// The next recorded step, if it is before the cut and is this call.
    fn follow(&mut self, call: &Call) -> Result<Option<Step>> {
        let Some(number) = self.remaining.pop_front_if(|step| self.heir.plan.is_before_cut(*step)) else {
            return Ok(None);
        };
        let step = self.execution.journal.step(number)?;
        let recorded = self.execution.recorded_call(&step)?;
        self.execution.compare(number, &recorded, call)?;
        Ok(Some(step))
    }

    /// Records the answer that the user gave for this call, if it is the one at the cut.
    fn supply(&mut self, call: &Call) -> Result<Option<Answer>> {
        let plan = &self.heir.plan;
        let at_cut = self.remaining.pop_front().filter(|step| Some(*step) == plan.cut);
        let (Some(number), Some(answer)) = (at_cut, &plan.supplied) else { return Ok(None) };
        let step = plan.journal.step(number)?;
        self.execution.compare(number, &self.execution.recorded_call(&step)?, call)?;
        let scrubber = self.live.session().workload().scrubber();
        let answer =
            Answer { data: scrubber.scrub(&answer.data), message: scrubber.scrub(&answer.message), ..answer.clone() };
        let (caller, component) = (self.live.caller().step, self.heir.component(step.intent.component)?);
        let own = self.heir.writer.begin(Some(caller), component, &plan.journal.read_call(&step.intent.call)?)?;
        self.heir.writer.finish(own, &answer)?;
        Ok(Some(answer))
    }

    fn inherit_request(&mut self, request: u32, step: &Step) -> Result<Answer> {
        let (journal, plan) = (&self.execution.journal, &self.heir.plan);
        let own = self.heir.begin(step, Some(self.live.caller().step))?;
        self.heir.copy_evidence(step, own)?;
        let head = step.facts(FactKind::Head).next().map(|head| journal.read(head)).transpose()?;
        let end = match step.answer().filter(|_| plan.is_settled(step.intent.step)) {
            Some(answer) if !answer.is_ok() => journal.read_answer(answer)?,
            _ if self.received_whole.contains(&request) => Answer::default(),
            Some(_) => Answer::error(Code::Cut, "the journal holds no more of this response"),
            None => unknown_outcome(),
        };
        let response =
            PastResponse { head: head.as_deref().and_then(Head::decode), body: journal.read_stream(step)?, end };
        self.live.inherit_request(request, own, response);
        self.execution.answer(step)
    }

    fn go_live(&mut self, call: Call) -> Result<Answer> {
        self.leave_record();
        self.live.untimed(|| self.heir.muster.wait())?;
        self.live.effect(call)
    }

    fn leave_record(&mut self) {
        self.remaining.clear();
        self.straggler.take().into_iter().for_each(Straggler::arrive);
    }
}

impl EffectHandler for Forking {
    fn effect(&mut self, call: Call) -> Result<Answer> {
        let Some(step) = self.follow(&call)? else {
            let Some(supplied) = self.supply(&call)? else { return self.go_live(call) };
            self.leave_record();
            return Ok(supplied);
        };
        let (heir, number, parent) = (self.heir.clone(), step.intent.step, Some(self.live.caller().step));
        match (&call.op, heir.plan.is_settled(number), heir.plan.choices.get(&number)) {
            (Op::Http { request }, true, _) | (Op::Http { request }, _, Some(Choice::Fail)) => {
                self.inherit_request(*request, &step)
            }
            (_, true, _) => {
                let answer = self.execution.answer(&step)?;
                self.live.untimed(|| heir.finish(&step, heir.begin(&step, parent)?))?;
                let data = step.answer().map(|answer| answer.data).unwrap_or_default();
                self.live.inherit(&call, &answer, data, heir.plan.cut.is_none())?;
                Ok(answer)
            }
            (_, _, Some(Choice::Fail)) => {
                let own = heir.begin(&step, parent)?;
                heir.copy_evidence(&step, own)?;
                heir.writer.finish(own, &unknown_outcome())?;
                self.leave_record();
                Ok(unknown_outcome())
            }
            // What the component did while it waited for the response stays done.
            (Op::Http { .. }, _, Some(Choice::Retry)) if heir.plan.is_followed_by_deeds(number) => {
                self.live.effect(call)
            }
            _ => self.go_live(call),
        }
    }

    fn tools(&mut self, calls: Vec<Call>) -> Result<Vec<Answer>> {
        let (heir, session, parent) = (self.heir.clone(), self.live.session().clone(), Some(self.live.caller().step));
        let (heir, mut is_all_inherited) = (&heir, true);
        let mut jobs: Vec<Box<dyn FnOnce() -> Result<Answer> + Send>> = Vec::new();
        let (mut running, mut copies) = (0, Vec::new());
        for call in calls {
            let step = self.follow(&call)?;
            let is_whole = step.as_ref().is_some_and(|step| heir.plan.is_inherited_whole(step.intent.step));
            is_all_inherited &= is_whole;
            jobs.push(match step {
                Some(step) if is_whole => {
                    let answer = self.execution.answer(&step)?;
                    copies.push((heir.begin(&step, parent)?, step));
                    Box::new(|| Ok(answer))
                }
                Some(step) => {
                    let straggler = heir.plan.first_to_follow(step.intent.step).map(|_| heir.muster.expect());
                    ensure!(straggler.is_none() || running < MAX_PARALLEL_TOOLS, TOO_MANY);
                    running += 1;
                    let job = self.live.begin_tool(&session, call)?;
                    Box::new(move || unless_called_off(run(job, heir, step.intent.step, straggler)))
                }
                None if let Some(answer) = self.supply(&call)? => Box::new(|| Ok(answer)),
                None => {
                    let job = self.live.begin_tool(&session, call)?;
                    Box::new(|| heir.muster.wait().map_or(Ok(Answer::default()), |()| job.run()))
                }
            });
        }
        self.live.untimed(|| copies.iter().try_for_each(|(own, step)| heir.finish(step, *own)))?;
        if !is_all_inherited {
            let has_past = |step: &&u64| heir.plan.must_reach(**step) || heir.plan.first_to_follow(**step).is_some();
            if let Some(step) = self.remaining.iter().find(has_past) {
                return Err(self
                    .execution
                    .missing(*step, &Answer::error(Code::from("a shorter batch"), "it is not among them")));
            }
            self.remaining.clear();
        }
        self.live.untimed(|| in_parallel(jobs))
    }

    fn alarm(&self) -> StopCheck {
        self.live.alarm()
    }

    fn end(mut self: Box<Self>, answer: &Answer) -> Result<()> {
        let is_interrupted = Stop::of(answer) == Some(Stop::Interrupted);
        if let Some(step) = self.remaining.front().filter(|step| self.heir.plan.must_reach(**step) && !is_interrupted) {
            // With no outcome, the new journal does not read as a session that ran to its end.
            return Err(self.execution.missing(*step, answer));
        }
        self.leave_record();
        Box::new(self.live).end(answer)
    }
}
