//! Why part of a journal cannot be read.

use std::io;

/// Why part of a journal cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The file cannot be read.
    #[error("the journal cannot be read: {0}")]
    Io(#[from] io::Error),
    /// The bytes are no longer those that were checked.
    #[error("the journal changed after it was checked")]
    Changed,
    /// A piece of the body was erased.
    #[error("it was erased")]
    Erased,
    /// The content breaks a rule that is checked only when it is read.
    #[error("the journal is malformed: {0}")]
    Malformed(String),
    /// No step has this number.
    #[error("the journal has no step {0}")]
    NoStep(u64),
}
