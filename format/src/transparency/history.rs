//! The ledger in memory, and what it says of a checkpoint or a journal. No I/O.

use std::collections::HashMap;

use serde::Serialize;

use super::checkpoint::Checkpoint;
use super::error::LedgerError;
use super::proof::Proof;
use crate::check::{Report, Verdict};
use crate::ledger_entry::{LedgerEntry, LedgerEvent};
use crate::merkle::{self, Hash, TreeHead, hash_lines};
use crate::vocabulary::{Digest, SessionId};

/// What the entries say of one session. Its first opening and its first seal are the ones that count.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SessionEntries {
    pub opening: Option<LedgerEntry>,
    /// The seal's index and entry.
    pub seal: Option<(u64, LedgerEntry)>,
    /// Appending a second version is how a key holder would rewrite a session and keep every checkpoint true.
    pub is_listed_twice: bool,
}

impl SessionEntries {
    /// How the entries contradict each other, whatever journal there is.
    pub fn contradiction_in_itself(&self) -> Option<&'static str> {
        self.is_listed_twice.then_some("the ledger lists two versions of this session")
    }

    /// How a journal of this session differs from what is listed.
    pub fn contradiction(&self, opening: Option<Digest>, head: Option<Digest>) -> Option<&'static str> {
        Some(match (self.seal, head) {
            _ if self.is_listed_twice => return self.contradiction_in_itself(),
            _ if self.opening.is_some_and(|entry| Some(entry.head) != opening) => {
                "it does not begin as the session in the ledger did"
            }
            (Some(_), None) => "the ledger has its seal, which this file lacks",
            (Some((_, entry)), Some(head)) if entry.head != head => "the ledger has another seal for this session",
            _ => return None,
        })
    }
}

/// Where a journal stands against a checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "standing", rename_all = "snake_case")]
pub enum Standing {
    /// Its seal is in the checkpoint's tree.
    Covered,
    /// Its seal came into the ledger after the checkpoint.
    Later,
    /// Its seal is not in the ledger.
    Absent,
    /// The journal or the ledger differs from what was signed.
    Contradicted {
        /// How it differs, in words for the user.
        cause: String,
    },
}

impl Standing {
    /// The report's verdict, made weaker if this standing calls for it, and never stronger.
    pub(crate) fn weaken(&self, report: &Report) -> Verdict {
        match self {
            Self::Absent if report.sealed => report.verdict.max(Verdict::Untrusted),
            Self::Contradicted { .. } => report.verdict.max(Verdict::Conflict),
            _ => report.verdict,
        }
    }
}

impl Proof {
    /// Where a journal stands against this proof. `kept` is a checkpoint that the verifier had already. Both must have
    /// been authenticated.
    pub(crate) fn standing(&self, report: &Report, kept: Option<&Checkpoint>) -> Result<Standing, LedgerError> {
        let Self { entry, index, checkpoint, .. } = self;
        if entry.event != LedgerEvent::Seal {
            return Err(LedgerError::NotCovered(entry.session));
        }
        if report.session.is_some_and(|session| session != entry.session) {
            return Err(LedgerError::OtherSession(entry.session));
        }
        if kept.is_some_and(|kept| kept.origin != checkpoint.origin || kept.tree.size != checkpoint.tree.size) {
            return Err(LedgerError::OtherCheckpoint);
        }
        let listing = SessionEntries { seal: Some((*index, *entry)), ..SessionEntries::default() };
        let cause = match kept.is_some_and(|kept| kept.tree != checkpoint.tree) {
            true => Some("the proof and the checkpoint show two histories of one ledger"),
            false => listing.contradiction(None, report.head),
        };
        Ok(cause.map_or(Standing::Covered, |cause| Standing::Contradicted { cause: cause.into() }))
    }
}

/// The entries of a ledger, in memory.
pub struct History {
    /// The ledger's name. It has none until something is recorded.
    pub origin: Option<String>,
    leaves: Vec<Hash>,
    pub(crate) listings: HashMap<SessionId, SessionEntries>,
    /// In the order of their first entries.
    pub(crate) sessions: Vec<SessionId>,
    /// The entries that claim a retirement, with their indices. Only their notes say whether they count.
    pub(crate) claimed_retirements: Vec<(u64, LedgerEntry)>,
    /// The first entry that cannot be read, and that no crash can explain.
    pub(crate) damaged: Option<u64>,
}

impl History {
    pub(crate) fn new(origin: Option<String>, entries: &[u8]) -> Self {
        let leaves = entries.chunks_exact(LedgerEntry::LEN).map(merkle::leaf_hash).collect();
        let mut history = Self {
            origin,
            leaves,
            listings: HashMap::new(),
            sessions: Vec::new(),
            claimed_retirements: Vec::new(),
            damaged: None,
        };
        for (index, line) in (0..).zip(entries.chunks_exact(LedgerEntry::LEN)) {
            match LedgerEntry::parse(line) {
                Some(entry @ LedgerEntry { event: LedgerEvent::Drop | LedgerEvent::Lost, .. }) => {
                    history.claimed_retirements.push((index, entry));
                }
                Some(entry) => history.list(index, entry),
                // A power cut leaves zeros where an entry was not yet on the disk.
                None if line.contains(&0) => (),
                None => history.damaged = history.damaged.or(Some(index)),
            }
        }
        history
    }

