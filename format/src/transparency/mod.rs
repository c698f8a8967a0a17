//! The ledger: the home's list of every opening, seal and retirement, kept as a transparency log.
//!
//! Recording only appends a line. The tree is worked out when someone asks for a checkpoint or a proof.
//! `docs/reference/ledger-format.md` specifies the files.

mod checkpoint;
mod error;
mod files;
mod history;
mod proof;
mod retirement;

pub use crate::ledger_entry::{LedgerEntry, LedgerEvent};
pub(crate) use crate::ledger_entry::{first_frame, opening_head};
pub use checkpoint::Checkpoint;
pub use error::LedgerError;
pub(crate) use files::Appender;
pub use files::{Ledger, ListedRetirement};
pub(crate) use history::SessionEntries;
pub use history::{History, Standing};
pub use proof::Proof;
pub use retirement::Retirement;
