//! Which steps of a journal a new session inherits, and which calls a person has to decide about first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use verbatim_format::{
    Answer, Code, EndReason, Grants, InFork, InReplay, Journal, Kind, Op, Origin, Outline, Report, Status, Step,
    UserError, Verdict,
};
use verbatim_providers::{Block, Reply, StopReason};
use verbatim_recorder::component::handler::Stop;
use verbatim_recorder::component::live::reply_answer;
use verbatim_recorder::component::queue::can_interfere;

use crate::component::{call_line, effects_of};
use crate::steps::is_instance;

/// A setting of the new journal: how many unrepeatable steps it has once it has caught up with its parent.
pub(super) const PARENT_UNREPEATABLE_STEPS: &str = "parent_deeds";

const NOT_BEGUN: &str = "the session stopped before it had done anything";

/// Where a fork or resumption goes live, and what it inherits until then.
pub struct Plan {
    pub(super) journal: Arc<Journal>,
    /// The run, or the one tool call.
    pub(super) root: Step,
    /// The first step that is not inherited. With None, every finished step is inherited.
    pub(super) cut: Option<u64>,
    /// The steps that the cut lies beneath, and the tool calls that were waiting for one of those to end.
    pub(super) above_cut: BTreeSet<u64>,
    pub(super) supplied: Option<Answer>,
    pub(super) proven_steps: u64,
    pub(super) choices: BTreeMap<u64, Choice>,
    /// For an open that was recorded with no creation time, the same file's answer with one.
    pub(super) identified_opens: BTreeMap<u64, Answer>,
}

/// Another answer for the step at which a fork goes live.
pub enum Supplied {
    /// The call succeeds with this text.
    Result(String),
    /// The call fails with this message.
    Error(String),
}

/// A call that may or may not have happened.
pub struct UnknownCall {
    /// The call's step in the parent's journal.
    pub step: u64,
    /// The call, described in one line.
    pub call: String,
}

/// What to do about a call that may or may not have happened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    /// Make it again.
    Retry,
    /// Tell the component that it failed.
    Fail,
}

/// Whether making the call twice differs from making it once.
pub(super) fn is_unrepeatable(outline: &Outline) -> bool {
    match outline.fork {
        InFork::Unrepeatable => true,
        InFork::Repeatable | InFork::Visible | InFork::NotForked => false,
    }
}

/// Whether the step is an act that others can see: it is unrepeatable, calls a tool or involves the user.
fn is_visible_act(outline: &Outline) -> bool {
    match outline.fork {
        InFork::Unrepeatable | InFork::Visible => true,
        InFork::Repeatable | InFork::NotForked => false,
    }
}

/// Whether the host wrote the step on its own, as it does for an attempt or an approval.
fn is_host_step(outline: &Outline) -> bool {
    match outline.replay {
        InReplay::Evidence | InReplay::Relayed => true,
        InReplay::Instance | InReplay::SideEffect | InReplay::Query => false,
    }
}

impl Plan {
    fn new(journal: Arc<Journal>, checked: &Report) -> Result<Self> {
        ensure!(
            !matches!(checked.verdict, Verdict::Broken | Verdict::Conflict | Verdict::Unsupported),
            UserError::new(format!("the journal is {}", checked.verdict.into_str()), "`verbatim verify` says why")
        );
        let roots: Vec<_> = journal
            .children(None)
            .into_iter()
            .filter(|step| journal.outline(*step).as_ref().is_some_and(is_instance))
            .filter(|step| *step <= checked.proven.step)
            .collect();
        ensure!(
            checked.origin.is_none_or(|origin| origin == Origin::Confined) && roots.len() <= 1,
            "only a session of `run` or `call` can be carried on"
        );
        let root = journal.step(*roots.first().ok_or_else(not_begun)?)?;
        Ok(Self {
            journal,
            root,
            cut: None,
            above_cut: BTreeSet::new(),
            supplied: None,
            proven_steps: checked.proven.step,
            choices: BTreeMap::new(),
            identified_opens: BTreeMap::new(),
        })
    }

