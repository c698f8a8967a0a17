//! Clocks, waits and responses for a changed build, which may look more or less often than the recorded one did.

use std::collections::{BTreeMap, HashMap, VecDeque};

use anyhow::Result;
use verbatim_format::{Answer, Body, Intent, Journal, Op, Step, Wait};

use super::sleep::Sleep;
use crate::component::Execution;

pub(super) const MILLISECOND: u64 = 1_000_000;
/// Two live runs of one build differ by this much too, so a shorter delay is not held against a new build.
pub(super) const JITTER: u64 = MILLISECOND;
/// A clock that is read this often with no new recorded reading begins to advance, so that busy waits end.
const MAX_REPEATS: u64 = 1000;

#[derive(Default)]
struct Clock {
    /// The recorded readings, each after the number of its step.
    readings: VecDeque<(u64, u64)>,
    now: Option<u64>,
    /// The latest recorded reading that has been reached.
    reached: u64,
    /// The reading to give before the first recorded one.
    start: u64,
    repeats: u64,
}

impl Clock {
    fn advance(&mut self, to: u64) {
        (self.now, self.repeats) = (self.now.max(Some(to)), 0);
    }

    /// Moves to a recorded reading. The wall clock can be set back, and then the build sees that too.
    fn reach(&mut self, reading: u64) {
        if reading < std::mem::replace(&mut self.reached, reading) {
            self.now = None;
        }
        self.advance(reading);
    }

    /// The next reading from before step `horizon`, or the last again.
    fn read(&mut self, horizon: u64) -> u64 {
        match self.readings.pop_front_if(|(step, _)| *step < horizon) {
            Some((_, reading)) => self.reach(reading),
            None => self.repeats += 1,
        }
        let now = self.now.get_or_insert(self.start);
        if self.repeats > MAX_REPEATS {
            *now = now.saturating_add(MILLISECOND);
        }
        *now
    }
}

fn deadline(wait: &Wait) -> Option<u64> {
    if let Wait::Until(when) = wait { Some(*when) } else { None }
}

struct RecordedPoll {
    step: u64,
    waits: Vec<Wait>,
    answer: Answer<Body>,
    /// When the poll ended, on the monotonic clock.
    ended: u64,
}

impl RecordedPoll {
    fn is_won_by_a_timer(&self) -> bool {
        self.answer
            .ready_positions()
            .iter()
            .any(|position| matches!(self.waits.get(*position as usize), Some(Wait::Until(_))))
    }

    /// Whether `waits` would have had this poll's outcome, given that their requests were sent `lag` later and that the
    /// build has slept for `added` longer.
    fn decides(&self, waits: &[Wait], lag: u64, added: u64) -> bool {
        let has_requests = waits.iter().any(|wait| !matches!(wait, Wait::Until(_)));
        let agrees = |(position, pair): (u64, (&Wait, &Wait))| match pair {
            (Wait::Until(then), Wait::Until(now)) if self.answer.ready_positions().contains(&position) => {
                *now <= then.saturating_add(MILLISECOND) || !has_requests && waits.len() == 1
            }
            (Wait::Until(then), Wait::Until(now)) => {
                *now >= self.ended.saturating_add(lag)
                    || now.saturating_add(MILLISECOND) >= then.saturating_add(lag.min(added))
            }
            (then, now) => then == now,
        };
        self.waits.len() == waits.len() && (0..).zip(self.waits.iter().zip(waits)).all(agrees)
    }
}

/// A response's head, some of its bytes, or its end.
struct Arrival {
    step: u64,
    /// The time on the monotonic clock by which it had arrived.
    seen: u64,
    is_head: bool,
    answer: Answer<Body>,
    size: u64,
    taken: u64,
}

/// A wait that could have ended in another way.
pub(super) struct Race {
    /// The recorded step that it comes closest to.
    pub step: u64,
    /// It keeps its outcome if the build is early or late by fewer nanoseconds than this, beyond what it has slept.
    pub margin: u64,
}