    fn list(&mut self, index: u64, entry: LedgerEntry) {
        let listing = self.listings.entry(entry.session).or_insert_with(|| {
            self.sessions.push(entry.session);
            SessionEntries::default()
        });
        let first = match entry.event == LedgerEvent::Seal {
            true => listing.seal.get_or_insert((index, entry)).1,
            false => *listing.opening.get_or_insert(entry),
        };
        listing.is_listed_twice |= first != entry;
    }

    /// How many entries there are.
    pub fn size(&self) -> u64 {
        self.leaves.len() as u64
    }

    /// The sessions that were opened or sealed, in the order of their first entries.
    pub fn sessions(&self) -> &[SessionId] {
        &self.sessions
    }

    /// Whether a session's seal is listed.
    pub fn has_seal(&self, session: SessionId) -> bool {
        self.listings.get(&session).is_some_and(|listing| listing.seal.is_some())
    }

    /// How a journal differs from what is listed of its session. `opening` is its chain head after the start frame.
    pub(crate) fn contradiction(&self, opening: Option<Digest>, report: &Report) -> Option<&'static str> {
        self.listings.get(&report.session?)?.contradiction(opening, report.head)
    }

    /// Whether some entry cannot be read.
    pub fn is_damaged(&self) -> bool {
        self.damaged.is_some()
    }

    /// The head of the tree over all the entries.
    pub fn tree(&self) -> TreeHead {
        TreeHead { size: self.size(), root: merkle::root(&self.leaves) }
    }

    /// The leaves of an earlier tree, if this one grew from it.
    fn leaves_of(&self, earlier: &TreeHead) -> Result<&[Hash], LedgerError> {
        let size = earlier.size;
        let cause = match usize::try_from(size).ok().and_then(|size| self.leaves.get(..size)) {
            Some(leaves) if merkle::root(leaves) == earlier.root => return Ok(leaves),
            Some(_) => format!("the ledger's first {size} entries are not those that a checkpoint signed"),
            None => format!("a checkpoint signed {size} entries, and the ledger has only {}", self.size()),
        };
        Err(LedgerError::Conflict(cause))
    }

    /// Fails with a conflict unless this history grew from the earlier tree.
    pub fn extends(&self, earlier: &TreeHead) -> Result<(), LedgerError> {
        self.leaves_of(earlier).map(drop)
    }

    /// The heads of the journals whose seals are in an earlier tree. There are none if this one did not grow from it.
    pub(crate) fn sealed_in(&self, earlier: &TreeHead) -> impl Iterator<Item = Digest> {
        let size = if self.extends(earlier).is_ok() { earlier.size } else { 0 };
        let seals = self.listings.values().filter_map(|listing| listing.seal);
        seals.filter(move |(index, _)| *index < size).map(|(_, entry)| entry.head)
    }

    /// Where a journal stands against an earlier tree, which this one must be known to extend.
    pub(crate) fn standing(&self, report: &Report, opening: Option<Digest>, earlier: &TreeHead) -> Standing {
        let Some(listing) = report.session.and_then(|session| self.listings.get(&session)) else {
            return Standing::Absent;
        };
        match (listing.contradiction(opening, report.head), listing.seal) {
            (Some(cause), _) => Standing::Contradicted { cause: cause.into() },
            (None, Some((index, _))) if index < earlier.size => Standing::Covered,
            (None, Some(_)) => Standing::Later,
            (None, None) => Standing::Absent,
        }
    }

    /// Makes a proof that the checkpoint covers the journal that has this session and head.
    pub fn prove(&self, session: SessionId, head: Digest, checkpoint: Checkpoint) -> Result<Proof, LedgerError> {
        let leaves = self.leaves_of(&checkpoint.tree)?;
        let listing = self.listings.get(&session).copied().unwrap_or_default();
        if let Some(cause) = listing.contradiction(listing.opening.map(|entry| entry.head), Some(head)) {
            return Err(LedgerError::Conflict(cause.into()));
        }
        let seal = listing.seal.filter(|(index, _)| *index < checkpoint.tree.size);
        let (index, entry) = seal.ok_or(LedgerError::NotCovered(session))?;
        Ok(Proof { entry, index, path: merkle::inclusion_path(leaves, index as usize), checkpoint })
    }

    /// The body of a request to cosign a checkpoint, for a witness that last saw `old` entries.
    pub fn witness_request(&self, old: u64, checkpoint: &Checkpoint) -> Result<String, LedgerError> {
        let leaves = self.leaves_of(&checkpoint.tree)?;
        if old > checkpoint.tree.size {
            let cause = format!("the witness has seen {old} entries, and the ledger has only {}", leaves.len());
            return Err(LedgerError::Conflict(cause));
        }
        Ok(format!("old {old}\n{}\n{checkpoint}", hash_lines(&merkle::consistency_path(leaves, old as usize))))
    }
}
