//! The Verbatim journal: its vocabulary, writer, reader and verifier. `docs/format.md` specifies the bytes.
//!
//! This crate is internal to Verbatim: its Rust API may change in any release. The file format does not.
//!
//! Its modules import each other in one direction, and never through the re-exports here. A test checks both.

#![warn(missing_docs)]

pub mod cbor;
mod check;
pub mod content_list;
pub mod copy;
mod error;
mod evidence;
pub mod frame;
mod home;
mod home_error;
mod home_files;
pub mod http;
mod jobs;
mod key;
mod ledger_entry;
mod merkle;
pub mod os;
pub mod piece;
mod read;
mod survey;
pub mod text;
pub mod trailer;
mod transparency;
mod trust;
mod vocabulary;
mod write;

pub use check::{Erasure, Place, Problem, ProblemKind, Report, Verdict, verify, verify_bytes};
pub use error::{ErrorKind, UserError};
pub use evidence::{Evidence, ProofAnchor, Verification};
pub use home::{Home, Invocation, Label, MissingJournal, Recording};
pub use home_error::HomeError;
pub use key::{KeyError, PublicKey, SigningKey, WitnessKey, key_lines};
pub use read::{CarriedContent, ContentList, Context, Extent, Journal, Outline, ReadError, Step};
pub use trust::{Revocation, Trust};
pub use vocabulary::*;
pub use write::{Declaration, Disk, MAX_EMBEDDED, Opening, WriteError, Writer};

/// The home's list of every opening and seal, its checkpoints and proofs, and its comparison with the journals.
pub mod ledger {
    pub use crate::merkle::TreeHead;
    pub use crate::survey::{SessionFault, Survey, SurveyFinding, SurveyVerdict};
    pub use crate::transparency::{
        Checkpoint, History, Ledger, LedgerEntry, LedgerError, LedgerEvent, ListedRetirement, Proof, Retirement,
        Standing,
    };
}
