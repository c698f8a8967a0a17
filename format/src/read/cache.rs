//! Keeps recently read pages, pieces and bodies in bounded memory.

use std::hash::Hash;
use std::sync::Arc;

use lru::LruCache;

use super::pages::Page;
use crate::vocabulary::Body;

/// The most recently used values that fit a number of bytes.
pub(super) struct SizedCache<K: Hash + Eq, V> {
    values: LruCache<K, (Arc<V>, usize)>,
    bytes: usize,
    budget: usize,
}

impl<K: Hash + Eq, V> SizedCache<K, V> {
    fn new(budget: usize) -> Self {
        Self { values: LruCache::unbounded(), bytes: 0, budget }
    }

    pub fn get(&mut self, key: &K) -> Option<Arc<V>> {
        self.values.get(key).map(|(value, _)| value.clone())
    }

    pub fn put(&mut self, key: K, value: V, size: usize) -> Arc<V> {
        let value = Arc::new(value);
        let size = size + 128;
        self.bytes += size;
        self.bytes -= self.values.put(key, (value.clone(), size)).map_or(0, |(_, size)| size);
        while self.bytes > self.budget {
            self.bytes -= self.values.pop_lru().map_or(self.bytes, |(_, (_, size))| size);
        }
        value
    }
}

pub(super) struct Cache {
    pub pages: SizedCache<usize, Page>,
    /// Decoded, by frame number.
    pub pieces: SizedCache<u64, Vec<u8>>,
    /// Bodies that were put together from copies, newest last. The next request of a conversation copies from these.
    pub bodies: Vec<(Body, Arc<Vec<u8>>)>,
}

impl Default for Cache {
    fn default() -> Self {
        Self { pages: SizedCache::new(4 << 20), pieces: SizedCache::new(4 << 20), bodies: Vec::new() }
    }
}