    /// Plans a fork that goes live at step `at`, optionally with another answer for that step.
    pub fn fork(journal: Arc<Journal>, checked: &Report, at: u64, supplied: Option<Supplied>) -> Result<Self> {
        let mut plan = Self::new(journal, checked)?;
        let journal = &plan.journal;
        ensure!(
            (1..=plan.proven_steps).contains(&at),
            "the journal has signed steps 1 to {}, and no step {at}",
            plan.proven_steps
        );
        let lineage = std::iter::successors(journal.outline(at), |below| journal.outline(below.parent?));
        // An attempt or an approval is part of the call above it.
        let mut lineage = lineage.skip_while(is_host_step);
        let cut = lineage.next().map_or(at, |step| step.step);
        plan.cut = Some(cut);
        plan.above_cut = lineage.map(|step| step.step).collect();
        plan.above_cut.extend(plan.calls_waiting_at(cut));
        let step = journal.step(cut)?;
        plan.supplied = supplied.map(|supplied| supplied.answer(&step.intent.call.op)).transpose()?;
        ensure!(
            plan.supplied.is_none() || step.intent.parent.is_some(),
            "nothing would read another result for step {cut}"
        );
        Ok(plan)
    }

    /// The tool calls that were asked for before the cut, but had to take effect after the call that holds it. If they
    /// were inherited, that call would now take effect after them.
    fn calls_waiting_at(&self, cut: u64) -> Vec<u64> {
        let journal = &self.journal;
        let grants = |call: &Outline| journal.read_grants(&journal.component(call.component)?).ok().flatten();
        let holder = self.above_cut.last().and_then(|step| journal.outline(*step));
        let Some(holder) = holder.filter(|step| step.kind == Kind::Tool) else { return Vec::new() };
        let mut ahead: Vec<Grants> = grants(&holder).into_iter().collect();
        let mut waiting = Vec::new();
        for call in self.later_siblings(holder.step).filter(|later| later.kind == Kind::Tool) {
            let first_effect = effects_of(journal, call.step).next();
            if first_effect.map_or(!self.is_settled(call.step), |first| first > cut)
                && let Some(own) = grants(&call).filter(|own| ahead.iter().any(|earlier| can_interfere(earlier, own)))
            {
                ahead.push(own);
                waiting.push(call.step);
            }
        }
        waiting
    }

    /// Whether the journal of a fork or resumption shows that it left its parent's remaining work undone.
    pub fn stopped_before_live(journal: Arc<Journal>, checked: &Report) -> bool {
        match Self::new(journal, checked) {
            Ok(plan) => !plan.is_settled(plan.root.intent.step) && plan.has_caught_up().is_ok_and(|is_live| !is_live),
            Err(error) => error.downcast_ref().is_some_and(|error: &UserError| error.cause == NOT_BEGUN),
        }
    }

    /// Plans to carry on a session that stopped before its end.
    pub fn resume(journal: Arc<Journal>, checked: &Report) -> Result<Self> {
        let plan = Self::new(journal, checked)?;
        let root = plan.root.intent.step;
        // A call that its client cancelled is unfinished, in a session that is not.
        let is_completed = plan.journal.end().is_some_and(|end| end.reason == EndReason::Completed);
        ensure!(
            !(plan.is_settled(root) || is_completed && checked.sealed),
            UserError::new("the session ran to its end", "`verbatim fork` goes on from one of its steps")
        );
        if let Some(parent) = plan.journal.start().and_then(|start| start.parent) {
            let next_step = format!("go on from the parent instead, session {}", parent.session);
            ensure!(plan.has_caught_up()?, UserError::new("it stopped before it had gone live", next_step));
        }
        let is_progress =
            |step: &u64| plan.is_settled(*step) && plan.journal.outline(*step).is_some_and(|step| !step.is_routine);
        ensure!(
            !plan.is_run()
                || plan.journal.children(Some(root)).iter().any(is_progress)
                || !plan.unknown_calls()?.is_empty(),
            not_begun()
        );
        Ok(plan)
    }

