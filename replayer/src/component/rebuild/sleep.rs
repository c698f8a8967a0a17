//! Compares how long a changed build has slept with how long the recorded one had at the same point.
//!
//! The lengths come from timers and clock readings, and not from the journal's times, so they are equal for a build that
//! sets the same timers.

use std::collections::BTreeSet;

/// The least and the greatest of some leads.
#[derive(Clone, Copy, Default)]
pub(super) struct Leads(pub Option<(i128, i128)>);

impl Leads {
    pub fn add(&mut self, lead: i128) {
        let (least, greatest) = self.0.unwrap_or((lead, lead));
        self.0 = Some((least.min(lead), greatest.max(lead)));
    }

    /// How far they are apart.
    pub fn spread(self) -> i128 {
        self.0.map_or(0, |(least, greatest)| greatest - least)
    }

    /// How far any of them is from zero.
    pub fn magnitude(self) -> i128 {
        self.0.map_or(0, |(least, greatest)| greatest.max(-least))
    }
}

/// Times are in nanoseconds. A lead is how much less the new build has slept, and is negative if it has slept more.
#[derive(Default)]
pub(super) struct Sleep {
    /// How long the recorded build had slept by the end of each poll that a timer won.
    recorded: Vec<(u64, u64)>,
    /// The latest time that the recorded build knew of, on the monotonic clock.
    recorded_now: u64,
    recorded_timers: BTreeSet<u64>,
    monotonic_readings: usize,
    wall_readings: usize,
    replayed: u64,
    /// The latest recorded step that the new build has got past.
    passed: u64,
}

impl Sleep {
    pub fn learn_reading(&mut self, wall: bool, reading: u64) {
        if wall {
            self.wall_readings += 1;
        } else {
            self.monotonic_readings += 1;
            self.recorded_now = self.recorded_now.max(reading);
        }
    }

    /// Learns of a poll with these timers, of which `won` is the latest that was ready.
    pub fn learn_poll(&mut self, step: u64, timers: impl Iterator<Item = u64>, won: Option<u64>) {
        self.recorded_timers.extend(timers);
        if let Some(when) = won {
            let slept = self.recorded_by(step).saturating_add(when.saturating_sub(self.recorded_now));
            self.recorded.push((step, slept));
            self.recorded_now = self.recorded_now.max(when);
        }
    }

    /// Whether the recorded build read one clock twice, beyond the reading that it takes to set each timer.
    pub fn was_measured(&self) -> bool {
        self.wall_readings > 1 || self.monotonic_readings > self.recorded_timers.len() + 1
    }

    pub fn add(&mut self, slept: u64) {
        self.replayed = self.replayed.saturating_add(slept);
    }

    pub fn pass(&mut self, step: u64) {
        self.passed = self.passed.max(step);
    }

    fn recorded_by(&self, step: u64) -> u64 {
        let earlier = self.recorded.partition_point(|(own, _)| *own <= step);
        self.recorded[..earlier].last().map_or(0, |(_, slept)| *slept)
    }

    /// The lead over the recorded build as it was at this step.
    pub fn lead_over(&self, step: u64) -> i128 {
        i128::from(self.recorded_by(step)) - i128::from(self.replayed)
    }

    /// The lead at the point that the new build has reached.
    pub fn lead(&self) -> i128 {
        self.lead_over(self.passed)
    }
}
