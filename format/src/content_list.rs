//! The list of a session's file contents that a trailer may carry, and the hashes that tie it to the chain.

use std::io::{self, Write};

use crate::frame::{self, kind};
use crate::vocabulary::{Digest, Hex};

/// The most bytes that a writer puts in one frame.
const FRAME_BYTES: usize = 1 << 20;
const ABSENT: u8 = 0;
const CARRIED: u8 = 1;

/// The running hash of a session's content ids before it has named any.
pub const NO_CONTENTS: Digest = Hex([0; 32]);

/// The id of a content, from its plain BLAKE3 hash. The salt is kept and travels only with the content.
pub fn content_id(salt: &Digest, plain: &Digest) -> Digest {
    Hex(blake3::keyed_hash(&salt.0, &plain.0).into())
}

/// The running hash of a session's content ids, after one more.
pub fn running_hash(before: &Digest, id: &Digest) -> Digest {
    Hex(blake3::Hasher::new().update(&before.0).update(&id.0).finalize().into())
}

/// An entry of the list, up to the content's own bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ListEntry {
    /// The journal has only this id.
    Absent(Digest),
    /// The content's bytes follow.
    Carried {
        /// The content's id.
        id: Digest,
        /// The salt of that id.
        salt: Digest,
        /// The number of bytes that follow.
        size: u64,
    },
}

impl ListEntry {
    pub(crate) const MAX_LEN: usize = 1 + 32 + 32 + 8;

    /// The length of an entry that begins with this byte, if any does.
    pub(crate) fn length(first: u8) -> Option<usize> {
        match first {
            ABSENT => Some(1 + 32),
            CARRIED => Some(Self::MAX_LEN),
            _ => None,
        }
    }

    /// Reads the entry at the front of `bytes`.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (first, rest) = bytes.split_first()?;
        let (id, rest) = rest.split_first_chunk()?;
        if *first == ABSENT {
            return Some(Self::Absent(Hex(*id)));
        }
        let (salt, rest) = rest.split_first_chunk()?;
        let size = u64::from_le_bytes(*rest.first_chunk()?);
        (*first == CARRIED).then_some(Self::Carried { id: Hex(*id), salt: Hex(*salt), size })
    }

    /// Its bytes in the list.
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Absent(id) => [&[ABSENT][..], &id.0].concat(),
            Self::Carried { id, salt, size } => [&[CARRIED][..], &id.0, &salt.0, &size.to_le_bytes()].concat(),
        }
    }

    /// The content's id.
    pub fn id(&self) -> Digest {
        let (Self::Absent(id) | Self::Carried { id, .. }) = self;
        *id
    }
}

/// Cuts a list into frames. The last frame is written by `flush`.
pub struct ListWriter<'a> {
    output: &'a mut dyn Write,
    payload: Vec<u8>,
}

impl<'a> ListWriter<'a> {
    pub(crate) fn new(output: &'a mut dyn Write) -> Self {
        Self { output, payload: Vec::new() }
    }
}

impl Write for ListWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.payload.len() == FRAME_BYTES {
            self.flush()?;
        }
        let taken = bytes.len().min(FRAME_BYTES - self.payload.len());
        self.payload.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.payload.is_empty() {
            self.output.write_all(&frame::header(kind::CONTENTS, self.payload.len()))?;
            self.output.write_all(&self.payload)?;
            self.payload.clear();
        }
        Ok(())
    }
}
