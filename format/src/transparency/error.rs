//! Why a ledger, checkpoint or proof cannot be used.

use std::path::PathBuf;

use crate::home_error::HomeError;
use crate::vocabulary::SessionId;

/// Why a ledger, checkpoint or proof cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    /// The text does not have the form of a checkpoint or proof.
    #[error("{0}")]
    Malformed(&'static str),
    /// A signature names the key with this label, and is wrong.
    #[error("the signature by {0} does not match, so the text was changed after it was signed")]
    BadSignature(String),
    /// No trusted key has signed the checkpoint.
    #[error("no trusted key has signed it; pass the recorder's key with --key")]
    UnknownSigner,
    /// Its signer is revoked, and the revocation names another tree.
    #[error("its signer {0} is revoked, and it is not the checkpoint that was named with `verbatim key revoke`")]
    RevokedSigner(String),
    /// Revoking the key again could make more of its journals trusted.
    #[error(
        "that key is revoked already, and this checkpoint could vouch for more of its journals; \
         if you had it before the key was lost, remove the key's line from {} and revoke it again",
        .0.display()
    )]
    RevokedAlready(PathBuf),
    /// A required witness has not cosigned.
    #[error("the witness {0} has not cosigned it")]
    NotCosigned(String),
    /// The checkpoint is of a ledger that this home does not have.
    #[error(
        "the checkpoint is of the ledger {0}, which this home does not have; away from the recorder's home, \
         verify a copy from `verbatim pack`, or give --proof a proof from `verbatim ledger prove`"
    )]
    OtherLedger(String),
    /// There is no checkpoint that a witness could have cosigned.
    #[error("the journal carries no proof of its ledger; pass --proof or --checkpoint")]
    NoProof,
    /// The ledger's history is not what was signed.
    #[error("{0}")]
    Conflict(String),
    /// The session's seal is not in the checkpoint's tree.
    #[error("the checkpoint covers no seal of session {0}")]
    NotCovered(SessionId),
    /// The proof is for another journal.
    #[error("the proof is for session {0}, and this journal is another")]
    OtherSession(SessionId),
    /// The proof does not lead to the kept checkpoint.
    #[error(
        "the proof leads to another checkpoint; ask for one that `verbatim pack` or `verbatim ledger prove` made with this --checkpoint"
    )]
    OtherCheckpoint,
    /// A file that was named is not a journal.
    #[error("{} does not begin as a journal does, so the ledger says nothing of it; leave it out", .0.display())]
    NoJournal(PathBuf),
    /// Nothing has been recorded.
    #[error("the ledger is empty, since nothing has been recorded yet; try `verbatim demo`")]
    Empty,
    /// The home's files cannot be used.
    #[error(transparent)]
    Home(#[from] HomeError),
}
