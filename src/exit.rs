//! Exit statuses.

use std::process::ExitCode;

use verbatim_format::Verdict;
use verbatim_replayer::component;

/// How a command ends. The variants rise in seriousness, so a command with several results exits with the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    /// The work succeeded, or the check passed.
    Yes,
    /// The status of a program that Verbatim ran for the user.
    Forwarded(u8),
    /// Nothing was found wrong, but the answer cannot be proven.
    Unproven,
    /// An error kept the command from reaching an answer.
    CouldNotRun,
    /// The work failed, or the check found something wrong.
    No,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Yes => 0,
            Exit::Forwarded(status) => status,
            Exit::No => 1,
            Exit::CouldNotRun => 2,
            Exit::Unproven => 3,
        })
    }
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Intact => Self::Yes,
            Verdict::Broken | Verdict::Conflict => Self::No,
            Verdict::Redacted | Verdict::Unsealed | Verdict::Untrusted | Verdict::Unsupported => Self::Unproven,
        }
    }
}

impl From<component::Verdict> for Exit {
    fn from(verdict: component::Verdict) -> Self {
        match verdict {
            component::Verdict::Matched => Self::Yes,
            component::Verdict::Diverged | component::Verdict::Broken => Self::No,
            component::Verdict::Incomplete => Self::Unproven,
        }
    }
}

impl From<verbatim_audit::Verdict> for Exit {
    fn from(verdict: verbatim_audit::Verdict) -> Self {
        match verdict {
            verbatim_audit::Verdict::Held => Self::Yes,
            verbatim_audit::Verdict::Violated | verbatim_audit::Verdict::Broken => Self::No,
            verbatim_audit::Verdict::Unproven => Self::Unproven,
        }
    }
}
