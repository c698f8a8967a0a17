//! Which requests hold a short stretch of bytes, in thirteen bytes for each that is indexed.

use super::report::Encoding;

const MAX_REQUESTS_A_WINDOW: usize = 16;
const FILTER_BITS: u32 = 23;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed)]
pub(super) struct Sighting {
    hash: u64,
    /// A reader takes no journal with more steps than fit.
    step: u32,
    encoding: Encoding,
}

impl Sighting {
    pub fn new(window: u128, step: u64, encoding: Encoding) -> Self {
        Self { hash: hash(window), step: step as u32, encoding }
    }
}

#[derive(Default)]
pub(super) struct Windows {
    sorted: Vec<Sighting>,
    /// Turns nearly every window away before it is searched for.
    filter: Vec<u64>,
}

fn hash(window: u128) -> u64 {
    let high = ((window >> 64) as u64).wrapping_mul(0xff51_afd7_ed55_8ccd);
    (window as u64 ^ high ^ high >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Three bits of one word, so that one look at memory decides.
fn filter_place(hash: u64) -> (usize, u64) {
    let bit = |which: u32| 1 << (hash >> (64 - FILTER_BITS - 6 * which) & 63);
    ((hash >> (64 - FILTER_BITS + 6)) as usize, bit(0) | bit(1) | bit(2))
}

impl Windows {
    pub fn of(mut sorted: Vec<Sighting>) -> Self {
        sorted.sort_unstable();
        sorted.dedup_by_key(|sighting| (sighting.hash, sighting.step));
        let mut filter = vec![0; 1 << (FILTER_BITS - 6)];
        for (word, bits) in sorted.iter().map(|sighting| filter_place(sighting.hash)) {
            filter[word] |= bits;
        }
        Self { sorted, filter }
    }

    /// Gives the steps of the first few, and of the last, which is the one that most reads come before.
    #[inline]
    pub fn requests(&self, window: u128, mut found: impl FnMut(u64, Encoding)) {
        let hash = hash(window);
        let (word, bits) = filter_place(hash);
        if self.filter[word] & bits != bits {
            return;
        }
        let rest = &self.sorted[self.sorted.partition_point(|sighting| sighting.hash < hash)..];
        if rest.first().is_some_and(|first| first.hash == hash) {
            let all = &rest[..rest.partition_point(|sighting| sighting.hash == hash)];
            for sighting in all.iter().take(MAX_REQUESTS_A_WINDOW - 1).chain(all.last()) {
                found(sighting.step.into(), sighting.encoding);
            }
        }
    }
}
