//! The effect handler of a fork. It answers from the parent's journal up to the cut, and is live from there.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use verbatim_egress::mask_answer;
use verbatim_format::http::Head;
use verbatim_format::{Answer, Call, Code, FactKind, Kind, Op, Status, Step, UserError};
use verbatim_recorder::Session;
use verbatim_recorder::component::handler::{EffectHandler, Stop, StopCheck};
use verbatim_recorder::component::live::{LiveHandler, PastResponse, in_parallel};
use verbatim_recorder::component::queue::MAX_PARALLEL_TOOLS;
use verbatim_recorder::component::session::Job;

use super::barrier::{BatchCancelled, CatchUpGuard};
use super::copier::StepCopier;
use super::{Choice, Plan};
use crate::component::Execution;
use crate::component::model_settings::{settings_of, with_settings};

/// Each unfinished call holds an instance while it waits for the others, so their number is limited.
const TOO_MANY: &str = "more tool calls were under way at once than can be followed";

type ToolTask<'a> = Box<dyn FnOnce() -> Result<Answer> + Send + 'a>;

/// The tool calls that a harness makes at once.
#[derive(Default)]
struct Batch<'a> {
    tasks: Vec<ToolTask<'a>>,
    /// The calls that are inherited whole, each with its number in the new journal.
    copies: Vec<(u64, Step)>,
    /// How many calls are executed again against their recorded steps.
    followed: usize,
}

struct ForkHandler {
    copier: Arc<StepCopier>,
    execution: Execution,
    /// The recorded effects that have not been followed yet. It is empty once the handler is live.
    remaining: VecDeque<u64>,
    /// The requests whose responses are recorded to their end.
    received_whole: BTreeSet<u32>,
    guard: Option<CatchUpGuard>,
    live: LiveHandler,
}

/// Runs a job that the parent began as step `recorded`.
pub(super) fn run(job: Job, copier: &Arc<StepCopier>, recorded: u64, guard: Option<CatchUpGuard>) -> Result<Answer> {
    let journal = &copier.plan.journal;
    let step = journal.step(recorded)?;
    let component = journal.component(step.intent.component).context("a step's component is not declared")?;
    let execution = Execution::new(journal, step, &component)?;
    let mut remaining: VecDeque<_> = execution.effects().filter(|step| *step <= copier.plan.proven_steps).collect();
    skip_interruption_before_last_write(&mut remaining, &copier.plan);
    let mut received_whole = BTreeSet::new();
    for number in remaining.iter().filter(|step| journal.outline(**step).is_some_and(|step| step.kind == Kind::Receive))
    {
        let step = journal.step(*number)?;
        if let (Op::Receive { request, .. }, Some(answer)) = (&step.intent.call.op, step.answer()) {
            received_whole.extend(answer.is_end().then_some(request));
        }
    }
    if let (Some(refusal), Some(step)) = (job.refusal(), copier.plan.first_to_follow(recorded)) {
        ensure!(Stop::of(refusal) == Some(Stop::Interrupted), execution.missing(step, refusal));
        guard.into_iter().for_each(CatchUpGuard::arrive);
        return job.run();
    }
    // A call that others wait for at the barrier follows its record out of turn. It has no effects until it is live.
    let job = if guard.is_some() { job } else { job.wait_for_turn()? };
    let copier = copier.clone();
    job.run_through(|live| Box::new(ForkHandler { copier, execution, remaining, received_whole, guard, live }))
}

/// An instance whose call is refused at an interrupt still writes out its buffer. Going live at that call would make
/// the write a second time, so the call is passed over.
fn skip_interruption_before_last_write(effects: &mut VecDeque<u64>, plan: &Plan) {
    let mut from_last = effects.iter().rev().filter_map(|step| plan.journal.outline(*step));
    if let (Some(last), Some(refused)) = (from_last.next(), from_last.next())
        && last.kind == Kind::File
        && plan.is_before_cut(last.step)
        && refused.is_proven
        && refused.status == Some(Status::Denied)
        && !plan.is_settled(refused.step)
    {
        effects.retain(|step| *step != refused.step);
    }
}

/// Turns a cancellation into an empty answer, so that the batch reports the error that caused it.
fn ignore_cancellation(answer: Result<Answer>) -> Result<Answer> {
    answer.or_else(|error| error.downcast::<BatchCancelled>().map(|_| Answer::default()))
}

fn unknown_outcome() -> Answer {
    Answer::incomplete(Code::UnknownOutcome, "the session was cut off here; this may or may not have happened")
}

impl ForkHandler {
    fn is_following(&self) -> bool {
        self.remaining.front().is_some_and(|step| self.copier.plan.is_before_cut(*step))
    }

    /// Whether the next recorded step is a write of this size.
    fn is_next_write(&mut self, size: u64) -> bool {
        self.remaining.front().is_some_and(|step| self.execution.write_size(*step) == Some(size))
    }

