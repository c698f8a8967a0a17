//! Judges whether a changed build that did the recorded things here would have had the time and the room to do them live.
//!
//! A replay does not wait, so this works with an estimate of how much slower or faster the build is. The estimate errs
//! on the large side, and can only make a replay incomplete.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use verbatim_format::{Answer, Call, FileAction, Journal, Kind, Op, Outline, Step};
use verbatim_recorder::component::handler::StopCheck;

use super::clocks::Progress;
use super::files::Seen;
use super::sleep::{Leads, Sleep, time_by};
use super::timing::{JITTER, MILLISECOND, Race, Timing};
use crate::component::Execution;
use crate::component::report::Unproven;

/// Times are in nanoseconds, but those of a journal are in microseconds.
const MICROSECOND: u64 = 1000;
/// The time allowed for one unit of fuel, which is about five times what it usually takes.
const FUEL_TIME: u64 = 1;
/// The time allowed for recording an effect, and for one that waits for the disk.
const EFFECT_TIME: u64 = 50 * MICROSECOND;
const SYNC_TIME: u64 = 10 * MILLISECOND;
/// The time that a fast machine computes between two stop checks, and the time allowed for that.
const STOP_CHECK_TIME: u64 = 50 * MICROSECOND;
const SLOW_STOP_CHECK_TIME: u64 = 500 * MICROSECOND;
/// The time allowed for a step that a fork inherited, which is a day.
const INHERITED_TIME: u64 = 86_400_000 * MILLISECOND;
/// The most that a step counts towards the `journal` limit, without its bodies, and for each thing that it polls.
const STEP_SIZE: u64 = 128;
const WAIT_SIZE: u64 = 16;

/// What a build's effects cost the host.
#[derive(Default)]
struct Cost {
    time: u64,
    /// The part of `time` that went on looking for responses. A replay needs fewer looks, even with the same code.
    looking: u64,
    journal: u64,
}

impl Cost {
    fn add(&mut self, op: &Op, body_sizes: impl IntoIterator<Item = u64>) {
        let is_synced = op.is_change() || matches!(op, Op::File { action: FileAction::Sync, .. });
        self.time += if is_synced { SYNC_TIME } else { EFFECT_TIME };
        if matches!(op.kind(), Kind::Poll | Kind::Receive) {
            self.looking += EFFECT_TIME;
        }
        let waits = if let Op::Poll { waits, .. } = op { waits.len() as u64 } else { 0 };
        self.journal = body_sizes.into_iter().fold(self.journal + STEP_SIZE + WAIT_SIZE * waits, u64::saturating_add);
    }
}

pub(super) struct Pace {
    recorded: Cost,
    replayed: Cost,
    /// When the latest recorded effect ended, in microseconds from the start of the session.
    recorded_until: u64,
    /// How long the recorded build had computed by each of its steps.
    recorded_computing: Vec<(u64, u64)>,
    /// How long it had run by the end of each of its steps.
    recorded_elapsed: Vec<(u64, u64)>,
    /// The recorded time that did not count towards the `time` limit.
    untimed: u64,
    /// A fork copied some of the steps, so their times say nothing.
    has_inherited: bool,
    stop_checks: Arc<AtomicU64>,
    /// How long this build has computed, and when it last began to.
    computing: Duration,
    resumed: Instant,
    /// The least margin of any race.
    margin: u64,
    /// The build's leads in sleep: at its side effects and its first read, and at its requests.
    landmarks: Leads,
    requests: Leads,
}

fn duration(outline: &Outline) -> u64 {
    outline.ended.unwrap_or_default().saturating_sub(outline.began).saturating_mul(MICROSECOND)
}

fn children(journal: &Journal, step: u64, kind: Kind) -> impl Iterator<Item = Outline> {
    let outlines = journal.children(Some(step)).into_iter().filter_map(|child| journal.outline(child));
    outlines.filter(move |child| child.kind == kind)
}

fn approval_time(journal: &Journal, step: u64) -> u64 {
    children(journal, step, Kind::Approval).map(|approval| duration(&approval)).fold(0, u64::saturating_add)
}

/// Whether a tool call has a folder or store, for which it may have to take turns with others.
fn may_take_turns(journal: &Journal, call: &Outline) -> Result<bool> {
    let Some(component) = journal.component(call.component) else { return Ok(false) };
    Ok(journal.read_grants(&component)?.is_some_and(|grants| !grants.folders.is_empty() || !grants.stores.is_empty()))
}

