//! Compares how long a changed build has slept with how long the recorded one had at the same point.
//!
//! The lengths come from timers and clock readings, and not from the journal's times, so they are equal for a build that
//! sets the same timers.

/// The least and the greatest of some leads.
#[derive(Clone, Copy, Default)]
pub(super) struct Leads(pub Option<(i128, i128)>);

impl Leads {
    pub fn add(&mut self, lead: i128) {
        let (least, greatest) = self.0.unwrap_or((lead, lead));
        self.0 = Some((least.min(lead), greatest.max(lead)));
    }

    /// How far any of them is from zero.
    pub fn magnitude(self) -> i128 {
        self.0.map_or(0, |(least, greatest)| greatest.max(-least))
    }
}

/// The last of some times, each after the number of its step, that is from this step or an earlier one.
pub(super) fn time_by(times: &[(u64, u64)], step: u64) -> u64 {
    let earlier = times.partition_point(|(own, _)| *own <= step);
    times[..earlier].last().map_or(0, |(_, time)| *time)
}

/// Times are in nanoseconds. A lead is how much less the new build has slept, and is negative if it has slept more.
#[derive(Default)]
pub(super) struct Sleep {
    /// How long the recorded build had slept by the end of each poll that a timer won.
    recorded: Vec<(u64, u64)>,
    /// The latest time that the recorded build knew of, on the monotonic clock.
    recorded_now: u64,
    replayed: u64,
    passed: u64,
}

impl Sleep {
    /// Learns of a reading of the monotonic clock.
    pub fn learn_reading(&mut self, reading: u64) {
        self.recorded_now = self.recorded_now.max(reading);
    }

    /// Learns of a poll, in which `won` is the latest timer that was ready.
    pub fn learn_poll(&mut self, step: u64, won: Option<u64>) {
        if let Some(when) = won {
            let slept = self.recorded_by(step).saturating_add(when.saturating_sub(self.recorded_now));
            self.recorded.push((step, slept));
            self.recorded_now = self.recorded_now.max(when);
        }
    }

    /// How long the new build has slept.
    pub fn replayed(&self) -> u64 {
        self.replayed
    }

    /// The latest recorded step that the new build has got past.
    pub fn passed(&self) -> u64 {
        self.passed
    }

    pub fn add(&mut self, slept: u64) {
        self.replayed = self.replayed.saturating_add(slept);
    }

    pub fn pass(&mut self, step: u64) {
        self.passed = self.passed.max(step);
    }

    fn recorded_by(&self, step: u64) -> u64 {
        time_by(&self.recorded, step)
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
