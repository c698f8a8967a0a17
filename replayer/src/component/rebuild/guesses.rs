//! Values that a changed build asks for and the journal does not hold. Each run of the build gets other ones.

use verbatim_format::FileTime;

/// A time in 2223, which still fits a signed count of nanoseconds.
const LATEST_SECOND: u64 = 8_000_000_000;
/// One in this many draws is ordinary in an extreme run too, so that a loop which rejects extreme values ends.
const ORDINARY_DRAW: u64 = 64;
/// From this seed on, a run repeats what the journal shows of the same path at other times.
const FIRST_REPEATING_SEED: u8 = 6;
/// The guesses of a build's first run.
pub(super) const FIRST_FILL: Fill = Fill::Seeded(0);

/// The guesses of each run, in order. The seeds find a choice that a generator makes from a guessed seed.
pub(super) fn fills() -> impl Iterator<Item = Fill> {
    let extremes =
        [0, ORDINARY_DRAW - 1].into_iter().flat_map(|ordinary| [Fill::Least(ordinary), Fill::Greatest(ordinary)]);
    [FIRST_FILL].into_iter().chain(extremes).chain((1..12).map(Fill::Seeded))
}

/// How one run chooses its guesses. An extreme run says which draw of every [`ORDINARY_DRAW`] is ordinary, so that each
/// draw is extreme in some run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fill {
    Least(u64),
    Greatest(u64),
    /// The values look random, and are the same in every replay.
    Seeded(u8),
}

pub(super) struct Guesses {
    fill: Fill,
    stream: blake3::OutputReader,
    count: u64,
    /// How many of the guesses were choices from a list.
    choices: usize,
}

impl Guesses {
    pub fn new(fill: Fill) -> Self {
        let seed = if let Fill::Seeded(seed) = fill { seed } else { u8::MAX };
        Self { fill, stream: blake3::Hasher::new().update(&[seed]).finalize_xof(), count: 0, choices: 0 }
    }

    pub fn is_used(&self) -> bool {
        self.count > 0
    }

    /// Overwrites `bytes` with a guess.
    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.count += u64::from(!bytes.is_empty());
        match self.fill {
            Fill::Least(ordinary) if self.count % ORDINARY_DRAW != ordinary => bytes.fill(0),
            Fill::Greatest(ordinary) if self.count % ORDINARY_DRAW != ordinary => bytes.fill(u8::MAX),
            Fill::Least(_) | Fill::Greatest(_) | Fill::Seeded(_) => self.stream.fill(bytes),
        }
    }

    /// A number from 0 to `most`.
    pub fn up_to(&mut self, most: u64) -> u64 {
        self.count += 1;
        match self.fill {
            Fill::Least(_) => 0,
            Fill::Greatest(_) => most,
            Fill::Seeded(_) => {
                let mut bytes = [0; 16];
                self.stream.fill(&mut bytes);
                (u128::from_le_bytes(bytes) % (u128::from(most) + 1)) as u64
            }
        }
    }

    /// One of a few values. The seeds take them in turn, so that none is left out by chance.
    pub fn one_of<T: Copy>(&mut self, values: &[T]) -> T {
        self.count += 1;
        self.choices += 1;
        let position = match self.fill {
            Fill::Least(_) => 0,
            Fill::Greatest(_) => values.len() - 1,
            Fill::Seeded(seed) => (usize::from(seed) + self.choices) % values.len(),
        };
        values[position]
    }

    /// One of the recorded values, in the runs that repeat them. A build may compare a guess with such a value, which no
    /// other guess would equal.
    pub fn repeat<T: Copy>(&mut self, recorded: &[T]) -> Option<T> {
        self.count += 1;
        let Fill::Seeded(seed) = self.fill else { return None };
        let position = usize::from(seed.checked_sub(FIRST_REPEATING_SEED)?).checked_rem(recorded.len())?;
        Some(recorded[position])
    }

    /// The size of a file. Each order of magnitude is as likely as any other.
    pub fn size(&mut self) -> u64 {
        let bits = self.up_to(62);
        self.up_to((1 << bits) - 1)
    }

    pub fn time(&mut self) -> FileTime {
        FileTime { seconds: self.up_to(LATEST_SECOND), nanoseconds: self.up_to(999_999_999) as u32 }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_choice_takes_each_of_its_values_in_some_run() {
        let values: Vec<u8> = (0..8).collect();
        let mut runs: Vec<_> = fills().map(Guesses::new).collect();
        for _ in 0..100 {
            let taken: BTreeSet<_> = runs.iter_mut().map(|run| run.one_of(&values)).collect();
            assert_eq!(taken.len(), values.len());
        }
    }

    #[test]
    fn some_runs_repeat_each_recorded_value_and_others_repeat_none() {
        let repeated: BTreeSet<_> = fills().map(|fill| Guesses::new(fill).repeat(&[7_u8, 8, 9])).collect();
        assert_eq!(repeated, BTreeSet::from([None, Some(7), Some(8), Some(9)]));
        assert!(fills().all(|fill| Guesses::new(fill).repeat::<u8>(&[]).is_none()));
    }
}
