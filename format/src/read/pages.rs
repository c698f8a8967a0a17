//! Reads frames again a page at a time, and refuses any page that is not the one that was checked.

use std::hash::Hash;
use std::sync::Arc;

use lru::LruCache;

use super::{Journal, ReadError};
use crate::frame::{Frame, HEADER_LEN};
use crate::{Body, os};

pub(super) struct PageEntry {
    pub offset: u64,
    pub length: usize,
    pub first_frame: u64,
    pub run_start: u64,
    /// Of the leaves of its frames.
    pub digest: blake3::Hash,
}

pub(super) struct Page {
    bytes: Vec<u8>,
    first_frame: u64,
    slots: Vec<Slot>,
}

struct Slot {
    kind: u8,
    payload: std::ops::Range<u32>,
    run: Body,
}

impl Page {
    fn slot(&self, slot: &Slot) -> Frame<'_> {
        Frame { kind: slot.kind, payload: &self.bytes[slot.payload.start as usize..slot.payload.end as usize] }
    }

    pub fn frame(&self, number: u64) -> Result<Frame<'_>, ReadError> {
        let slot = self.slots.get((number - self.first_frame) as usize);
        slot.map(|slot| self.slot(slot)).ok_or_else(|| no_frame(number))
    }

    pub fn frames(&self) -> impl Iterator<Item = (u64, Frame<'_>)> {
        (self.first_frame..).zip(self.slots.iter().map(|slot| self.slot(slot)))
    }

    /// The number and run range of the frame that holds `position`.
    pub fn locate(&self, position: u64) -> Option<(u64, Body)> {
        let index = self.slots.partition_point(|slot| slot.run.end() <= position);
        let slot = self.slots.get(index).filter(|slot| slot.run.start <= position)?;
        Some((self.first_frame + index as u64, slot.run))
    }
}

fn no_frame(number: u64) -> ReadError {
    ReadError::Malformed(format!("it has no frame {number}"))
}

/// The most recently used values that fit a number of bytes.
pub(super) struct Recent<K: Hash + Eq, V> {
    values: LruCache<K, (Arc<V>, usize)>,
    bytes: usize,
    budget: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    fn new(budget: usize) -> Self {
        Self { values: LruCache::unbounded(), bytes: 0, budget }
    }

    pub fn get(&mut self, key: &K) -> Option<Arc<V>> {
        self.values.get(key).map(|(value, _)| value.clone())
    }

    pub fn put(&mut self, key: K, value: V, size: usize) -> Arc<V> {
        let (value, size) = (Arc::new(value), size + 128);
        self.bytes += size;
        self.bytes -= self.values.put(key, (value.clone(), size)).map_or(0, |(_, size)| size);
        while self.bytes > self.budget {
            self.bytes -= self.values.pop_lru().map_or(self.bytes, |(_, (_, size))| size);
        }
        value
    }
}

pub(super) struct Cache {
    pages: Recent<usize, Page>,
    /// Decoded, by frame number.
    pub pieces: Recent<u64, Vec<u8>>,
    /// Bodies that were put together from copies, newest last. The next request of a conversation copies from these.
    pub bodies: Vec<(Body, Arc<Vec<u8>>)>,
}

impl Default for Cache {
    fn default() -> Self {
        Self { pages: Recent::new(4 << 20), pieces: Recent::new(4 << 20), bodies: Vec::new() }
    }
}

/// `loaded` grows by the bytes that were not in the cache.
impl Journal {
    pub(super) fn page_with_frame(&self, frame: u64, loaded: &mut u64) -> Result<Arc<Page>, ReadError> {
        let after = self.index.read().unwrap().pages.partition_point(|page| page.first_frame <= frame);
        self.page(after.checked_sub(1).ok_or_else(|| no_frame(frame))?, loaded)
    }

    pub(super) fn page_with_position(&self, position: u64, loaded: &mut u64) -> Result<Arc<Page>, ReadError> {
        let after = self.index.read().unwrap().pages.partition_point(|page| page.run_start <= position);
        self.page(after.checked_sub(1).ok_or(ReadError::Changed)?, loaded)
    }

    pub(super) fn page(&self, number: usize, loaded: &mut u64) -> Result<Arc<Page>, ReadError> {
        if let Some(page) = self.cache.lock().unwrap().pages.get(&number) {
            return Ok(page);
        }
        let PageEntry { offset, length, first_frame, run_start, digest } = self.index.read().unwrap().pages[number];
        let mut bytes = vec![0; length];
        os::read_exact_at(&self.file, &mut bytes, offset)?;
        let (mut slots, mut leaves, mut position, mut run) = (Vec::new(), Vec::new(), 0, run_start);
        for frame in Frame::split(&bytes) {
            let leaf = frame.leaf().ok_or(ReadError::Changed)?;
            leaves.extend(leaf.bytes());
            let payload = position + HEADER_LEN as u32..position + frame.size() as u32;
            position = payload.end;
            slots.push(Slot { kind: frame.kind, payload, run: Body { start: run, span: leaf.span.into() } });
            run += u64::from(leaf.span);
        }
        if blake3::hash(&leaves) != digest || position as usize != length {
            return Err(ReadError::Changed);
        }
        let size = length + slots.len() * size_of::<Slot>();
        // Hashing a frame, however small, costs about what a few hundred bytes do.
        *loaded += (length + slots.len() * 256) as u64;
        Ok(self.cache.lock().unwrap().pages.put(number, Page { bytes, first_frame, slots }, size))
    }
}
