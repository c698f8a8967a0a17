//! What may follow the chain: erasure notes, and components that were too large to travel in it.

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, domain, kind};
use crate::key::{PublicKey, SigningKey};
use crate::vocabulary::{Digest, SessionId};

const NOTE_DOMAIN: [u8; 32] = domain("verbatim 1 erasure note");

/// A signed statement that its signer erased these pieces. Salts make a piece's digest unique to its journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// Who erased them.
    pub signer: PublicKey,
    /// Microseconds since the Unix epoch.
    pub time: i64,
    /// Why, in the signer's words.
    pub reason: String,
    /// The digests of the erased pieces.
    pub pieces: Vec<Digest>,
    /// The digest of a component whose code is outside the chain, and must no longer travel with the journal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub component: Option<Digest>,
    /// File contents that must no longer travel with the journal, or be read for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<ErasedContents>,
}

/// The file contents that a note erases.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErasedContents {
    /// The session whose snapshots name them. The sessions of one home share ids, so this ties the note to its journal.
    pub session: SessionId,
    /// Their ids.
    pub ids: Vec<Digest>,
}

impl Note {
    /// The most pieces or contents that one note names. This many fit one frame with room to spare.
    pub const MAX_PIECES: usize = 50_000;

    /// Signs the note and gives its whole frame. `key` must be the signer's.
    pub fn sign(&self, key: &SigningKey) -> Vec<u8> {
        let text = minicbor_serde::to_vec(self).expect("a note is plain data");
        let signature = key.sign(&[&NOTE_DOMAIN[..], &text].concat());
        let mut frame = Vec::new();
        Frame { kind: kind::NOTE, payload: &[&signature[..], &text].concat() }.append_to(&mut frame);
        frame
    }

    /// Reads a note. Gives None unless the key that it names has signed it.
    pub fn open(payload: &[u8]) -> Option<Self> {
        let (signature, text) = payload.split_first_chunk()?;
        let note: Self = crate::cbor::decode(text)?;
        note.signer.verifies(&[&NOTE_DOMAIN[..], text].concat(), signature).then_some(note)
    }
}
