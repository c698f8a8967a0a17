//! The Verbatim journal: its vocabulary, writer, reader and verifier. `docs/format.md` specifies the bytes.
//!
//! This crate is internal to Verbatim: its Rust API may change in any release. The file format does not.

pub mod cbor;
mod check;
pub mod copy;
mod error;
pub mod frame;
mod home;
pub mod http;
mod key;
mod keyring;
pub mod ledger;
pub mod os;
pub mod piece;
mod read;
pub mod text;
pub mod trailer;
mod vocabulary;
mod write;

pub use check::{Erasure, Place, Problem, ProblemKind, Report, Verdict, verify, verify_bytes};
pub use error::{ErrorKind, UserError};
pub use home::{Home, HomeError, Recording};
pub use key::{KeyError, PublicKey, SigningKey, Trust, WitnessKey, key_lines};
pub use read::{Extent, Journal, Outline, ReadError, Step};
pub use vocabulary::*;
pub use write::{Declaration, Disk, MAX_EMBEDDED, Opening, WriteError, Writer};
