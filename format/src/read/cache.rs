//! Keeps recently read pages, pieces and bodies in bounded memory.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use lru::LruCache;

use super::pages::Page;
use crate::vocabulary::Body;

const CACHE_BYTES: usize = 4 << 20;
const MAX_SHORTCUTS: usize = 4096;

/// The most recently used values that fit in [`CACHE_BYTES`].
pub(super) struct SizedCache<K: Hash + Eq, V> {
    values: LruCache<K, (Arc<V>, usize)>,
    bytes: usize,
}

impl<K: Hash + Eq, V> Default for SizedCache<K, V> {
    fn default() -> Self {
        Self { values: LruCache::unbounded(), bytes: 0 }
    }
}

impl<K: Hash + Eq, V> SizedCache<K, V> {
    pub fn get(&mut self, key: &K) -> Option<Arc<V>> {
        self.values.get(key).map(|(value, _)| value.clone())
    }

    pub fn put(&mut self, key: K, value: V, size: usize) -> Arc<V> {
        let value = Arc::new(value);
        let size = size + 128;
        self.bytes += size;
        self.bytes -= self.values.put(key, (value.clone(), size)).map_or(0, |(_, size)| size);
        while self.bytes > CACHE_BYTES {
            self.bytes -= self.values.pop_lru().map_or(self.bytes, |(_, (_, size))| size);
        }
        value
    }
}

/// Where long chains of copies lead. Each request of a conversation copies its settings from the one before, so without
/// these, reading the settings of every request would take quadratic time.
#[derive(Default)]
pub(super) struct Shortcuts {
    /// Maps the start of a range of the run to an earlier range with the same bytes.
    sources: BTreeMap<u64, Body>,
}

impl Shortcuts {
    pub fn source_of(&self, range: Body) -> Option<Body> {
        let (start, source) = self.sources.range(..=range.start).next_back()?;
        let offset = range.start - start;
        (offset + range.span <= source.span).then_some(Body { start: source.start + offset, span: range.span })
    }

    pub fn add(&mut self, start: u64, source: Body) {
        if self.sources.len() == MAX_SHORTCUTS {
            self.sources.clear();
        }
        self.sources.insert(start, source);
    }
}

/// What one reader keeps for itself.
#[derive(Default)]
pub(super) struct Cache {
    /// Most reads are from the same page as the one before.
    pub last_page: Option<Arc<Page>>,
    pub shortcuts: Shortcuts,
    /// Decoded, by frame number.
    pub pieces: SizedCache<u64, Vec<u8>>,
    /// Bodies that were put together from copies, newest last. The next request of a conversation copies from these.
    pub bodies: Vec<(Body, Arc<Vec<u8>>)>,
}
