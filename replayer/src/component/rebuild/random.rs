//! Random bytes for a changed build, which may draw more of them than the recorded one did.

use std::collections::VecDeque;
use std::ops::Range;

use super::guesses::Guesses;

/// How the recorded random bytes are given to a build.
#[derive(Clone)]
pub(super) enum Supply {
    /// It gets them in order, however it divides its draws, and gets no more.
    Bytes,
    /// Each recorded draw is the start of one of its own, and the rest is guessed.
    Draws {
        /// A bit for each of the first recorded draws, which is set if its bytes are given. All others are guessed.
        kept: u64,
        /// The positions of the build's draws that stand for no recorded one.
        extra: Range<u32>,
    },
}

/// What a build drew in one run.
#[derive(Clone, Copy, Default)]
pub(super) struct Drawn {
    pub count: u32,
    /// The latest step whose bytes it was given by [`Supply::Bytes`].
    pub latest_step: u64,
    /// Whether it asked [`Supply::Bytes`] for more than there was.
    pub has_run_out: bool,
}

struct Draw {
    step: u64,
    is_kept: bool,
    bytes: VecDeque<u8>,
}

pub(super) struct RecordedDraws {
    supply: Supply,
    draws: VecDeque<Draw>,
    pub drawn: Drawn,
}

impl RecordedDraws {
    pub fn new(supply: Supply) -> Self {
        Self { supply, draws: VecDeque::new(), drawn: Drawn::default() }
    }

    pub fn learn(&mut self, step: u64, bytes: Vec<u8>) {
        let position = self.draws.len();
        let is_kept = matches!(self.supply, Supply::Draws { kept, .. } if position < 64 && (kept >> position) & 1 == 1);
        self.draws.push_back(Draw { step, is_kept, bytes: bytes.into() });
    }

    /// Answers a draw, or gives None if the supply has run out.
    pub fn draw(&mut self, length: usize, guesses: &mut Guesses) -> Option<Vec<u8>> {
        let position = self.drawn.count;
        self.drawn.count = position.saturating_add(1);
        let Supply::Draws { extra, .. } = &self.supply else { return self.next_bytes(length) };
        let fits = |draw: &mut Draw| !extra.contains(&position) && (!draw.is_kept || draw.bytes.len() <= length);
        let recorded = self.draws.pop_front_if(fits).filter(|draw| draw.is_kept);
        let mut bytes = recorded.map_or_else(Vec::new, |draw| draw.bytes.into());
        let given = bytes.len();
        bytes.resize(length, 0);
        guesses.fill(&mut bytes[given..]);
        Some(bytes)
    }

    fn next_bytes(&mut self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let Some(draw) = self.draws.front_mut() else {
                self.drawn.has_run_out = true;
                return None;
            };
            self.drawn.latest_step = draw.step;
            let taken = draw.bytes.len().min(length - bytes.len());
            bytes.extend(draw.bytes.drain(..taken));
            self.draws.pop_front_if(|draw| draw.bytes.is_empty());
        }
        Some(bytes)
    }
}