    pub(super) fn signed_steps(&self) -> impl Iterator<Item = Outline> {
        (1..=self.proven_steps).filter_map(|step| self.journal.outline(step))
    }

    /// Whether a fork has inherited all of its parent's unrepeatable steps and gone live. Until then its journal lacks
    /// calls that were made, and resuming it could make them again.
    fn has_caught_up(&self) -> Result<bool> {
        let start = self.journal.start().ok_or_else(not_begun)?;
        let Some(due) = start.settings.get(PARENT_UNREPEATABLE_STEPS) else { return Ok(true) };
        let mut inherited = 0;
        let mut has_gone_live = false;
        for outline in self.signed_steps() {
            if is_visible_act(&outline) {
                let step = self.journal.step(outline.step)?;
                // A tool call that is being followed is the fork's own step too.
                let is_followed =
                    outline.kind == Kind::Tool && !step.answer().is_some_and(|answer| answer.has_code(Code::Supplied));
                inherited += usize::from(step.intent.inherited && is_unrepeatable(&outline));
                has_gone_live |= !step.intent.inherited && !is_followed;
            }
        }
        Ok(has_gone_live && inherited >= due.parse()?)
    }

    pub(super) fn unrepeatable_steps_to_inherit(&self) -> usize {
        let is_inherited = |Outline { step, parent, .. }: &Outline| {
            let is_reached = self.is_before_cut(*step) || parent.is_some_and(|call| self.is_inherited_whole(call));
            is_reached && self.is_settled(*step) || self.choices.get(step) == Some(&Choice::Fail)
        };
        self.signed_steps().filter(is_unrepeatable).filter(is_inherited).count()
    }

    /// Whether the new session must come to this step to count as a continuation of its parent.
    pub(super) fn must_reach(&self, step: u64) -> bool {
        self.is_before_cut(step) && (self.is_settled(step) || self.choices.contains_key(&step))
            || self.cut == Some(step) && self.supplied.is_some()
    }

    /// The first effect of a run or tool call, if the new session must reach it.
    pub(super) fn first_to_follow(&self, instance: u64) -> Option<u64> {
        effects_of(&self.journal, instance).next().filter(|step| self.must_reach(*step))
    }

    fn was_interrupted(&self, outline: &Outline) -> bool {
        let is_interrupt = |step: Step| step.answer().and_then(Stop::of) == Some(Stop::Interrupted);
        matches!(outline.status, Some(Status::Denied | Status::Incomplete))
            && self.journal.step(outline.step).is_ok_and(is_interrupt)
    }

    /// Whether the step has a signed outcome that is not an interruption.
    pub(super) fn is_settled(&self, step: u64) -> bool {
        self.journal
            .outline(step)
            .is_some_and(|step| step.is_proven && step.status.is_some() && !self.was_interrupted(&step))
    }

    /// Whether the step is signed and precedes the cut. An intent that is not signed was never acted on.
    pub(super) fn is_before_cut(&self, step: u64) -> bool {
        step <= self.proven_steps && self.cut.is_none_or(|cut| step < cut)
    }

    pub(super) fn is_inherited_whole(&self, step: u64) -> bool {
        self.is_before_cut(step) && self.is_settled(step) && !self.above_cut.contains(&step)
    }

    /// The calls that may or may not have happened. Each needs a [`Choice`] before the plan is run.
    pub fn unknown_calls(&self) -> Result<Vec<UnknownCall>> {
        let steps = self.signed_steps().filter(|outline| self.is_before_cut(outline.step));
        let may_have_happened = |step: &Outline| !(step.is_proven && step.status == Some(Status::Denied));
        let unknown =
            steps.filter(|step| is_unrepeatable(step) && !self.is_settled(step.step) && may_have_happened(step));
        let describe = |Outline { step, .. }| {
            Ok(UnknownCall { step, call: call_line(&self.journal.read_call(&self.journal.step(step)?.intent.call)?) })
        };
        unknown.map(describe).collect()
    }

