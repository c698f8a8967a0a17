//! Checkpoints and cosignatures as C2SP writes them. No I/O.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::error::LedgerError;
use crate::key::{PublicKey, SigningKey, WitnessKey};
use crate::merkle::{TreeHead, hash_lines};
use crate::text::without_bom;
use crate::trust::Trust;

const MAX_SIGNATURES: usize = 100;

/// Undoes what mail and editors do to a file. Signatures are checked over the result, so this can forge nothing.
pub(super) fn normalize(text: &str) -> String {
    without_bom(text).trim().lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

#[derive(Clone, Debug, PartialEq)]
struct Signature {
    name: String,
    id: [u8; 4],
    bytes: Vec<u8>,
}

impl Signature {
    fn parse_lines(text: &str) -> Result<Vec<Self>, LedgerError> {
        let parse = |line: &str| {
            let (name, encoded) = line.strip_prefix("— ")?.split_once(' ')?;
            let decoded = BASE64_STANDARD.decode(encoded).ok()?;
            let (id, bytes) = decoded.split_first_chunk()?;
            Some(Self { name: name.into(), id: *id, bytes: bytes.into() })
        };
        if text.lines().count() > MAX_SIGNATURES {
            return Err(LedgerError::Malformed("it has more than 100 signatures"));
        }
        let signatures: Option<_> = text.lines().map(parse).collect();
        signatures.ok_or(LedgerError::Malformed("a signature line is not of the form `— NAME BASE64`"))
    }

    fn is_by(&self, name: &str, id: [u8; 4]) -> bool {
        self.name == name && self.id == id
    }
}

/// A signed tree head. Parsing checks no signature.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// The ledger's name.
    pub origin: String,
    /// The tree that is signed.
    pub tree: TreeHead,
    /// What is signed, with any extension lines.
    text: String,
    signatures: Vec<Signature>,
}

impl Checkpoint {
    pub(super) fn sign(origin: &str, tree: TreeHead, key: &SigningKey) -> Self {
        let text = format!("{origin}\n{}\n{}", tree.size, hash_lines(&[tree.root]));
        let name = key.public().name().into();
        let id = key.public().id();
        let signatures = vec![Signature { name, id, bytes: key.sign(text.as_bytes()).into() }];
        Self { origin: origin.into(), tree, text, signatures }
    }

    /// Adds the other's signatures that this one lacks, if both have the same text.
    pub(super) fn merge(&mut self, other: &Self) {
        for signature in other.signatures.iter().filter(|_| other.text == self.text) {
            let is_new = !self.signatures.iter().any(|own| own.is_by(&signature.name, signature.id));
            if is_new && self.signatures.len() < MAX_SIGNATURES {
                self.signatures.push(signature.clone());
            }
        }
    }

    /// Whether the key has signed. A signature that names the key and is wrong spoils the whole note.
    pub(crate) fn is_signed_by(&self, key: &PublicKey) -> Result<bool, LedgerError> {
        let mut is_signed = false;
        for signature in self.signatures.iter().filter(|signature| signature.is_by(key.name(), key.id())) {
            is_signed = signature.bytes[..].try_into().is_ok_and(|bytes| key.verifies(self.text.as_bytes(), bytes));
            if !is_signed {
                return Err(LedgerError::BadSignature(key.label()));
            }
        }
        Ok(is_signed)
    }

    /// Fails unless a trusted key has signed and every one of the witnesses has cosigned. A revoked key can still sign
    /// anything, so it counts only for the one tree that was named when it was revoked.
    pub fn authenticate(&self, trust: &Trust, witnesses: &[WitnessKey]) -> Result<(), LedgerError> {
        let mut failure = Some(LedgerError::UnknownSigner);
        for key in trust.keys() {
            if self.is_signed_by(key)? && failure.is_some() {
                let is_void = trust.revocation(key).is_some_and(|revocation| revocation.tree != self.tree);
                failure = is_void.then(|| LedgerError::RevokedSigner(key.label()));
            }
        }
        failure.map_or(Ok(()), Err)?;
        witnesses.iter().try_for_each(|witness| self.cosigned_at(witness).map(drop))
    }

    /// When the witness cosigned, in seconds since the Unix epoch.
    pub(crate) fn cosigned_at(&self, witness: &WitnessKey) -> Result<u64, LedgerError> {
        let time_of = |signature: &Signature| {
            let (time, bytes) = signature.bytes.split_first_chunk()?;
            let time = Some(u64::from_be_bytes(*time)).filter(|time| i64::try_from(*time).is_ok())?;
            let message = format!("cosignature/v1\ntime {time}\n{}", self.text);
            witness.verifies(message.as_bytes(), bytes.try_into().ok()?).then_some(time)
        };
        let own = self.signatures.iter().filter(|signature| signature.is_by(witness.name(), witness.id()));
        let times: Option<Vec<_>> = own.map(time_of).collect();
        let times = times.ok_or_else(|| LedgerError::BadSignature(witness.label()))?;
        times.into_iter().min().ok_or_else(|| LedgerError::NotCosigned(witness.label()))
    }

    /// Checks a witness's answer, and keeps its cosignature and nothing else of it.
    pub fn add_cosignature(&mut self, witness: &WitnessKey, answer: &str) -> Result<(), LedgerError> {
        let mut cosigned = Self { signatures: Signature::parse_lines(&normalize(answer))?, ..self.clone() };
        cosigned.signatures.retain(|signature| signature.is_by(witness.name(), witness.id()));
        cosigned.cosigned_at(witness)?;
        self.signatures.retain(|signature| !signature.is_by(witness.name(), witness.id()));
        self.merge(&cosigned);
        Ok(())
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(formatter, "{}", self.text)?;
        self.signatures.iter().try_for_each(|Signature { name, id, bytes }| {
            writeln!(formatter, "— {name} {}", BASE64_STANDARD.encode([id, &bytes[..]].concat()))
        })
    }
}

impl FromStr for Checkpoint {
    type Err = LedgerError;

    fn from_str(note: &str) -> Result<Self, LedgerError> {
        let note = normalize(note);
        if note.contains(|letter: char| letter.is_control() && letter != '\n') {
            return Err(LedgerError::Malformed("it holds a control character"));
        }
        let unsigned = LedgerError::Malformed("it has no signatures after a blank line");
        let (text, signatures) = note.rsplit_once("\n\n").ok_or(unsigned)?;
        let lines: Vec<_> = text.split('\n').collect();
        let tree = match lines[..] {
            [_, size, root, ..] if !lines.contains(&"") => TreeHead::parse(size, root),
            _ => None,
        };
        let tree = tree.ok_or(LedgerError::Malformed("it does not begin with an origin, a size and a root hash"))?;
        let signatures = Signature::parse_lines(signatures)?;
        Ok(Self { origin: lines[0].into(), tree, text: format!("{text}\n"), signatures })
    }
}
