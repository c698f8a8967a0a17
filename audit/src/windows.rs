//! An index from short windows of bytes to the requests that contain them. Each entry takes thirteen bytes.

use super::report::Encoding;

pub(super) const WINDOW: usize = 16;
/// A shorter window is enough for text that looks like a token or password, which seldom matches by chance.
pub(super) const TOKEN_WINDOW: usize = 10;
const TOKEN_MASK: u128 = (1 << (8 * TOKEN_WINDOW)) - 1;
const MAX_REQUESTS_PER_WINDOW: usize = 16;
const FILTER_BITS: u32 = 23;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed)]
pub(super) struct WindowEntry {
    hash: u64,
    /// The reader rejects a journal with more steps than a `u32` holds.
    step: u32,
    encoding: Encoding,
}

impl WindowEntry {
    pub fn new(window: u128, step: u64, encoding: Encoding) -> Self {
        Self { hash: hash(window), step: step as u32, encoding }
    }
}

#[derive(Default)]
pub(super) struct WindowIndex {
    sorted: Vec<WindowEntry>,
    /// A Bloom filter, which rules out nearly every window before the search.
    filter: Vec<u64>,
}

#[inline]
fn hash(window: u128) -> u64 {
    let high = ((window >> 64) as u64).wrapping_mul(0xff51_afd7_ed55_8ccd);
    (window as u64 ^ high ^ high >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The filter's three bits for a hash. They are in one word, so that a test takes one memory access.
#[inline]
fn filter_bits(hash: u64) -> (usize, u64) {
    let bit = |which: u32| 1 << (hash >> (64 - FILTER_BITS - 6 * which) & 63);
    ((hash >> (64 - FILTER_BITS + 6)) as usize, bit(0) | bit(1) | bit(2))
}

impl WindowIndex {
    pub fn of(mut sorted: Vec<WindowEntry>) -> Self {
        sorted.sort_unstable();
        sorted.dedup_by_key(|entry| (entry.hash, entry.step));
        let mut filter = vec![0; 1 << (FILTER_BITS - 6)];
        for (word, bits) in sorted.iter().map(|entry| filter_bits(entry.hash)) {
            filter[word] |= bits;
        }
        Self { sorted, filter }
    }

    /// Reports the requests that contain each window of the bytes. `window` holds the bytes that came before them.
    pub fn scan(&self, window: &mut u128, bytes: &[u8], mut found: impl FnMut(u64, Encoding)) {
        let filter = self.filter.as_slice();
        let mut latest = *window;
        for byte in bytes {
            latest = latest << 8 | u128::from(*byte);
            for hash in [hash(latest), hash(latest & TOKEN_MASK)] {
                let (word, bits) = filter_bits(hash);
                if filter[word] & bits == bits {
                    self.requests(hash, &mut found);
                }
            }
        }
        *window = latest;
    }

    /// Reports the first few requests that contain the window with this hash. It also reports the last, since that one
    /// follows the most reads.
    #[cold]
    fn requests(&self, hash: u64, mut found: impl FnMut(u64, Encoding)) {
        let rest = &self.sorted[self.sorted.partition_point(|entry| entry.hash < hash)..];
        if rest.first().is_some_and(|first| first.hash == hash) {
            let all = &rest[..rest.partition_point(|entry| entry.hash == hash)];
            for entry in all.iter().take(MAX_REQUESTS_PER_WINDOW - 1).chain(all.last()) {
                found(entry.step.into(), entry.encoding);
            }
        }
    }
}
