//! Frames, and the chain over them. No I/O.

use crate::vocabulary::{Body, Digest, Hex, SessionId};

/// The first bytes of every journal. The high bit and line endings reveal a file that was treated as text.
pub const MAGIC: [u8; 8] = *b"\x89VBJ\r\n\x1a\n";
/// The bytes of a frame's header: its kind, its payload's length and a checksum.
pub const HEADER_LEN: usize = 9;
/// The most bytes in the payload of any frame but an attachment.
pub(crate) const MAX_PAYLOAD: usize = 2 << 20;
pub(crate) const MAX_ATTACHMENT: usize = 1 << 30;
pub(crate) const MAX_START: usize = 64 << 10;
/// The most bytes in one body.
pub const MAX_BODY: u64 = 1 << 30;
/// The most steps that may be unfinished at once.
pub const MAX_OPEN_STEPS: usize = 1 << 18;
/// The most components that one session may declare.
pub const MAX_COMPONENTS: u32 = 1 << 16;
/// The most context records in one session.
pub const MAX_CONTEXT: usize = 256;
pub(crate) const MAX_PROOF: usize = 64 << 10;
pub(crate) const MAX_FORK_DEPTH: usize = 256;
/// The most erased pieces in one file. A verifier holds each digest until a note names it.
pub const MAX_ERASED: usize = 400_000;
/// The most file contents that the notes of one file erase. A verifier holds each id.
pub const MAX_ERASED_CONTENTS: usize = 200_000;
/// The most erasure notes in one file.
pub const MAX_NOTES: usize = 1024;

/// How long the run may be after this many frames. Copies can then expand a file no more than compression can.
pub(crate) fn max_run(frames: u64) -> u64 {
    frames.saturating_add(64).saturating_mul(crate::piece::MAX_SPAN.into())
}

/// The most that the bodies of one session's records may add up to, since many records can name one range.
pub(crate) fn max_named(frames: u64) -> u64 {
    max_run(frames).saturating_mul(2)
}

/// The first byte of a frame's header, which says what its payload is.
pub mod kind {
    /// The start of a session.
    pub const START: u8 = 1;
    /// One record, as CBOR.
    pub const RECORD: u8 = 2;
    /// Bytes of a body.
    pub const PIECE: u8 = 3;
    /// The span and digest of a piece that was erased.
    pub const ERASED: u8 = 4;
    /// A repeat of an earlier range of the run.
    pub const COPY: u8 = 5;
    /// A signature over the chain so far.
    pub const CHECKPOINT: u8 = 6;
    /// The signature that ends the chain.
    pub const SEAL: u8 = 7;
    /// A component's code, in the trailer.
    pub const ATTACHMENT: u8 = 8;
    /// An erasure note, in the trailer.
    pub const NOTE: u8 = 9;
    /// Kinds from here up are kept for what later releases may add to a trailer. They are not chained.
    pub(crate) const FIRST_RESERVED: u8 = 128;
    /// A part of the list of file contents, in the trailer. Earlier releases know it as a reserved kind.
    pub const CONTENTS: u8 = 129;
    /// A proof that the seal is in a ledger, in the trailer. Earlier releases know it as a reserved kind.
    pub const PROOF: u8 = 130;
}

/// A label padded with NULs. Each use of a hash or the signing key has its own.
pub(crate) const fn domain(label: &str) -> [u8; 32] {
    let mut padded = [0; 32];
    padded.split_at_mut(label.len()).0.copy_from_slice(label.as_bytes());
    padded
}

const FRAME_DOMAIN: [u8; 32] = domain("verbatim 1 frame");
const PIECE_DOMAIN: [u8; 32] = domain("verbatim 1 piece");
const CHAIN_DOMAIN: [u8; 32] = domain("verbatim 1 chain");
const CHECKPOINT_DOMAIN: [u8; 32] = domain("verbatim 1 checkpoint");

/// The header for a payload of this kind and length.
pub fn header(kind: u8, length: usize) -> [u8; HEADER_LEN] {
    let mut header = [kind; HEADER_LEN];
    header[1..5].copy_from_slice(&(length as u32).to_le_bytes());
    let check = crc32fast::hash(&header[..5]);
    header[5..].copy_from_slice(&check.to_le_bytes());
    header
}

/// The kind and payload length, if the header passes its check.
pub fn parse_header(bytes: &[u8; HEADER_LEN]) -> Option<(u8, usize)> {
    Some(header_fields(bytes)).filter(|(kind, length)| header(*kind, *length) == *bytes)
}

fn header_fields(bytes: &[u8; HEADER_LEN]) -> (u8, usize) {
    (bytes[0], u32::from_le_bytes([bytes[1], bytes[2], bytes[3], bytes[4]]) as usize)
}

