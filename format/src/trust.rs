//! Which keys a verifier believes, and what is still believed of a revoked key.

use std::collections::HashSet;
use std::str::FromStr;

use crate::key::{KeyError, PublicKey};
use crate::merkle::TreeHead;
use crate::vocabulary::Digest;

/// A key that is no longer trusted for new journals. A thief can put any time in a journal, so a tree of the ledger,
/// and not a date, says what the key signed before it was revoked.
#[derive(Clone, Debug)]
pub struct Revocation {
    /// The revoked key.
    pub key: PublicKey,
    /// The ledger as it was before the key was lost.
    pub tree: TreeHead,
    /// The heads of the journals whose seals are known to be in that tree.
    pub(crate) sealed_before: HashSet<Digest>,
}

impl FromStr for Revocation {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let [key, size, root] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(KeyError::NotRevocation);
        };
        let tree = TreeHead::parse(size, root).ok_or(KeyError::NotRevocation)?;
        Ok(Self { key: key.parse()?, tree, sealed_before: HashSet::new() })
    }
}

/// The keys that a verifier believes. They always come from outside the journal.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    keys: Vec<PublicKey>,
    revocations: Vec<Revocation>,
}

impl Trust {
    /// Trusts these keys, with no revocations.
    pub fn of(keys: impl IntoIterator<Item = PublicKey>) -> Self {
        let mut seen = HashSet::new();
        Self { keys: keys.into_iter().filter(|key| seen.insert(key.to_string())).collect(), revocations: Vec::new() }
    }

    pub(crate) fn with_revocations(self, revocations: Vec<Revocation>) -> Self {
        Self { revocations, ..self }
    }

    /// The keys that were given as trusted, including those that are revoked.
    pub fn keys(&self) -> &[PublicKey] {
        &self.keys
    }

    /// The keys that were revoked without ever being trusted.
    pub fn only_revoked(&self) -> impl Iterator<Item = &PublicKey> {
        let mut seen = HashSet::new();
        let revoked = self.revocations.iter().map(|revocation| &revocation.key);
        revoked.filter(move |key| !self.keys.contains(key) && seen.insert(key.to_string()))
    }

    /// The latest revocation of a key, which is the one that counts.
    pub fn revocation(&self, key: &PublicKey) -> Option<&Revocation> {
        self.revocations.iter().rfind(|revocation| revocation.key.is_same_as(key))
    }

    /// Whether the key is trusted for whatever it signs.
    pub fn trusts(&self, key: &PublicKey) -> bool {
        self.trusts_journal(key, None)
    }

    /// Whether the key is trusted for the journal that is sealed with this head.
    pub(crate) fn trusts_journal(&self, key: &PublicKey, head: Option<Digest>) -> bool {
        self.keys.contains(key) && !self.is_revoked_for(key, head)
    }

    /// Whether the key is revoked, and the journal with this head is not known to have been sealed before.
    pub(crate) fn is_revoked_for(&self, key: &PublicKey, head: Option<Digest>) -> bool {
        let is_sealed_before =
            |revocation: &Revocation| head.is_some_and(|head| revocation.sealed_before.contains(&head));
        !self.revocation(key).is_none_or(is_sealed_before)
    }

    /// Notes that a journal's seal is in a tree, so that a proof can stand in for a ledger that this home lacks.
    pub(crate) fn note_sealed_in(&mut self, tree: &TreeHead, head: Digest) {
        for revocation in self.revocations.iter_mut().filter(|revocation| revocation.tree == *tree) {
            revocation.sealed_before.insert(head);
        }
    }
}