/// Whether the instance, or a call that may have waited for it, made requests while another tool call did, and one of
/// them could change what another finds.
fn has_rival(journal: &Journal, instance: &Step) -> Result<bool> {
    let Some(own) = journal.outline(instance.intent.step) else { return Ok(false) };
    let requests = |step| children(journal, step, Kind::Http);
    let overlaps =
        |other: &Outline| other.began < own.ended.unwrap_or(u64::MAX) && own.began < other.ended.unwrap_or(u64::MAX);
    if own.kind != Kind::Tool {
        return Ok(false);
    }
    let others = (1..=journal.step_count()).filter(|step| *step != own.step).filter_map(|step| journal.outline(step));
    let rivals = others.filter(|other| other.kind == Kind::Tool && overlaps(other));
    let rivals: Vec<_> = rivals.filter(|other| requests(other.step).next().is_some()).collect();
    let mut is_racing = !rivals.is_empty() && requests(own.step).next().is_some();
    if !is_racing && rivals.len() > 1 && may_take_turns(journal, &own)? {
        for later in rivals.iter().filter(|other| other.step > own.step) {
            is_racing |= may_take_turns(journal, later)?;
        }
    }
    if !is_racing {
        return Ok(false);
    }
    for request in rivals.iter().chain([&own]).flat_map(|call| requests(call.step)) {
        let target = journal.read(journal.step(request.step)?.intent.call.target)?;
        if !target.starts_with(b"GET ") && !target.starts_with(b"HEAD ") {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Pace {
    pub fn new(execution: &Execution) -> Self {
        let intent = &execution.step.intent;
        Self {
            recorded: Cost::default(),
            replayed: Cost::default(),
            recorded_until: intent.at,
            recorded_computing: Vec::new(),
            recorded_elapsed: Vec::new(),
            untimed: approval_time(&execution.journal, intent.step),
            has_inherited: intent.inherited,
            stop_checks: Arc::default(),
            computing: Duration::ZERO,
            resumed: Instant::now(),
            margin: u64::MAX,
            landmarks: Leads::default(),
            requests: Leads::default(),
        }
    }

    pub fn learn(&mut self, step: &Step, journal: &Journal) {
        let intent = &step.intent;
        let call = &intent.call;
        let answer = step.answer().filter(|_| !matches!(call.op, Op::Http { .. }));
        let answered = answer.into_iter().flat_map(|answer| [answer.data, answer.detail, answer.message]);
        let bodies = [call.detail, call.data].into_iter().chain(answered);
        // The host fills in the target of these.
        let target = (!matches!(call.op, Op::Model | Op::Tool)).then_some(call.target);
        self.recorded.add(&call.op, bodies.chain(target).map(|body| journal.size(body)));
        self.recorded_computing.push((intent.step, self.computed_until(intent.at)));
        self.has_inherited |= intent.inherited;

        // A request's step stays open while the component goes on.
        let ended = step.outcome.as_ref().filter(|_| answer.is_some()).map_or(intent.at, |outcome| outcome.at);
        self.untimed = self.untimed.saturating_add(match call.op.kind() {
            Kind::Model | Kind::Tool | Kind::User => {
                ended.saturating_sub(intent.at.max(self.recorded_until)).saturating_mul(MICROSECOND)
            }
            _ => approval_time(journal, intent.step),
        });
        let taken = ended.saturating_sub(self.recorded_until).saturating_mul(MICROSECOND);
        let taken = if intent.inherited { INHERITED_TIME } else { taken };
        self.recorded_elapsed.push((intent.step, time_by(&self.recorded_elapsed, intent.step).saturating_add(taken)));
        self.recorded_until = self.recorded_until.max(ended);
    }

    /// How long the recorded build had computed at this time, which is after all steps that were learnt.
    fn computed_until(&self, at: u64) -> u64 {
        let since = at.saturating_sub(self.recorded_until).saturating_mul(MICROSECOND);
        self.recorded_computing.last().map_or(0, |(_, time)| *time).saturating_add(since)
    }

    /// Makes a stop check count its calls, which come after equal amounts of fuel.
    pub fn counting(&self, stop_check: StopCheck) -> StopCheck {
        let stop_checks = self.stop_checks.clone();
        Box::new(move || {
            stop_checks.fetch_add(1, Ordering::Relaxed);
            stop_check()
        })
    }

    /// Notes that the build begins to compute.
    pub fn resume(&mut self) {
        self.resumed = Instant::now();
    }

    /// Notes that the build stops computing.
    pub fn pause(&mut self) {
        self.computing += self.resumed.elapsed();
    }

    pub fn count(&mut self, call: &Call, answer: &Answer) {
        let bodies = [&call.target, &call.detail, &call.data, &answer.data, &answer.detail, &answer.message];
        self.replayed.add(&call.op, bodies.map(|body| body.len() as u64));
    }

    /// Notes a race. A build that computes no more in all may still have moved its computing to before the race.
    pub fn run(&mut self, race: Race) {
        let behind = u64::try_from(-self.computing_lead(race.step)).unwrap_or_default();
        self.margin = self.margin.min(race.margin.saturating_sub(behind));
    }

    /// The least time that the build can have computed so far.
    fn least_computing(&self) -> i128 {
        (self.stop_checks.load(Ordering::Relaxed) * STOP_CHECK_TIME).into()
    }

    /// How much more the recorded build had computed by this step than the least that this one can have.
    fn computing_lead(&self, step: u64) -> i128 {
        i128::from(time_by(&self.recorded_computing, step)) - self.least_computing()
    }

    /// Whether the build may compute more before or after a request, though perhaps no more in all. A journal has only the
    /// total of fuel, and its times cannot tell computing from a stall.
    fn may_have_moved_computing(&self) -> bool {
        self.requests.0.is_some() && self.least_computing() > JITTER.into()
    }

    /// Notes that the build makes the side effect of `step`.
    pub fn act(&mut self, op: &Op, step: u64, sleep: &Sleep) {
        self.landmarks.add(sleep.lead_over(step));
        if matches!(op, Op::Http { .. }) {
            self.requests.add(sleep.lead_over(step));
        }
    }

    pub fn progress(&self, sleep: &Sleep) -> Progress {
        let computing = self.stop_checks.load(Ordering::Relaxed) * SLOW_STOP_CHECK_TIME;
        Progress {
            step: sleep.passed(),
            recorded: time_by(&self.recorded_elapsed, sleep.passed()),
            work: computing + self.replayed.time,
            slept: sleep.replayed(),
        }
    }

    /// Fails unless the journal shows that a recorded answer about a file or store holds at the time that the build has
    /// reached. A sleep may be a wait for someone else's change, so it holds only from when it was first seen until it
    /// was last seen.
    pub fn read(&mut self, seen: Seen, has_outside_change: bool, sleep: &Sleep) -> Result<()> {
        let jitter = i128::from(JITTER);
        if self.landmarks.0.is_none() {
            self.landmarks.add(sleep.lead_over(seen.step));
        }
        let mut landmarks = self.landmarks;
        if has_outside_change {
            // The change may have been under way since before the instance began.
            landmarks.add(0);
            self.run(Race { step: seen.step, margin: JITTER });
        }
        let (least, greatest) = landmarks.0.unwrap_or_default();
        let is_early = sleep.lead_over(seen.since) - least > jitter;
        let is_late = greatest.max(0) - sleep.lead_over(seen.until) > jitter;
        ensure!(
            !is_early,
            Unproven("the new build waits less before it reads a file or store, which may change meanwhile")
        );
        ensure!(
            !is_late,
            Unproven("the new build waits longer before it reads a file or store, which may change meanwhile")
        );
        Ok(())
    }

    /// Says why the build might not do the same live. It ended with `answer`.
    pub fn doubt(&self, execution: &Execution, answer: &Answer, timing: &Timing) -> Result<Option<&'static str>> {
        let Some(outcome) = &execution.step.outcome else { return Ok(None) };
        let limits = &execution.grants.limits;
        let recorded_fuel = outcome.answer.fuel.filter(|_| execution.is_same_engine).unwrap_or_default();
        let by_fuel = answer.fuel.unwrap_or_default().saturating_sub(recorded_fuel).saturating_mul(FUEL_TIME);
        let by_effects = self.replayed.time.saturating_sub(self.recorded.time);
        // Some instructions take far longer than their fuel says.
        let by_clock = (self.computing.as_nanos() as u64).saturating_sub(self.computed_until(outcome.at));
        let extra_work = by_fuel.saturating_add(by_effects);
        let delay = extra_work.saturating_add(timing.added());
        let [old_fuel, new_fuel] = [outcome.answer.fuel, answer.fuel].map(Option::unwrap_or_default);
        let [old_effects, new_effects] = [&self.recorded, &self.replayed].map(|cost| cost.time - cost.looking);
        let saved_fuel = old_fuel.saturating_sub(new_fuel).saturating_mul(FUEL_TIME);
        let saved_work = saved_fuel.saturating_add(old_effects.saturating_sub(new_effects));
        let shift = self.requests.magnitude().max(timing.sleep.lead_over(u64::MAX).abs()) + i128::from(saved_work);
        let is_shifted = delay > JITTER || shift > JITTER.into() || self.may_have_moved_computing();
        let elapsed = outcome.at.saturating_sub(execution.step.intent.at).saturating_mul(MICROSECOND);
        let time_left = limits.time.saturating_mul(MILLISECOND).saturating_sub(elapsed.saturating_sub(self.untimed));

        Ok(if delay.saturating_add(by_clock.saturating_sub(by_fuel)) > time_left.max(JITTER) {
            Some("the new build sleeps or computes more, and may pass its `time` limit")
        } else if self.has_inherited && delay > JITTER {
            Some("the new build sleeps or computes more, and a fork does not show how near its `time` limit it was")
        } else if self.replayed.journal > self.recorded.journal.max(limits.journal) {
            Some("the new build records more, and may pass its `journal` limit")
        } else if extra_work.max(saved_work) >= self.margin {
            Some("the new build waits or computes differently, which could change the outcome of a race")
        } else if is_shifted && has_rival(&execution.journal, &execution.step)? {
            Some("the new build waits or computes differently, which could change a race with another tool call")
        } else {
            None
        })
    }
}