/// The unit of a journal file.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// One of the constants in [`mod@kind`].
    pub kind: u8,
    /// The bytes after the header.
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The whole frames at the front of `bytes`, up to the first that is cut or has a bad header.
    pub fn split(bytes: &'a [u8]) -> impl Iterator<Item = Frame<'a>> {
        Self::split_with(bytes, parse_header)
    }

    /// The same without the headers' checks, for a caller that compares every kind, length and payload with a digest.
    pub(crate) fn split_unchecked(bytes: &'a [u8]) -> impl Iterator<Item = Frame<'a>> {
        Self::split_with(bytes, |header| Some(header_fields(header)))
    }

    fn split_with(
        mut bytes: &'a [u8],
        parse: impl Fn(&[u8; HEADER_LEN]) -> Option<(u8, usize)>,
    ) -> impl Iterator<Item = Frame<'a>> {
        std::iter::from_fn(move || {
            let (header, rest) = bytes.split_first_chunk()?;
            let (kind, length) = parse(header)?;
            let (payload, rest) = rest.split_at_checked(length)?;
            bytes = rest;
            Some(Frame { kind, payload })
        })
    }

    /// Its bytes in the file, with its header.
    pub fn size(&self) -> usize {
        HEADER_LEN + self.payload.len()
    }

    /// Appends its header and payload.
    pub fn append_to(&self, output: &mut Vec<u8>) {
        output.extend_from_slice(&header(self.kind, self.payload.len()));
        output.extend_from_slice(self.payload);
    }

    /// What the chain takes from this frame. Gives None if the payload is the wrong size for its kind.
    pub fn leaf(&self) -> Option<Leaf> {
        let hash = |domain| Hex(blake3::keyed_hash(domain, self.payload).into());
        Some(match self.kind {
            kind::PIECE => {
                Leaf { kind: kind::PIECE, span: crate::piece::span(self.payload)?, digest: hash(&PIECE_DOMAIN) }
            }
            // An erased piece has the leaf of the piece it replaces, so the signatures still hold.
            kind::ERASED => {
                let (span, digest) = self.payload.split_first_chunk()?;
                Leaf { kind: kind::PIECE, span: u32::from_le_bytes(*span), digest: Hex(digest.try_into().ok()?) }
            }
            kind::COPY => Leaf { kind: kind::COPY, span: self.copied()?.span as u32, digest: hash(&FRAME_DOMAIN) },
            kind => Leaf { kind, span: 0, digest: hash(&FRAME_DOMAIN) },
        })
    }

    /// The earlier range that a copy frame repeats.
    pub fn copied(&self) -> Option<Body> {
        let (start, span) = self.payload.split_first_chunk()?;
        Some(Body { start: u64::from_le_bytes(*start), span: u32::from_le_bytes(span.try_into().ok()?).into() })
    }

    /// The span of its [`leaf`](Self::leaf), without the work of a hash.
    pub fn span(&self) -> Option<u32> {
        match self.kind {
            kind::PIECE => crate::piece::span(self.payload),
            kind::ERASED => self.payload.first_chunk().copied().map(u32::from_le_bytes),
            kind::COPY => Some(self.copied()?.span as u32),
            _ => Some(0),
        }
    }
}

pub(crate) fn copy_payload(source: Body) -> Vec<u8> {
    [&source.start.to_le_bytes()[..], &(source.span as u32).to_le_bytes()].concat()
}

/// What the chain takes from one frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leaf {
    /// The frame's kind. An erased piece counts as a piece.
    pub kind: u8,
    /// What the frame adds to the run.
    pub span: u32,
    /// The hash of the frame's payload.
    pub digest: Digest,
}

impl Leaf {
    /// The leaf as it is hashed into the chain.
    pub fn bytes(&self) -> [u8; 37] {
        let mut bytes = [self.kind; 37];
        bytes[1..5].copy_from_slice(&self.span.to_le_bytes());
        bytes[5..].copy_from_slice(&self.digest.0);
        bytes
    }

    /// The payload of the frame that stands in for this piece once it is erased.
    pub fn erased_payload(&self) -> Vec<u8> {
        self.bytes()[1..].to_vec()
    }
}

/// The running hash over the frames of one session.
#[derive(Clone, Copy, Debug)]
pub struct Chain {
    /// The hash of all the leaves so far.
    pub head: Digest,
    /// How many leaves there have been.
    pub count: u64,
}

impl Default for Chain {
    fn default() -> Self {
        Self { head: Hex([0; 32]), count: 0 }
    }
}

impl Chain {
    /// Adds the next frame's leaf.
    pub fn push(&mut self, leaf: &Leaf) {
        let mut input = [0; 69];
        input[..32].copy_from_slice(&self.head.0);
        input[32..].copy_from_slice(&leaf.bytes());
        self.head = Hex(blake3::keyed_hash(&CHAIN_DOMAIN, &input).into());
        self.count += 1;
    }
}

/// The payload of a checkpoint or a seal.
#[derive(Clone, Debug, PartialEq)]
pub struct ChainCheckpoint {
    /// The session that is signed.
    pub session: SessionId,
    /// The session's frames before this one.
    pub count: u64,
    /// The previous checkpoint's `count`, or 0. It shows a lost commit even when the frames between are unreadable.
    pub previous: u64,
    /// The signature over [`Self::message`].
    pub signature: [u8; 64],
}

impl ChainCheckpoint {
    /// The bytes of its payload.
    pub const LEN: usize = 100;

    /// What is signed, for a frame of this kind that follows this chain head.
    pub fn message(&self, kind: u8, head: &Digest) -> Vec<u8> {
        [&CHECKPOINT_DOMAIN[..], &[kind], &self.fields(), &head.0].concat()
    }

    fn fields(&self) -> Vec<u8> {
        [&self.session.0[..], &self.count.to_le_bytes(), &self.previous.to_le_bytes()].concat()
    }

    /// The payload, which ends with a checksum.
    pub fn encode(&self) -> Vec<u8> {
        let mut payload = [&self.fields()[..], &self.signature].concat();
        payload.extend_from_slice(&crc32fast::hash(&payload).to_le_bytes());
        payload
    }

    /// Reads a payload. Gives None if it is torn: the checksum is what tells a torn seal from a false one.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let (session, rest) = payload.split_first_chunk()?;
        let (count, rest) = rest.split_first_chunk()?;
        let (previous, rest) = rest.split_first_chunk()?;
        let (signature, check) = rest.split_first_chunk()?;
        (check == crc32fast::hash(&payload[..Self::LEN - 4]).to_le_bytes()).then(|| Self {
            session: Hex(*session),
            count: u64::from_le_bytes(*count),
            previous: u64::from_le_bytes(*previous),
            signature: *signature,
        })
    }
}
