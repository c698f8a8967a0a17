//! The form in which every error reaches a user: a kind, a cause and a next step.

use std::fmt;

/// What an error means for the command that met it. The command line picks the exit status from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The command could not do its work, so it has no answer.
    CouldNotRun,
    /// The work was done, and it failed or found a contradiction.
    Failed,
    /// Whoever read the output has stopped reading.
    ClosedPipe,
}

/// An error for a user. It displays as its cause and then its next step, so that no message loses either.
#[derive(Clone, Debug)]
pub struct UserError {
    /// What it means for the command.
    pub kind: ErrorKind,
    /// What went wrong.
    pub cause: String,
    /// What the user can do about it.
    pub next_step: Option<String>,
}

impl UserError {
    /// An error that keeps a command from running, with what to do about it.
    pub fn new(cause: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self { kind: ErrorKind::CouldNotRun, cause: cause.into(), next_step: Some(next_step.into()) }
    }

    /// An error that keeps a command from running, whose cause says all that there is to say.
    pub fn plain(cause: impl Into<String>) -> Self {
        Self { kind: ErrorKind::CouldNotRun, cause: cause.into(), next_step: None }
    }

    /// The same error, of another kind.
    pub fn of_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }
}

impl fmt::Display for UserError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.cause)?;
        self.next_step.iter().try_for_each(|next_step| write!(formatter, "; {next_step}"))
    }
}

impl std::error::Error for UserError {}