    /// Decides about one of the unknown calls. A request whose response was acted on cannot be retried.
    pub fn choose(&mut self, step: u64, choice: Choice) -> Result<()> {
        ensure!(
            choice == Choice::Fail || !(self.was_response_seen(step)? && self.is_followed_by_acts(step)),
            UserError::new(
                format!("step {step} cannot be sent again: its component has acted on part of the response"),
                "it can only fail"
            )
        );
        self.choices.insert(step, choice);
        Ok(())
    }

    fn later_siblings(&self, step: u64) -> impl Iterator<Item = Outline> {
        let siblings = self.journal.children(self.journal.outline(step).and_then(|step| step.parent));
        siblings
            .into_iter()
            .filter(move |later| *later > step && self.is_before_cut(*later))
            .filter_map(|later| self.journal.outline(later))
    }

    /// Whether the component acted again after this step. Only a request can be unfinished while that happens.
    pub(super) fn is_followed_by_acts(&self, step: u64) -> bool {
        self.later_siblings(step).any(|later| is_visible_act(&later))
    }

    fn was_response_seen(&self, step: u64) -> Result<bool> {
        let Op::Http { request } = self.journal.step(step)?.intent.call.op else { return Ok(false) };
        for later in
            self.later_siblings(step).filter(|later| later.kind == Kind::Receive && self.is_settled(later.step))
        {
            let later = self.journal.step(later.step)?;
            if later.intent.call.op == (Op::Response { request })
                && later.answer().is_some_and(|answer| answer.http_status().is_some())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The user's messages after the cut, which a fork sends again.
    pub fn later_messages(&self) -> Result<Vec<String>> {
        let Some(cut) = self.cut else { return Ok(Vec::new()) };
        let first = if self.supplied.is_some() { cut + 1 } else { cut };
        let mut messages = Vec::new();
        let siblings = self.journal.children(Some(self.root.intent.step)).into_iter();
        for number in siblings.filter(|step| *step >= first && self.is_settled(*step)) {
            let step = self.journal.step(number)?;
            if let Some(answer) =
                step.answer().filter(|answer| step.intent.call.op == Op::Listen && answer.is_present())
            {
                let answer = self
                    .journal
                    .read_answer(answer)
                    .with_context(|| format!("cannot read the user's message at step {number}"))?;
                messages.push(answer.text().into_owned());
            }
        }
        Ok(messages)
    }

    /// Inherited steps keep their bodies, so the parent's frames are carried up to the last of theirs.
    pub(super) fn last_inherited_frame(&self) -> u64 {
        let Some(cut) = self.cut else { return u64::MAX };
        let beside = self.above_cut.iter().flat_map(|above| self.journal.children(Some(*above)));
        let calls = beside
            .filter(|step| *step < cut && self.journal.outline(*step).is_some_and(|step| step.kind == Kind::Tool));
        let ends = calls.filter(|step| !self.above_cut.contains(step)).map(|step| {
            if self.is_settled(step) {
                self.journal.frames_of(step).into_iter().max().unwrap_or_default()
            } else {
                u64::MAX
            }
        });
        ends.chain(self.journal.frames_of(cut).first().map(|intent| intent - 1)).max().unwrap_or_default()
    }
}

fn not_begun() -> UserError {
    UserError::new(NOT_BEGUN, "start it again")
}

impl Supplied {
    fn answer(self, op: &Op) -> Result<Answer> {
        let answer = match (self, op) {
            (Self::Result(text), Op::Tool) => Answer::ok(text),
            (Self::Result(text), Op::Listen) => Answer::present(text),
            (Self::Result(text), Op::Model) => {
                reply_answer(&Reply { blocks: vec![Block::Text(text)], stop: StopReason::End, ..Reply::default() })
            }
            (Self::Error(text), Op::Tool | Op::Model) => Answer::error(Code::Supplied, text),
            (Self::Result(_), _) => {
                bail!("only a tool call, a model call or a user's message can be given another result")
            }
            (Self::Error(_), _) => bail!("only a tool call or a model call can be made to fail"),
        };
        Ok(Answer { code: Some(Code::Supplied), ..answer })
    }
}
