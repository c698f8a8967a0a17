//! The whole verdict on a journal: what the file shows, weakened by a proof, the ledger or a kept checkpoint.

use std::path::Path;

use serde::Serialize;

use crate::check::{Report, Verdict};
use crate::home::Home;
use crate::home_error::HomeError;
use crate::key::WitnessKey;
use crate::transparency::{Checkpoint, History, LedgerError, LedgerEvent, Proof, Standing, opening_head};
use crate::trust::Trust;

/// What ties a proof to something that the verifier had before.
#[derive(Clone)]
pub enum ProofAnchor {
    /// A checkpoint that was kept elsewhere and has been authenticated. The proof must lead to its tree.
    Kept(Checkpoint),
    /// Witnesses, perhaps none, that must each have cosigned the proof's own checkpoint.
    Witnesses(Vec<WitnessKey>),
}

/// What journals are compared with, beyond themselves. The default is nothing.
#[derive(Default)]
pub struct Evidence(Source);

#[derive(Default)]
enum Source {
    #[default]
    None,
    Proof {
        proof: Box<Proof>,
        kept: Option<Checkpoint>,
    },
    Ledger {
        history: History,
        kept: Checkpoint,
    },
    /// The ledger contradicts the checkpoint, whatever the journal.
    Conflict {
        cause: String,
        origin: String,
    },
}

/// The final result for one journal, in the form that `verify --json` prints.
#[derive(Debug, Serialize)]
pub struct Verification {
    /// What the file shows. Its verdict takes the evidence into account.
    #[serde(flatten)]
    pub report: Report,
    /// Whether the signer's key is revoked.
    pub revoked: bool,
    /// Where the journal stands against the checkpoint, if there is one.
    pub checkpoint: Option<Standing>,
    /// The name of that checkpoint's ledger. One key may sign for many.
    pub ledger: Option<String>,
    /// Whether the journal carries a proof of its ledger, be that checked or not.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub carries_proof: bool,
}

impl Evidence {
    /// Authenticates a proof. If it shows that a revoked key sealed the journal before it was revoked, `trust` learns
    /// that, so call this before checking the journal.
    pub fn from_proof(proof: Proof, anchor: ProofAnchor, trust: &mut Trust) -> Result<Self, LedgerError> {
        let (kept, witnesses) = match anchor {
            ProofAnchor::Kept(kept) => (Some(kept), Vec::new()),
            ProofAnchor::Witnesses(witnesses) => (None, witnesses),
        };
        proof.checkpoint.authenticate(trust, &witnesses)?;
        if proof.entry.event == LedgerEvent::Seal {
            trust.note_sealed_in(&proof.checkpoint.tree, proof.entry.head);
        }
        Ok(Self(Source::Proof { proof: proof.into(), kept }))
    }

    /// Does the same with the proof that a journal carries.
    pub fn from_carried(report: &Report, anchor: ProofAnchor, trust: &mut Trust) -> Result<Self, LedgerError> {
        match (&report.proof, anchor) {
            (Some(text), anchor) => Self::from_proof(text.parse()?, anchor, trust),
            // The damage is the answer, and it may be what hides the proof.
            (None, _) if report.verdict == Verdict::Broken => Ok(Self::default()),
            (None, ProofAnchor::Kept(kept)) => Err(LedgerError::OtherLedger(kept.origin)),
            (None, ProofAnchor::Witnesses(_)) => Err(LedgerError::NoProof),
        }
    }

    /// Compares the home's ledger with a checkpoint of it, which must have been authenticated.
    pub fn from_ledger(home: &Home, kept: &Checkpoint) -> Result<Self, LedgerError> {
        let history = home.ledger().read()?;
        home.ensure_own_ledger(&history, kept)?;
        Ok(Self(match history.extends(&kept.tree) {
            Ok(()) => Source::Ledger { history, kept: kept.clone() },
            Err(conflict) => Source::Conflict { cause: conflict.to_string(), origin: kept.origin.clone() },
        }))
    }

    /// Gives the final result for the journal at `path`, from the report of checking it with the same `trust`.
    pub fn judge(&self, path: &Path, mut report: Report, trust: &Trust) -> Result<Verification, LedgerError> {
        let checkpoint = self.standing(path, &report)?;
        if let Some(standing) = &checkpoint {
            report.verdict = standing.weaken(&report);
        }
        let revoked = report.signer.as_ref().is_some_and(|signer| trust.revocation(signer).is_some());
        Ok(Verification {
            carries_proof: report.proof.is_some(),
            report,
            revoked,
            checkpoint,
            ledger: self.origin().cloned(),
        })
    }

    fn origin(&self) -> Option<&String> {
        match &self.0 {
            Source::None => None,
            Source::Proof { proof, .. } => Some(&proof.checkpoint.origin),
            Source::Ledger { kept, .. } => Some(&kept.origin),
            Source::Conflict { origin, .. } => Some(origin),
        }
    }

    fn standing(&self, path: &Path, report: &Report) -> Result<Option<Standing>, LedgerError> {
        Ok(Some(match &self.0 {
            Source::None => return Ok(None),
            Source::Proof { proof, kept } => proof.standing(report, kept.as_ref())?,
            Source::Ledger { history, kept } => {
                let opening = opening_head(path).map_err(HomeError::io("read", path))?;
                history.standing(report, opening, &kept.tree)
            }
            Source::Conflict { cause, .. } => Standing::Contradicted { cause: cause.clone() },
        }))
    }
}