/// How a side effect changed places with a response.
pub(super) enum Reordering {
    /// The build has not waited for what the recorded one got at this step.
    Early(u64),
    /// The build has waited for a response that the recorded one got only after the side effect.
    Late,
}

#[derive(Default)]
pub(super) struct Timing {
    /// When the instance began, in microseconds from the start of the session.
    began: u64,
    wall: Clock,
    monotonic: Clock,
    polls: VecDeque<RecordedPoll>,
    arrivals: HashMap<u32, VecDeque<Arrival>>,
    /// The component has been told that what arrived up to this step is ready.
    ready_through: u64,
    /// How much later than the recorded build this one sent each request that has more to come.
    lags: HashMap<u32, u64>,
    /// How many nanoseconds longer than the recorded build this one has slept.
    added: u64,
    /// The steps of the heads and ends of responses that the build has yet to take, and whether each is a head.
    awaited: BTreeMap<u64, bool>,
    /// The steps of the latest head and the latest end that it has taken.
    latest_head: u64,
    latest_end: u64,
    /// The latest timer that the recorded build waited for: in all, and by the time that it dropped each request.
    recorded_timer: u64,
    recorded_patience: HashMap<u32, u64>,
    /// The latest timer that this build has waited for.
    timer: u64,
    /// The latest timer that ended a blocking poll of this build.
    slept_until: u64,
    /// The open requests of which the recorded build never heard, each with `added` as it was when they were sent.
    unanswered: HashMap<u32, u64>,
    /// The build dropped such a request sooner than the recorded one, or neither waited for it at all.
    pub may_lose_a_request: bool,
    /// The race that the last poll ran, if any.
    pub race: Option<Race>,
    pub sleep: Sleep,
}

impl Timing {
    pub fn new(execution: &Execution) -> Self {
        let began = execution.step.intent.at;
        let session = execution.journal.start().map_or(0, |start| start.time);
        let wall = Clock { start: began.saturating_add_signed(session).saturating_mul(1000), ..Clock::default() };
        Self { began, wall, ..Self::default() }
    }

    pub fn learn(&mut self, recorded: &Step, journal: &Journal) {
        let Some(outcome) = &recorded.outcome else { return };
        let step = recorded.intent.step;
        let answer = outcome.answer.clone();
        let ended = outcome.at.saturating_sub(self.began).saturating_mul(1000);
        let size = journal.size(answer.data);
        // An inherited step has the time at which it was copied, which says nothing of how long it took.
        let ended = if recorded.intent.inherited { u64::MAX } else { ended };
        let has_arrived = size > 0 || !answer.numbers.is_empty() || !answer.is_ok();
        match &recorded.intent.call.op {
            Op::Clock { wall } => {
                let clock = if *wall { &mut self.wall } else { &mut self.monotonic };
                if let Some(reading) = answer.clock_reading() {
                    clock.readings.push_back((step, reading));
                    if !*wall {
                        self.sleep.learn_reading(reading);
                    }
                }
            }
            Op::Poll { waits, .. } => {
                let ready = answer.ready_positions().iter().filter_map(|position| waits.get(*position as usize));
                let won = ready.filter_map(deadline).max();
                self.recorded_timer = self.recorded_timer.max(won.unwrap_or_default());
                self.sleep.learn_poll(step, won);
                self.polls.push_back(RecordedPoll { step, waits: waits.clone(), answer, ended });
            }
            Op::Abandon { request } => drop(self.recorded_patience.insert(*request, self.recorded_timer)),
            op @ (Op::Response { request } | Op::Receive { request, .. }) if has_arrived => {
                let arrival =
                    Arrival { step, seen: ended, is_head: matches!(op, Op::Response { .. }), answer, size, taken: 0 };
                if arrival.is_head || arrival.answer.is_end() || !arrival.answer.is_ok() {
                    self.awaited.insert(step, arrival.is_head);
                }
                self.arrivals.entry(*request).or_default().push_back(arrival);
            }
            _ => {}
        }
    }

