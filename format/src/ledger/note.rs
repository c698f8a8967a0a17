//! Checkpoints, cosignatures and proofs as C2SP writes them. No I/O.

use std::fmt;
use std::str::FromStr;

use base64::prelude::*;

use super::tree::{Hash, follow_path, leaf_hash};
use super::{Entry, LedgerError};
use crate::key::WitnessKey;
use crate::text::without_bom;
use crate::{PublicKey, SigningKey, Trust};

const PROOF_HEADER: &str = "c2sp.org/tlog-proof@v1";
const MAX_SIGNATURES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeHead {
    pub size: u64,
    pub root: Hash,
}

impl TreeHead {
    pub(crate) fn parse(size: &str, root: &str) -> Option<Self> {
        Some(Self { size: parse_number(size)?, root: parse_hash(root)? })
    }
}

impl fmt::Display for TreeHead {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.size, BASE64_STANDARD.encode(self.root))
    }
}

fn parse_number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|number: &u64| number.to_string() == text)
}

fn parse_hash(text: &str) -> Option<Hash> {
    BASE64_STANDARD.decode(text).ok()?.try_into().ok()
}

pub(super) fn hash_lines(hashes: &[Hash]) -> String {
    hashes.iter().map(|hash| BASE64_STANDARD.encode(hash) + "\n").collect()
}

/// Undoes what mail and editors do to a file. Signatures are checked over the result, so this can forge nothing.
fn as_written(text: &str) -> String {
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
    pub origin: String,
    pub tree: TreeHead,
    /// What is signed, with any extension lines.
    text: String,
    signatures: Vec<Signature>,
}

impl Checkpoint {
    pub(super) fn sign(origin: &str, tree: TreeHead, key: &SigningKey) -> Self {
        let text = format!("{origin}\n{}\n{}", tree.size, hash_lines(&[tree.root]));
        let (name, id) = (key.public().name().into(), key.public().id());
        let signatures = vec![Signature { name, id, bytes: key.sign(text.as_bytes()).into() }];
        Self { origin: origin.into(), tree, text, signatures }
    }

    /// Takes over the signatures that it lacks, if the other says the same.
    pub(super) fn merge(&mut self, other: &Self) {
        for signature in other.signatures.iter().filter(|_| other.text == self.text) {
            let is_new = !self.signatures.iter().any(|own| own.is_by(&signature.name, signature.id));
            if is_new && self.signatures.len() < MAX_SIGNATURES {
                self.signatures.push(signature.clone());
            }
        }
    }

    /// Whether the key has signed. A signature that names the key and is wrong spoils the whole note.
    pub fn is_signed_by(&self, key: &PublicKey) -> Result<bool, LedgerError> {
        let mut is_signed = false;
        for signature in self.signatures.iter().filter(|signature| signature.is_by(key.name(), key.id())) {
            is_signed = signature.bytes[..].try_into().is_ok_and(|bytes| key.verifies(self.text.as_bytes(), bytes));
            if !is_signed {
                return Err(LedgerError::BadSignature(key.label()));
            }
        }
        Ok(is_signed)
    }

    /// Insists on a trusted signer and on every one of the witnesses. A revoked key can still sign anything, so it
    /// counts only for the one tree that was named when it was revoked.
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
    pub fn cosigned_at(&self, witness: &WitnessKey) -> Result<u64, LedgerError> {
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
        let mut cosigned = Self { signatures: Signature::parse_lines(&as_written(answer))?, ..self.clone() };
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
        let note = as_written(note);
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

/// An entry, and the path from it to a checkpoint. Parsing checks the path, but no signature.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    pub entry: Entry,
    pub index: u64,
    pub(super) path: Vec<Hash>,
    pub checkpoint: Checkpoint,
}

impl fmt::Display for Proof {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { entry, index, path, checkpoint } = self;
        let extra = BASE64_STANDARD.encode(entry.line());
        write!(formatter, "{PROOF_HEADER}\nextra {extra}\nindex {index}\n{}\n{checkpoint}", hash_lines(path))
    }
}

impl FromStr for Proof {
    type Err = LedgerError;

    fn from_str(text: &str) -> Result<Self, LedgerError> {
        let text = as_written(text);
        let parts = || {
            let (front, checkpoint) = text.strip_prefix(PROOF_HEADER)?.strip_prefix('\n')?.split_once("\n\n")?;
            let mut lines = front.lines();
            let entry = Entry::parse(&BASE64_STANDARD.decode(lines.next()?.strip_prefix("extra ")?).ok()?)?;
            let index = parse_number(lines.next()?.strip_prefix("index ")?)?;
            Some((entry, index, lines.map(parse_hash).collect::<Option<Vec<_>>>()?, checkpoint))
        };
        let (entry, index, path, checkpoint) =
            parts().ok_or(LedgerError::Malformed("it is not of the form that `verbatim ledger prove` prints"))?;
        let checkpoint: Checkpoint = checkpoint.parse()?;
        let TreeHead { size, root } = checkpoint.tree;
        if follow_path(&leaf_hash(entry.line().as_bytes()), index, size, &path) != Some(root) {
            return Err(LedgerError::Malformed("its hashes do not lead from its entry to its checkpoint"));
        }
        Ok(Self { entry, index, path, checkpoint })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::{Event, tree};
    use crate::{Digest, Hex};

    #[test]
    fn a_changed_proof_is_refused_and_one_saved_by_an_editor_is_not() {
        let key = SigningKey::from_seed("test", &[7; 32]);
        let trust = Trust::of([key.public().clone()]);
        let entry = |number| Entry { event: Event::Seal, session: Hex([number; 16]), head: Digest::of(&[number]) };
        assert_eq!(entry(0).line().len(), Entry::LEN);
        let leaves: Vec<_> = (0..5).map(|number| leaf_hash(entry(number).line().as_bytes())).collect();
        let checkpoint = Checkpoint::sign("test", TreeHead { size: 5, root: tree::root(&leaves) }, &key);
        let proof = Proof { entry: entry(2), index: 2, path: tree::inclusion_path(&leaves, 2), checkpoint };
        let open = |text: &str| text.parse().ok().filter(|it: &Proof| it.checkpoint.authenticate(&trust, &[]).is_ok());

        let text = proof.to_string();
        let saved = format!("\u{feff}{}\r\n", text.replace('\n', " \r\n"));
        for text in [&text, &saved, text.trim_end()] {
            assert_eq!(open(text).as_ref(), Some(&proof));
        }
        for (at, letter) in text.trim_end().char_indices() {
            for replacement in ["", "A", "1", "\n"].into_iter().filter(|new| *new != letter.to_string()) {
                let changed = [&text[..at], replacement, &text[at + letter.len_utf8()..]].concat();
                assert_eq!(open(&changed), None, "{changed}");
            }
        }
    }
}
