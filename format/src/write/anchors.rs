//! Finds where a remembered body holds a few bytes of a new one.

/// The bytes that are looked up. A body has an anchor at each multiple of this.
pub(super) const ANCHOR: usize = 32;

/// The anchors of a text by their hash, in half as much memory as the text. Of those that share a slot only the first
/// is kept, so no text can make a lookup slow. One that is lost only costs a chance to share.
pub(super) struct Anchors {
    /// The number of an anchor, counted from 1.
    slots: Vec<u32>,
}

impl Anchors {
    pub fn of(text: &[u8]) -> Self {
        let anchors = text.as_chunks().0;
        let mut slots = vec![0; 4 * anchors.len() + 1];
        for (index, anchor) in anchors.iter().enumerate().rev() {
            let slot = slot_of(anchor, slots.len());
            slots[slot] = index as u32 + 1;
        }
        Self { slots }
    }

    /// Where `text`, which these were made of, has an anchor with the first bytes of `wanted`.
    pub fn find(&self, text: &[u8], wanted: &[u8]) -> Option<usize> {
        let wanted = wanted.first_chunk()?;
        let start = self.slots[slot_of(wanted, self.slots.len())].checked_sub(1)? as usize * ANCHOR;
        (text[start..].first_chunk() == Some(wanted)).then_some(start)
    }
}

fn slot_of(anchor: &[u8; ANCHOR], slots: usize) -> usize {
    let words = anchor.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let hash = words.fold(0, |hash: u64, word| (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    ((u128::from(hash) * slots as u128) >> 64) as usize
}
