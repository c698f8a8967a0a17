//! Proofs that an entry is in a checkpoint, as C2SP writes them. No I/O.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::checkpoint::{Checkpoint, normalize};
use super::error::LedgerError;
use crate::ledger_entry::{LedgerEntry, PROOF_HEADER};
use crate::merkle::{Hash, TreeHead, follow_path, hash_lines, leaf_hash, parse_hash, parse_number};

/// An entry, and the path from it to a checkpoint. Parsing checks the path, but no signature.
#[derive(Clone, Debug, PartialEq)]
pub struct Proof {
    /// The entry that is proven.
    pub entry: LedgerEntry,
    /// Its position in the ledger, from 0.
    pub index: u64,
    pub(super) path: Vec<Hash>,
    /// The checkpoint whose tree holds it.
    pub checkpoint: Checkpoint,
}

impl fmt::Display for Proof {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { entry, index, path, checkpoint } = self;
        write!(formatter, "{}index {index}\n{}\n{checkpoint}", entry.proof_start(), hash_lines(path))
    }
}

impl FromStr for Proof {
    type Err = LedgerError;

    fn from_str(text: &str) -> Result<Self, LedgerError> {
        let text = normalize(text);
        let parts = || {
            let (front, checkpoint) = text.strip_prefix(PROOF_HEADER)?.strip_prefix('\n')?.split_once("\n\n")?;
            let mut lines = front.lines();
            let entry = LedgerEntry::parse(&BASE64_STANDARD.decode(lines.next()?.strip_prefix("extra ")?).ok()?)?;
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
    use crate::key::SigningKey;
    use crate::ledger_entry::LedgerEvent;
    use crate::merkle;
    use crate::trust::Trust;
    use crate::vocabulary::{Digest, Hex};

    #[test]
    fn a_changed_proof_is_refused_and_one_saved_by_an_editor_is_not() {
        let key = SigningKey::from_seed("test", &[7; 32]);
        let trust = Trust::of([key.public().clone()]);
        let entry =
            |number| LedgerEntry { event: LedgerEvent::Seal, session: Hex([number; 16]), head: Digest::of(&[number]) };
        assert_eq!(entry(0).line().len(), LedgerEntry::LEN);
        let leaves: Vec<_> = (0..5).map(|number| leaf_hash(entry(number).line().as_bytes())).collect();
        let checkpoint = Checkpoint::sign("test", TreeHead { size: 5, root: merkle::root(&leaves) }, &key);
        let proof = Proof { entry: entry(2), index: 2, path: merkle::inclusion_path(&leaves, 2), checkpoint };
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