    /// Notes how much later than `recorded` the request is sent.
    pub fn send(&mut self, request: u32, recorded: &Intent) {
        let then = recorded.at.saturating_sub(self.began).saturating_mul(1000);
        let by_clock = self.monotonic.now.unwrap_or_default().saturating_sub(then);
        self.lags.insert(request, if recorded.inherited { self.added } else { by_clock });
        if !self.arrivals.contains_key(&request) {
            self.unanswered.insert(request, self.added);
        }
    }

    /// Notes that the build drops a request. One that had no answer may not have reached its server yet.
    pub fn abandon(&mut self, request: u32) {
        if let Some(added) = self.unanswered.remove(&request) {
            let patience = self.recorded_patience.get(&request).copied().unwrap_or(self.recorded_timer);
            self.may_lose_a_request |=
                patience == 0 || self.timer.saturating_add(JITTER) < patience.saturating_add(added);
        }
    }

    /// Notes that the instance ends, which drops its requests.
    pub fn end(&mut self) {
        let open: Vec<_> = self.unanswered.keys().copied().collect();
        open.into_iter().for_each(|request| self.abandon(request));
    }

    /// Checks that the same requests are under way at the side effect of `step` as in the recording. Writes and
    /// response bodies may be divided differently, so a write need only keep its place among the heads.
    pub fn reordering(&self, step: u64, is_write: bool) -> Option<Reordering> {
        let skipped = self.awaited.range(..step).find(|(_, is_head)| **is_head || !is_write);
        let is_late = self.latest_head > step || !is_write && self.latest_end > step;
        skipped.map(|(step, _)| Reordering::Early(*step)).or(is_late.then_some(Reordering::Late))
    }

    /// The step of the first head or end of a response that the build has not taken.
    pub fn first_awaited(&self) -> Option<u64> {
        self.awaited.keys().next().copied()
    }

    fn lag(&self, wait: &Wait) -> u64 {
        let (Wait::Response(request) | Wait::Receive(request)) = wait else { return 0 };
        self.lags.get(request).copied().unwrap_or_default()
    }

    /// How many nanoseconds longer than the recorded build this one has slept.
    pub fn added(&self) -> u64 {
        self.added
    }

    /// What the wall clock read when the instance began.
    pub fn wall_start(&self) -> u64 {
        self.wall.start
    }

    /// How long a timer has left to run, or None if the build has slept until it was ready.
    pub fn time_left(&self, deadline: u64) -> Option<u64> {
        (deadline > self.slept_until).then(|| deadline.saturating_sub(self.monotonic.now.unwrap_or_default()))
    }

    /// Advances the clocks to this step, and drops the polls up to it.
    pub fn pass(&mut self, step: u64) {
        self.sleep.pass(step);
        for clock in [&mut self.wall, &mut self.monotonic] {
            while let Some((_, reading)) = clock.readings.pop_front_if(|(own, _)| *own < step) {
                clock.reach(reading);
            }
        }
        while self.polls.pop_front_if(|poll| poll.step <= step).is_some() {}
    }

    /// The first step that cannot have happened yet: a side effect that was not made, or a timer that was not waited
    /// for.
    fn horizon(&self, next_side_effect: u64) -> u64 {
        let mut polls = self.polls.iter().take_while(|poll| poll.step < next_side_effect);
        polls.find(|poll| poll.is_won_by_a_timer()).map_or(next_side_effect, |poll| poll.step)
    }

    fn next_arrival(&self, wait: &Wait) -> Option<&Arrival> {
        let (Wait::Response(request) | Wait::Receive(request)) = wait else { return None };
        self.arrivals.get(request)?.front()
    }

