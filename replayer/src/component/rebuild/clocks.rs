//! The clocks of a changed build, which can be as early or as late as they could have been live.
//!
//! Only the times that it is shown change, so its timers and the rest of the tape stay as they were.

use std::collections::BTreeSet;

use super::timing::JITTER;

/// No more readings than this are kept for comparing two builds.
const MAX_READINGS: usize = 1 << 20;

/// How the times that a build is shown differ from the tape's.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Skew {
    None,
    /// Hardly any time passes but its sleep.
    Early,
    /// All its work and sleep comes on top of the recorded time.
    Late,
}

/// How far a build has got. Times are in nanoseconds from its start.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// The latest recorded step that it has got past.
    pub step: u64,
    /// How long the recorded build took to get past that step.
    pub recorded: u64,
    /// The most time that its computing and its effects can have taken.
    pub work: u64,
    pub slept: u64,
}

/// A look at a clock or a timer, and when it was taken.
#[derive(Clone, Copy, Default)]
struct Reading {
    value: u64,
    progress: Progress,
}

impl Reading {
    /// Whether two builds got the same reading after the same work, so that it is as true for one as for the other.
    fn is_like(&self, other: &Self) -> bool {
        self.value == other.value
            && self.progress.step == other.progress.step
            && self.progress.work.abs_diff(other.progress.work) <= JITTER
            && self.progress.slept.abs_diff(other.progress.slept) <= JITTER
    }
}

/// The readings of one run.
#[derive(Default)]
pub(super) struct Readings(Vec<Reading>);

impl Readings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether two runs took the same readings after the same work.
    pub fn are_like(&self, other: &Self) -> bool {
        self.0.len() < MAX_READINGS
            && self.0.len() == other.0.len()
            && self.0.iter().zip(&other.0).all(|(own, other)| own.is_like(other))
    }
}

#[derive(Default)]
struct ShownClock {
    last: Reading,
    /// How far the shown time is ahead of the tape's.
    offset: i128,
}

/// The times that a build is shown in one run.
pub(super) struct Clocks {
    skew: Skew,
    wall: ShownClock,
    monotonic: ShownClock,
    /// The deadlines of the timers that an early run has looked at.
    timers: BTreeSet<u64>,
    pub readings: Readings,
}

fn shifted(time: u64, offset: i128) -> u64 {
    (i128::from(time) + offset).clamp(0, u64::MAX.into()) as u64
}

impl Clocks {
    pub fn new(skew: Skew) -> Self {
        Self {
            skew,
            wall: ShownClock::default(),
            monotonic: ShownClock::default(),
            timers: BTreeSet::new(),
            readings: Readings::default(),
        }
    }

    /// Notes what the wall clock read when the instance began.
    pub(super) fn start_at(&mut self, wall: u64) {
        self.wall.last.value = wall;
    }

    fn keep(&mut self, reading: Reading) {
        if self.readings.0.len() < MAX_READINGS {
            self.readings.0.push(reading);
        }
    }

    /// The time to show when the tape's clock reads `value`.
    pub(super) fn show(&mut self, wall: bool, value: u64, progress: Progress) -> u64 {
        let reading = Reading { value, progress };
        self.keep(reading);
        let clock = if wall { &mut self.wall } else { &mut self.monotonic };
        let last = std::mem::replace(&mut clock.last, reading);
        let interval = value.saturating_sub(last.value);
        let slept = progress.slept - last.progress.slept;
        let work = progress.work - last.progress.work;
        let recorded = progress.recorded - last.progress.recorded;
        let shown_interval = match self.skew {
            Skew::None => interval,
            // Some time must pass, so that a busy wait ends.
            Skew::Early => slept.max(interval.min(JITTER)),
            Skew::Late => interval.max(recorded).saturating_add(work).saturating_add(slept),
        };
        clock.offset += i128::from(shown_interval) - i128::from(interval);
        shifted(value, clock.offset)
    }

    /// What the tape's monotonic clock reads when this time is shown.
    pub(super) fn reading_at(&self, shown: u64) -> u64 {
        shifted(shown, -self.monotonic.offset)
    }

    /// Whether a timer is ready, at a look that the recorded build did not take. By the tape, it has `left` to run.
    pub(super) fn is_ready(&mut self, deadline: u64, left: u64, progress: Progress) -> bool {
        self.keep(Reading { value: deadline, progress });
        match self.skew {
            Skew::None => left == 0,
            Skew::Early => !self.timers.insert(deadline) && left == 0,
            Skew::Late => left <= progress.work.saturating_add(progress.recorded),
        }
    }
}
