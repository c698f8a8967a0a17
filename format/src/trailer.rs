//! What may follow the chain: erasure notes, and a proof that the seal is in a ledger.

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, MAX_PROOF, domain, kind};
use crate::key::{PublicKey, SigningKey};
use crate::ledger_entry::{LedgerEntry, LedgerEvent};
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

/// The payload of the frame that carries this text of a proof. The checksum shows damage to those who check no proof.
pub(crate) fn proof_payload(text: &str) -> Vec<u8> {
    [text.as_bytes(), &crc32fast::hash(text.as_bytes()).to_le_bytes()].concat()
}

/// The text of a carried proof, if it is undamaged and is about this seal. Nothing else in it is checked.
pub(crate) fn open_proof(payload: &[u8], session: SessionId, head: Digest) -> Option<&str> {
    let (text, _) = payload.split_last_chunk::<4>().filter(|_| payload.len() <= MAX_PROOF)?;
    let start = LedgerEntry { event: LedgerEvent::Seal, session, head }.proof_start();
    str::from_utf8(text).ok().filter(|text| text.starts_with(&start) && proof_payload(text) == payload)
}
