//! Cuts bodies into pieces, and prepares their frames.

use crate::frame::{Frame, Leaf, copy_payload, kind};
use crate::piece::{self, Effort};
use crate::vocabulary::{Body, FileAction, Op};

/// No model answers this much at once, so such a part of a response belongs to a download.
const MIN_DOWNLOAD_CHUNK: usize = 256 << 10;

/// How a body is cut into pieces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Layout {
    /// Large pieces, for speed.
    Bulk,
    /// Small pieces, so that erasing one loses little.
    Fine,
    /// Small pieces that are always compressed well, for the answers of models, which are most of a journal.
    Dense,
    /// Small pieces, and copies of what recent bodies already hold.
    Shared,
}

impl Layout {
    pub fn of_request(op: &Op) -> Self {
        match op {
            Op::Model | Op::Exchange => Self::Shared,
            Op::File { .. } | Op::Http { .. } | Op::Snapshot { .. } => Self::Bulk,
            _ => Self::Fine,
        }
    }

    pub fn of_detail(op: &Op) -> Self {
        if *op == Op::Exchange { Self::Shared } else { Self::Fine }
    }

    pub fn of_response(op: &Op) -> Self {
        match op {
            Op::File { action: FileAction::Read { .. }, .. } | Op::Receive { .. } | Op::Random { .. } => Self::Bulk,
            Op::Model | Op::Exchange => Self::Dense,
            _ => Self::Fine,
        }
    }

    pub fn piece_size(self) -> usize {
        if self == Self::Bulk { 64 << 10 } else { 4 << 10 }
    }

    fn effort(self, length: usize) -> Effort {
        if matches!(self, Self::Bulk | Self::Fine) && length < 2 << 10 { Effort::Quick } else { Effort::Thorough }
    }
}

/// A frame of the run, compressed and hashed before any lock is taken.
pub(super) struct PreparedFrame {
    pub payload: Vec<u8>,
    pub leaf: Leaf,
}

impl PreparedFrame {
    fn new(kind: u8, payload: Vec<u8>) -> Self {
        let leaf = Frame { kind, payload: &payload }.leaf().expect("the payload was made for its kind");
        Self { payload, leaf }
    }

    pub fn copy(source: Body) -> Self {
        Self::new(kind::COPY, copy_payload(source))
    }

    pub fn pieces(bytes: &[u8], layout: Layout) -> impl Iterator<Item = Self> {
        let encode = move |plain: &[u8]| Self::new(kind::PIECE, piece::encode(plain, layout.effort(plain.len())));
        bytes.chunks(layout.piece_size()).map(encode)
    }

    pub fn body(bytes: &[u8], layout: Layout) -> Vec<Self> {
        if bytes.len() < piece::PADDED_SPAN {
            vec![Self::new(kind::PIECE, piece::encode_padded(bytes))]
        } else if layout == Layout::Dense && bytes.len() >= MIN_DOWNLOAD_CHUNK {
            Self::pieces(bytes, Layout::Bulk).collect()
        } else {
            Self::pieces(bytes, layout).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_is_cut_into_large_pieces_and_an_answer_into_small_ones() {
        let pieces = |length| PreparedFrame::body(&vec![0; length], Layout::of_response(&Op::Exchange)).len();
        assert_eq!([pieces(256 << 10), pieces(128 << 10)], [4, 32]);
    }
}
