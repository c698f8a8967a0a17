//! Why a journal cannot be written.

use std::io;
use std::sync::Arc;

/// Why something could not be recorded.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    /// A write or sync failed. The writer takes nothing more, since nobody knows what is on the disk.
    #[error("the journal cannot be written: {0}")]
    Disk(Arc<io::Error>),
    /// The journal has ended.
    #[error("the journal is sealed")]
    Sealed,
    /// The format does not allow what was given.
    #[error("the journal cannot hold {0}")]
    Refused(&'static str),
}