    /// The next recorded step, if it is before the cut and is this call.
    fn follow(&mut self, call: &Call) -> Result<Option<Step>> {
        let Some(number) = self.remaining.pop_front_if(|step| self.copier.plan.is_before_cut(*step)) else {
            return Ok(None);
        };
        let step = self.execution.journal.step(number)?;
        self.compare(&step, call)?;
        Ok(Some(step))
    }

    fn may_have_other_settings(&self, call: &Call) -> bool {
        call.op == Op::Model && self.copier.changes.affect_requests()
    }

    /// Fails unless the call is the recorded one. A model call may have the settings of the new spec.
    fn compare(&mut self, step: &Step, call: &Call) -> Result<()> {
        let mut recorded = self.execution.recorded_call(step)?;
        if recorded.op == call.op && self.may_have_other_settings(call) {
            recorded.data = with_settings(&recorded.data, &call.data)?;
        }
        self.execution.compare(step.intent.step, &recorded, call)
    }

    /// Copies the intent of a step that answers `call`, and gives its new number. A model call keeps the request that
    /// was really made, and notes the settings that the harness gave if they are others.
    fn begin_inherited(&self, step: &Step, call: &Call) -> Result<u64> {
        let parent = Some(self.live.caller().step);
        if !self.may_have_other_settings(call) {
            return self.copier.begin(step, parent);
        }
        let is_as_made = self.execution.journal.read(step.intent.call.data)? == call.data;
        let settings = if is_as_made { Vec::new() } else { settings_of(&call.data)? };
        let mut step = step.clone();
        step.intent.call.detail = self.copier.writer.store_call(&Call::new(Op::Model).detail(settings))?.detail;
        self.copier.begin(&step, parent)
    }

    /// Records the answer that the user gave for this call, if it is the one at the cut.
    fn supply(&mut self, call: &Call) -> Result<Option<Answer>> {
        let copier = self.copier.clone();
        let plan = &copier.plan;
        let at_cut = self.remaining.pop_front().filter(|step| Some(*step) == plan.cut);
        let (Some(number), Some(answer)) = (at_cut, &plan.supplied) else { return Ok(None) };
        let step = plan.journal.step(number)?;
        self.compare(&step, call)?;
        let caller = self.live.caller().step;
        let component = self.copier.component(step.intent.component)?;
        let call = call.clone().target(plan.journal.read(step.intent.call.target)?);
        let own = self.copier.writer.begin(Some(caller), component, &call)?;
        let answer = mask_answer(&self.copier.writer, own, answer.clone(), self.live.session().workload().scrubber())?;
        self.copier.writer.finish(own, &answer)?;
        Ok(Some(answer))
    }

    fn inherit_request(&mut self, request: u32, step: &Step) -> Result<Answer> {
        let journal = &self.execution.journal;
        let plan = &self.copier.plan;
        let own = self.copier.begin(step, Some(self.live.caller().step))?;
        self.copier.copy_evidence(step, own)?;
        let head = step.facts(FactKind::Head).next().map(|head| journal.read(head)).transpose()?;
        let end = match step.answer().filter(|_| plan.is_settled(step.intent.step)) {
            Some(answer) if !answer.is_ok() || self.received_whole.contains(&request) => journal.read_answer(answer)?,
            _ if self.received_whole.contains(&request) => Answer::default(),
            Some(_) => Answer::error(Code::Cut, "the journal holds no more of this response"),
            None => unknown_outcome(),
        };
        let response =
            PastResponse { head: head.as_deref().and_then(Head::decode), body: journal.read_stream(step)?, end };
        self.live.inherit_request(request, own, response);
        self.execution.answer(step)
    }

