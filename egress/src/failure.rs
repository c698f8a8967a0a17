//! Why a call goes no further.

use verbatim_format::{Answer, WriteError};

/// Why a call goes no further.
#[derive(Debug)]
pub enum Failure {
    /// It was refused or it failed. The caller is told, and goes on.
    Answer(Box<Answer>),
    /// The journal cannot be written, so nothing more may be done.
    Journal(WriteError),
}

impl From<Answer> for Failure {
    fn from(answer: Answer) -> Self {
        Self::Answer(answer.into())
    }
}

impl From<WriteError> for Failure {
    fn from(error: WriteError) -> Self {
        Self::Journal(error)
    }
}

impl Failure {
    /// Separates a failure of the journal, which ends the session, from an answer for the caller.
    pub fn split<T>(result: Result<T, Self>) -> Result<Result<T, Answer>, WriteError> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Answer(answer)) => Ok(Err(*answer)),
            Err(Self::Journal(error)) => Err(error),
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Answer(answer) => formatter.write_str(&answer.text()),
            Self::Journal(error) => error.fmt(formatter),
        }
    }
}

impl std::error::Error for Failure {}
