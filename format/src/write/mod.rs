//! Writing a journal.

mod anchors;
mod disk;
mod error;
mod file;
mod inputs;
mod layout;
mod queue;
mod sharing;
mod tail;
mod writer;

pub use disk::Disk;
pub use error::WriteError;
pub(crate) use file::JournalFile;
pub use inputs::{Declaration, Opening};
pub use writer::{MAX_EMBEDDED, Writer};
