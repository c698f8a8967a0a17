//! How bodies are cut into pieces, and how well those are compressed.

use crate::piece::Effort;
use crate::vocabulary::{FileAction, Op};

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

    /// The layout for a whole body of this length.
    pub fn for_length(self, length: usize) -> Self {
        if self == Self::Dense && length >= MIN_DOWNLOAD_CHUNK { Self::Bulk } else { self }
    }

    pub fn piece_size(self) -> usize {
        if self == Self::Bulk { 64 << 10 } else { 4 << 10 }
    }

    pub fn effort(self, length: usize) -> Effort {
        if matches!(self, Self::Bulk | Self::Fine) && length < 2 << 10 { Effort::Quick } else { Effort::Thorough }
    }
}
