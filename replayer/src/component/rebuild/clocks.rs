//! Finds out whether what a changed build does depends on times that it would not have seen live.
//!
//! The build is run again with its clocks as early and as late as they could have been. Only the times that it is shown
//! change, so its timers and the rest of the tape stay as they were.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use verbatim_recorder::component::engine::Program;

use super::timing::JITTER;
use crate::component::report::Unproven;

/// No more readings than this are kept for comparing two builds.
const MAX_READINGS: usize = 1 << 20;

/// How the times that a build is shown differ from the tape's.
#[derive(Clone, Copy, PartialEq)]
enum Skew {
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

#[derive(Default)]
struct ShownClock {
    last: Reading,
    /// How far the shown time is ahead of the tape's.
    offset: i128,
}

/// The times that a build is shown in one run.
pub(in crate::component) struct Clocks {
    skew: Skew,
    wall: ShownClock,
    monotonic: ShownClock,
    /// The deadlines of the timers that an early run has looked at.
    timers: BTreeSet<u64>,
    readings: Arc<Mutex<Vec<Reading>>>,
}

fn shifted(time: u64, offset: i128) -> u64 {
    (i128::from(time) + offset).clamp(0, u64::MAX.into()) as u64
}

impl Clocks {
    fn new(skew: Skew) -> Self {
        Self {
            skew,
            wall: ShownClock::default(),
            monotonic: ShownClock::default(),
            timers: BTreeSet::new(),
            readings: Arc::default(),
        }
    }

    /// Notes what the wall clock read when the instance began.
    pub(super) fn start_at(&mut self, wall: u64) {
        self.wall.last.value = wall;
    }

    fn keep(&self, reading: Reading) {
        let mut readings = self.readings.lock().unwrap();
        if readings.len() < MAX_READINGS {
            readings.push(reading);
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

/// Replays an instance with a build by calling `run`, as often as it takes to judge its use of the clocks. `recorded` loads
/// the recorded build, and is None if that is the same one.
pub(in crate::component) fn replay_rebuild(
    build: &Program,
    recorded: Option<impl FnOnce() -> Result<Arc<Program>>>,
    run: impl Fn(&Program, Clocks) -> Result<()>,
) -> Result<()> {
    let readings_of = |program: &Program, skew| {
        let clocks = Clocks::new(skew);
        let readings = clocks.readings.clone();
        run(program, clocks).map(|()| std::mem::take(&mut *readings.lock().unwrap()))
    };
    let new = readings_of(build, Skew::None)?;
    let Some(load_recorded) = recorded.filter(|_| !new.is_empty()) else { return Ok(()) };
    if [Skew::Early, Skew::Late].into_iter().all(|skew| readings_of(build, skew).is_ok()) {
        return Ok(());
    }
    let old = load_recorded().and_then(|program| readings_of(&program, Skew::None)).map_err(|_| {
        Unproven("the new build depends on the time that it measures, and the recorded one cannot be run beside it")
    })?;
    ensure!(
        new.len() < MAX_READINGS && new.len() == old.len() && new.iter().zip(&old).all(|(new, old)| new.is_like(old)),
        Unproven("the new build depends on the time that it measures, which would not be as recorded")
    );
    Ok(())
}