    /// Decides whether one call of a batch is copied, followed, supplied or live, and gives the task that answers it.
    fn prepare_tool<'a>(
        &mut self,
        call: Call,
        copier: &'a Arc<StepCopier>,
        session: &'a Session,
        batch: &mut Batch,
    ) -> Result<ToolTask<'a>> {
        Ok(match self.follow(&call)? {
            Some(step) if copier.plan.is_inherited_whole(step.intent.step) => {
                let answer = self.execution.answer(&step)?;
                batch.copies.push((copier.begin(&step, Some(self.live.caller().step))?, step));
                Box::new(|| Ok(answer))
            }
            Some(step) => {
                let guard = copier.plan.first_to_follow(step.intent.step).map(|_| copier.barrier.register());
                ensure!(
                    guard.is_none() || batch.followed < MAX_PARALLEL_TOOLS,
                    UserError::new(TOO_MANY, "fork before them")
                );
                batch.followed += usize::from(guard.is_some());
                let job = self.live.begin_tool(session, call)?;
                Box::new(move || ignore_cancellation(run(job, copier, step.intent.step, guard)))
            }
            None if let Some(answer) = self.supply(&call)? => Box::new(|| Ok(answer)),
            None => {
                let job = self.live.begin_tool(session, call)?;
                Box::new(move || copier.barrier.wait().map_or(Ok(Answer::default()), |()| job.run()))
            }
        })
    }

    /// Stops following the journal because a batch goes live. Fails if a call that must be followed was left out of
    /// the batch, since it would otherwise be made a second time.
    fn drop_remaining(&mut self) -> Result<()> {
        let plan = &self.copier.plan;
        let must_follow = |step: &&u64| plan.must_reach(**step) || plan.first_to_follow(**step).is_some();
        if let Some(step) = self.remaining.iter().find(must_follow) {
            return Err(self.execution.missing_call(*step, "ends with a shorter batch: it is not among them".into()));
        }
        self.remaining.clear();
        Ok(())
    }

    fn go_live(&mut self, call: Call) -> Result<Answer> {
        self.stop_following();
        self.live.untimed(|| self.copier.barrier.wait())?;
        self.live.wait_for_turn();
        if call.op == Op::Model {
            self.copier.changes.observe(&call.data)?;
        }
        self.live.effect(call)
    }

    fn stop_following(&mut self) {
        self.remaining.clear();
        self.guard.take().into_iter().for_each(CatchUpGuard::arrive);
    }
}

impl EffectHandler for ForkHandler {
    fn effect(&mut self, call: Call) -> Result<Answer> {
        let Some(step) = self.follow(&call)? else {
            let Some(supplied) = self.supply(&call)? else { return self.go_live(call) };
            self.stop_following();
            return Ok(supplied);
        };
        let copier = self.copier.clone();
        let number = step.intent.step;
        match (&call.op, copier.plan.is_settled(number), copier.plan.choices.get(&number)) {
            (Op::Http { request }, true, _) | (Op::Http { request }, _, Some(Choice::Fail)) => {
                self.inherit_request(*request, &step)
            }
            // Listing has no effect, so the harness can get the new tools while it still follows the journal.
            (Op::ListTools, true, _) if copier.changes.affect_tools() => self.live.effect(call),
            (_, true, _) => {
                let answer = self.execution.answer(&step)?;
                self.live.untimed(|| copier.finish(&step, self.begin_inherited(&step, &call)?))?;
                let data = step.answer().map(|answer| answer.data).unwrap_or_default();
                let identified = copier.plan.identified_opens.get(&number);
                self.live.inherit(&call, identified.unwrap_or(&answer), data, copier.plan.cut.is_none())?;
                Ok(answer)
            }
            (_, _, Some(Choice::Fail)) => {
                let own = self.begin_inherited(&step, &call)?;
                copier.copy_evidence(&step, own)?;
                copier.writer.finish(own, &unknown_outcome())?;
                self.stop_following();
                Ok(unknown_outcome())
            }
            // Only the request is sent again. What the component did while it waited is still inherited.
            (Op::Http { .. }, _, Some(Choice::Retry)) if copier.plan.is_followed_by_acts(number) => {
                self.live.effect(call)
            }
            _ => self.go_live(call),
        }
    }

    fn tools(&mut self, calls: Vec<Call>) -> Result<Vec<Answer>> {
        let copier = self.copier.clone();
        let session = self.live.session().clone();
        let mut batch = Batch::default();
        for call in calls {
            let task = self.prepare_tool(call, &copier, &session, &mut batch)?;
            batch.tasks.push(task);
        }
        self.live.untimed(|| batch.copies.iter().try_for_each(|(own, step)| copier.finish(step, *own)))?;
        if batch.copies.len() < batch.tasks.len() {
            self.drop_remaining()?;
        }
        self.live.untimed(|| in_parallel(batch.tasks))
    }

    fn is_write_due(&mut self, size: u64, is_flushed: bool) -> bool {
        if self.is_following() { self.is_next_write(size) } else { is_flushed }
    }

    /// An instance that is stopped while it catches up holds bytes that the parent has written already.
    fn admit_last_write(&mut self, size: u64) -> bool {
        (!self.is_following() || self.is_next_write(size)) && self.live.admit_last_write(size)
    }

    fn is_first_release(&self) -> bool {
        self.live.is_first_release()
    }

    fn stop_check(&self) -> StopCheck {
        self.live.stop_check()
    }

    fn end(mut self: Box<Self>, answer: &Answer) -> Result<()> {
        let is_interrupted = Stop::of(answer) == Some(Stop::Interrupted);
        if let Some(step) = self.remaining.front().filter(|step| self.copier.plan.must_reach(**step) && !is_interrupted)
        {
            // With no outcome, the new journal does not read as a session that ran to its end.
            return Err(self.execution.missing(*step, answer));
        }
        self.stop_following();
        Box::new(self.live).end(answer)
    }
}