    pub fn answer(&mut self, op: &Op, next_side_effect: u64, journal: &Journal) -> Result<Option<Answer>> {
        let horizon = self.horizon(next_side_effect);
        Ok(match *op {
            Op::Clock { wall } => {
                // A reading from after a response would start a timer too late.
                let awaited = self.lags.keys().filter_map(|request| Some(self.arrivals.get(request)?.front()?.step));
                let present = awaited.filter(|step| *step > self.ready_through).fold(horizon, u64::min);
                let clock = if wall { &mut self.wall } else { &mut self.monotonic };
                Some(Answer::clock(clock.read(present)))
            }
            Op::Poll { ref waits, block } => self.poll(waits, block, next_side_effect, journal)?,
            Op::Response { request } => Some(self.take(request, 0, horizon, journal)?.unwrap_or_default()),
            Op::Receive { request, length, block: true } => self.take(request, length, u64::MAX, journal)?,
            Op::Receive { request, length, block: false } => {
                Some(self.take(request, length, horizon, journal)?.unwrap_or_default())
            }
            _ => None,
        })
    }

    fn take(&mut self, request: u32, length: u64, horizon: u64, journal: &Journal) -> Result<Option<Answer>> {
        let Some(arrivals) = self.arrivals.get_mut(&request) else { return Ok(None) };
        let is_there = |arrival: &&mut Arrival| arrival.step < horizon || arrival.step <= self.ready_through;
        let Some(arrival) = arrivals.front_mut().filter(is_there) else { return Ok(None) };
        let answer = if arrival.is_head || !arrival.answer.is_ok() {
            journal.read_answer(&arrival.answer)?
        } else {
            let bytes = journal.read_part(arrival.answer.data, arrival.taken, length)?;
            arrival.taken += bytes.len() as u64;
            let is_end = arrival.taken >= arrival.size && arrival.answer.is_end();
            let trailers = if is_end { journal.read(arrival.answer.detail)? } else { Vec::new() };
            Answer { detail: trailers, ..Answer::bytes(bytes, is_end) }
        };
        let step = arrival.step;
        self.ready_through = self.ready_through.max(step);
        self.sleep.pass(step);
        if arrivals.pop_front_if(|arrival| arrival.taken >= arrival.size).is_some() {
            match self.awaited.remove(&step) {
                Some(true) => self.latest_head = self.latest_head.max(step),
                Some(false) => self.latest_end = self.latest_end.max(step),
                None => {}
            }
        }
        if arrivals.is_empty() {
            self.lags.remove(&request);
        }
        while self.polls.pop_front_if(|poll| poll.step < step).is_some() {}
        Ok(Some(answer))
    }

