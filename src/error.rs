//! The one place where an error is printed and given an exit status.

use std::io;

use verbatim_format::ledger::LedgerError;
use verbatim_format::{ErrorKind, UserError};

use crate::exit::Exit;
use crate::output;

/// Prints an error on stderr, and returns the status that it calls for.
pub fn report(error: &anyhow::Error) -> Exit {
    let label = if ledger_conflict(error).is_some() { "conflict" } else { "error" };
    let error = to_user_error(error);
    if error.kind != ErrorKind::ClosedPipe {
        output::note_labelled(label, &error);
    }
    match error.kind {
        ErrorKind::Failed => Exit::No,
        // A closed pipe is silent, but it is not a success, because a verdict may have gone unread.
        ErrorKind::CouldNotRun | ErrorKind::ClosedPipe => Exit::CouldNotRun,
    }
}

/// Finds the kind, the cause and the next step of a chain of errors. The cause tells the whole chain.
pub fn to_user_error(error: &anyhow::Error) -> UserError {
    if let Some(cause) = ledger_conflict(error) {
        return UserError::new(cause, "`verbatim ledger verify` checks each session").of_kind(ErrorKind::Failed);
    }
    let chain = format!("{error:#}");
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return UserError::plain(chain).of_kind(ErrorKind::ClosedPipe);
    }
    // The first look finds one that was added as context, and the second finds the source of a typed error.
    let found = error.downcast_ref::<UserError>().or_else(|| error.chain().find_map(|link| link.downcast_ref()));
    let Some(found) = found else { return UserError::plain(chain) };
    let split = found.next_step.as_ref().and_then(|next_step| {
        let cause = chain.strip_suffix(&format!("; {next_step}"))?;
        Some(UserError::new(cause, next_step))
    });
    split.unwrap_or_else(|| UserError::plain(chain)).of_kind(found.kind)
}

/// How the ledger contradicts a checkpoint, if that is the whole error. Beneath some context, a conflict is only
/// the reason why other work could not be done.
fn ledger_conflict(error: &anyhow::Error) -> Option<&str> {
    match error.chain().next()?.downcast_ref() {
        Some(LedgerError::Conflict(cause)) => Some(cause),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{Error, anyhow};

    use super::*;

    #[test]
    fn context_joins_the_cause_and_the_next_step_stays_last() {
        let inner = UserError::new("it is locked", "stop the recorder").of_kind(ErrorKind::Failed);
        let error = to_user_error(&Error::new(inner).context("cannot read a.vbj"));
        assert_eq!(error.kind, ErrorKind::Failed);
        assert_eq!(error.cause, "cannot read a.vbj: it is locked");
        assert_eq!(error.next_step.as_deref(), Some("stop the recorder"));
    }

    #[test]
    fn only_a_broken_pipe_counts_as_a_closed_pipe() {
        let kind_of = |kind| to_user_error(&Error::new(io::Error::from(kind)).context("cannot list a.vbj")).kind;
        assert_eq!(kind_of(io::ErrorKind::BrokenPipe), ErrorKind::ClosedPipe);
        assert_eq!(kind_of(io::ErrorKind::NotFound), ErrorKind::CouldNotRun);
    }

    #[test]
    fn a_ledger_conflict_exits_with_no_and_an_unknown_error_with_could_not_run() {
        assert_eq!(report(&LedgerError::Conflict("the ledger is shorter".into()).into()), Exit::No);
        assert_eq!(report(&anyhow!("the disk is full")), Exit::CouldNotRun);
    }
}
