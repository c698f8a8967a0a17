//! Frames that have their place in the journal, and may still have to be compressed and hashed.

use super::layout::Layout;
use crate::frame::{Frame, HEADER_LEN, Leaf, copy_payload, kind};
use crate::jobs::Jobs;
use crate::piece::{self, Effort};
use crate::vocabulary::Body;

/// Frames are offered to other cores in groups of about this many bytes, so a small commit stays on its own thread.
const GROUP_BYTES: usize = 32 << 10;
/// The most groups that may wait to be encoded. This bounds their memory, and what a commit has left to do.
const MAX_WAITING: usize = 8;

#[derive(Default)]
pub(super) struct FrameQueue {
    groups: Jobs<EncodedGroup>,
    newest: Group,
    /// How many frames were ever added.
    pub count: u64,
    /// What those frames add to the run.
    pub span: u64,
}

#[derive(Default)]
struct Group {
    bytes: Vec<u8>,
    /// How each frame is made, and from how many of the bytes.
    frames: Vec<(Encoding, usize)>,
}

#[derive(Clone, Copy)]
enum Encoding {
    /// The bytes are the payload of a frame of this kind.
    Payload(u8),
    Piece(Effort),
    PaddedPiece,
}

/// Frames as the file holds them, and what the chain takes from each.
pub(super) struct EncodedGroup {
    pub bytes: Vec<u8>,
    pub leaves: Vec<Leaf>,
}

impl Group {
    fn encode(self) -> EncodedGroup {
        let mut bytes = Vec::with_capacity(self.bytes.len() + self.frames.len() * (HEADER_LEN + piece::PREFIX_LEN));
        let mut add = |kind, payload: &[u8]| {
            let frame = Frame { kind, payload };
            frame.append_to(&mut bytes);
            frame.leaf().expect("the payload was made for its kind")
        };
        let mut rest = &self.bytes[..];
        let leaves = self.frames.iter().map(|&(encoding, length)| {
            let given = rest.split_off(..length).expect("the group holds the bytes of each frame");
            match encoding {
                Encoding::Payload(kind) => add(kind, given),
                Encoding::Piece(effort) => add(kind::PIECE, &piece::encode(given, effort)),
                Encoding::PaddedPiece => add(kind::PIECE, &piece::encode_padded(given)),
            }
        });
        let leaves = leaves.collect();
        // All the groups of a large body are held at once, and may have shrunk to almost nothing.
        bytes.shrink_to_fit();
        EncodedGroup { bytes, leaves }
    }
}

impl FrameQueue {
    /// The frames of a body that shares nothing.
    pub fn of_body(bytes: &[u8], layout: Layout) -> Self {
        let mut frames = Self::default();
        if bytes.len() < piece::PADDED_SPAN {
            frames.push(Encoding::PaddedPiece, bytes, piece::PADDED_SPAN as u64);
        } else {
            frames.push_pieces(bytes, layout.for_length(bytes.len()));
        }
        frames
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.newest.frames.is_empty()
    }

    /// Adds a frame that is not part of the run.
    pub fn push_payload(&mut self, kind: u8, payload: &[u8]) {
        self.push(Encoding::Payload(kind), payload, 0);
    }

    pub fn push_copy(&mut self, source: Body) {
        self.push(Encoding::Payload(kind::COPY), &copy_payload(source), source.span);
    }

    pub fn push_pieces(&mut self, bytes: &[u8], layout: Layout) {
        for plain in bytes.chunks(layout.piece_size()) {
            self.push(Encoding::Piece(layout.effort(plain.len())), plain, plain.len() as u64);
        }
    }

    fn push(&mut self, encoding: Encoding, bytes: &[u8], span: u64) {
        self.newest.bytes.extend_from_slice(bytes);
        self.newest.frames.push((encoding, bytes.len()));
        self.count += 1;
        self.span += span;
        self.offer_full_group();
    }

    pub fn append(&mut self, later: Self) {
        if !later.groups.is_empty() {
            self.close_group();
            self.groups.append(later.groups);
        }
        self.newest.bytes.extend_from_slice(&later.newest.bytes);
        self.newest.frames.extend(later.newest.frames);
        self.count += later.count;
        self.span += later.span;
        self.offer_full_group();
    }

    fn offer_full_group(&mut self) {
        if self.newest.bytes.len() >= GROUP_BYTES {
            // After one full group, another is likely.
            let next = Group { bytes: Vec::with_capacity(GROUP_BYTES + GROUP_BYTES / 4), frames: Vec::new() };
            let group = std::mem::replace(&mut self.newest, next);
            self.groups.spawn(|| group.encode());
            if let Some(oldest) = self.groups.len().checked_sub(MAX_WAITING + 1) {
                self.groups.wait_for(oldest);
            }
        }
    }

    fn close_group(&mut self) {
        if !self.newest.frames.is_empty() {
            let group = std::mem::take(&mut self.newest);
            self.groups.push(|| group.encode());
        }
    }

    /// The first frames, if too many are queued.
    pub fn pop_excess(&mut self) -> Option<EncodedGroup> {
        if self.groups.len() > MAX_WAITING { self.groups.pop() } else { None }
    }

    /// The first frames, if there are any.
    pub fn pop(&mut self) -> Option<EncodedGroup> {
        self.close_group();
        self.groups.pop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vocabulary::Op;

    #[test]
    fn a_download_is_cut_into_large_pieces_and_an_answer_into_small_ones() {
        let pieces = |length| FrameQueue::of_body(&vec![0; length], Layout::of_response(&Op::Exchange)).count;
        assert_eq!([pieces(256 << 10), pieces(128 << 10)], [4, 32]);
    }
}