    fn poll(
        &mut self,
        waits: &[Wait],
        block: bool,
        next_side_effect: u64,
        journal: &Journal,
    ) -> Result<Option<Answer>> {
        let first_arrival =
            waits.iter().filter_map(|wait| Some(self.next_arrival(wait)?.step)).min().unwrap_or(u64::MAX);
        let lag = waits.iter().map(|wait| self.lag(wait)).max().unwrap_or_default();
        let is_due = |poll: &mut RecordedPoll| {
            poll.step < next_side_effect.min(first_arrival) && poll.decides(waits, lag, self.added)
        };
        let began = self.monotonic.now.unwrap_or_default();
        let saved = u64::try_from(self.sleep.lead()).unwrap_or_default();
        let mut recorded_waits = Vec::new();
        let mut recorded_end = None;
        let answer = match self.polls.pop_front_if(is_due) {
            Some(poll) if block && poll.answer.is_ok() && poll.answer.ready_positions().is_empty() => {
                self.decide(waits, block)
            }
            Some(poll) => {
                self.pass(poll.step);
                recorded_waits = poll.waits;
                recorded_end = Some((poll.step, poll.ended));
                Some(journal.read_answer(&poll.answer)?)
            }
            None => self.decide(waits, block),
        };
        if let Some(answer) = answer.as_ref().filter(|_| waits.len() > 1 || !block && recorded_end.is_some()) {
            let (step, ended) = recorded_end.unzip();
            let step = step.unwrap_or(first_arrival.min(next_side_effect));
            let margin = self.margin(waits, answer.ready_positions(), ended).saturating_sub(saved);
            self.race = Some(Race { step, margin });
        }
        let ready = answer.iter().flat_map(Answer::ready_positions).map(|position| *position as usize);
        let won = ready.clone().filter_map(|position| deadline(waits.get(position)?)).max();
        self.slept_until = self.slept_until.max(won.filter(|_| block).unwrap_or_default());
        self.sleep.add(won.unwrap_or_default().saturating_sub(began));
        for (wait, recorded) in ready.filter_map(|position| Some((waits.get(position)?, recorded_waits.get(position))))
        {
            match wait {
                Wait::Until(when) => {
                    let then = if let Some(Wait::Until(then)) = recorded { *then } else { 0 };
                    let since = self.monotonic.now.unwrap_or_default().max(then);
                    self.added = self.added.saturating_add(when.saturating_sub(since));
                    self.monotonic.advance(*when);
                    self.timer = self.timer.max(*when);
                }
                request => {
                    self.ready_through =
                        self.ready_through.max(self.next_arrival(request).map_or(0, |arrival| arrival.step))
                }
            }
        }
        Ok(answer)
    }

    /// How much later a poll could end with only the waits at `ready` being ready. `recorded_end` is when it ended in the
    /// recording, if it was made there.
    fn margin(&self, waits: &[Wait], ready: &[u64], recorded_end: Option<u64>) -> u64 {
        let (mut won, mut lost) = (Vec::new(), Vec::new());
        for (position, wait) in (0..).zip(waits) {
            if ready.binary_search(&position).is_ok() { won.push(wait) } else { lost.push(wait) }
        }
        let arrivals = won.iter().filter_map(|wait| self.next_arrival(wait));
        let requests = waits.iter().filter(|wait| deadline(wait).is_none()).count();
        // The journal says when a response was taken, and not which of several came first.
        if recorded_end.is_none() && requests > 1 && arrivals.clone().any(|arrival| arrival.step > self.ready_through) {
            return 0;
        }
        let then = recorded_end.or(arrivals.map(|arrival| arrival.seen).max()).unwrap_or_default();
        let earliest = then.saturating_add(self.added).max(self.monotonic.now.unwrap_or_default());
        let end = won.iter().filter_map(|wait| deadline(wait)).fold(earliest, u64::max);
        // A response that had not come may have been about to.
        let margins = lost.iter().map(|wait| deadline(wait).unwrap_or_default().saturating_sub(end));
        margins.min().unwrap_or(u64::MAX).max(JITTER.saturating_sub(self.added))
    }

    /// Answers a poll that the recorded build did not make. Gives None if the journal does not show how it would have
    /// ended.
    fn decide(&mut self, waits: &[Wait], block: bool) -> Option<Answer> {
        let now = self.monotonic.read(0);
        let timers = waits.iter().filter_map(deadline);
        let first_timer = timers.clone().min().unwrap_or(u64::MAX);
        let has_requests = timers.count() < waits.len();
        let until = if block && !has_requests && first_timer < u64::MAX { now.max(first_timer) } else { now };
        let is_ready = |wait: &Wait| match wait {
            Wait::Until(when) => *when <= until,
            request => self.next_arrival(request).is_some_and(|arrival| {
                arrival.step <= self.ready_through || arrival.seen.saturating_add(self.lag(request)) <= first_timer
            }),
        };
        let ready: Vec<_> = (0..).zip(waits).filter(|(_, wait)| is_ready(wait)).map(|(position, _)| position).collect();
        (!block || !ready.is_empty()).then(|| Answer::ready(ready))
    }
}
