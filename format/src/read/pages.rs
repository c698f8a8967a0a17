//! Reads frames again a page at a time, and refuses any page that is not the one that was checked.

use std::fs::File;

use super::error::ReadError;
use crate::frame::{Frame, HEADER_LEN, Leaf};
use crate::os;
use crate::vocabulary::Body;

/// A page is read and checked whole, so it is small; it has an entry in memory, so it is not tiny.
pub(super) const PAGE_BYTES: usize = 16 << 10;

/// Makes the digest of a page. Small frames are hashed together, which is many times quicker than a hash of each. A
/// large frame is represented by its leaf, which the checker has made already.
#[derive(Default)]
pub(super) struct PageHasher(Vec<u8>);

impl PageHasher {
    pub fn push(&mut self, frame: Frame, leaf: impl FnOnce() -> Option<Leaf>) {
        self.0.push(frame.kind);
        self.0.extend_from_slice(&(frame.payload.len() as u32).to_le_bytes());
        if frame.payload.len() < PAGE_BYTES {
            self.0.extend_from_slice(frame.payload);
        } else if let Some(leaf) = leaf() {
            self.0.extend_from_slice(&leaf.bytes());
        }
    }

    /// Gives the digest of the frames so far, and begins the next page.
    pub fn finish(&mut self) -> blake3::Hash {
        let digest = blake3::hash(&self.0);
        self.0.clear();
        digest
    }
}

#[derive(Clone, Copy)]
pub(super) struct PageEntry {
    pub offset: u64,
    pub length: usize,
    pub first_frame: u64,
    pub run_start: u64,
    /// What [`PageHasher`] made of its frames when they were checked.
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
    /// Reads a page, and fails unless it is the one that was checked.
    pub fn read(file: &File, entry: PageEntry) -> Result<Self, ReadError> {
        let PageEntry { offset, length, first_frame, run_start, digest } = entry;
        let mut bytes = vec![0; length];
        os::read_exact_at(file, &mut bytes, offset)?;
        let mut slots = Vec::with_capacity(length.min(PAGE_BYTES) / 64);
        let mut hasher = PageHasher(Vec::with_capacity(length.min(2 * PAGE_BYTES)));
        let mut position = 0;
        let mut run = run_start;
        for frame in Frame::split_unchecked(&bytes) {
            let span = frame.span().ok_or(ReadError::Changed)?.into();
            hasher.push(frame, || frame.leaf());
            let payload = position + HEADER_LEN as u32..position + frame.size() as u32;
            position = payload.end;
            slots.push(Slot { kind: frame.kind, payload, run: Body { start: run, span } });
            run += span;
        }
        if hasher.finish() != digest || position as usize != length {
            return Err(ReadError::Changed);
        }
        Ok(Self { bytes, first_frame, slots })
    }

    pub fn size_in_memory(&self) -> usize {
        self.bytes.len() + self.slots.len() * size_of::<Slot>()
    }

    /// The work of reading it, in bytes. A frame, however small, counts as a few hundred.
    pub fn cost(&self) -> u64 {
        (self.bytes.len() + self.slots.len() * 256) as u64
    }

    fn slot(&self, slot: &Slot) -> Frame<'_> {
        Frame { kind: slot.kind, payload: &self.bytes[slot.payload.start as usize..slot.payload.end as usize] }
    }

    pub fn frame(&self, number: u64) -> Result<Frame<'_>, ReadError> {
        let slot = self.slots.get((number - self.first_frame) as usize);
        slot.map(|slot| self.slot(slot)).ok_or_else(|| no_frame(number))
    }

    pub fn has_frame(&self, number: u64) -> bool {
        (self.first_frame..self.first_frame + self.slots.len() as u64).contains(&number)
    }

    pub fn has_position(&self, position: u64) -> bool {
        let ends = self.slots.first().zip(self.slots.last());
        ends.is_some_and(|(first, last)| (first.run.start..last.run.end()).contains(&position))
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

pub(super) fn no_frame(number: u64) -> ReadError {
    ReadError::Malformed(format!("it has no frame {number}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::kind;

    #[test]
    fn a_page_is_refused_if_a_small_or_a_large_frame_has_changed() {
        let mut bytes = Vec::new();
        let mut hasher = PageHasher::default();
        for length in [100, PAGE_BYTES - 1, PAGE_BYTES] {
            let payload = vec![7; length];
            let frame = Frame { kind: kind::RECORD, payload: &payload };
            frame.append_to(&mut bytes);
            hasher.push(frame, || frame.leaf());
        }
        let entry = PageEntry { offset: 0, length: bytes.len(), first_frame: 0, run_start: 0, digest: hasher.finish() };
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("page");
        let read = |bytes: &[u8]| {
            std::fs::write(&path, bytes).unwrap();
            Page::read(&File::open(&path).unwrap(), entry)
        };
        assert_eq!(read(&bytes).unwrap().frames().count(), 3);
        for at in [0, HEADER_LEN, PAGE_BYTES, bytes.len() - PAGE_BYTES, bytes.len() - 1] {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert!(matches!(read(&changed), Err(ReadError::Changed)), "byte {at}");
        }
    }
}
