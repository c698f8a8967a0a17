//! Values that a changed build asks for and the journal does not hold. Each run of the build gets other ones.

use verbatim_format::FileTime;

/// A time in 2223, which still fits a signed count of nanoseconds.
const LATEST_SECOND: u64 = 8_000_000_000;
/// One in this many draws is ordinary in an extreme run too, so that a loop which rejects extreme values ends.
const ORDINARY_DRAW: u64 = 64;

/// How one run chooses its guesses.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fill {
    Least,
    Greatest,
    /// The values look random, and are the same in every replay.
    Seeded(u8),
}

pub(super) struct Guesses {
    fill: Fill,
    stream: blake3::OutputReader,
    count: u64,
}

impl Guesses {
    pub fn new(fill: Fill) -> Self {
        let seed = if let Fill::Seeded(seed) = fill { seed } else { u8::MAX };
        Self { fill, stream: blake3::Hasher::new().update(&[seed]).finalize_xof(), count: 0 }
    }

    pub fn is_used(&self) -> bool {
        self.count > 0
    }

    /// Overwrites `bytes` with a guess.
    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.count += u64::from(!bytes.is_empty());
        match self.fill {
            _ if self.count.is_multiple_of(ORDINARY_DRAW) => self.stream.fill(bytes),
            Fill::Least => bytes.fill(0),
            Fill::Greatest => bytes.fill(u8::MAX),
            Fill::Seeded(_) => self.stream.fill(bytes),
        }
    }

    /// A number from 0 to `most`.
    pub fn up_to(&mut self, most: u64) -> u64 {
        self.count += 1;
        match self.fill {
            Fill::Least => 0,
            Fill::Greatest => most,
            Fill::Seeded(_) => {
                let mut bytes = [0; 16];
                self.stream.fill(&mut bytes);
                (u128::from_le_bytes(bytes) % (u128::from(most) + 1)) as u64
            }
        }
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
