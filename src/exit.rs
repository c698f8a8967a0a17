//! Exit statuses.

use std::process::ExitCode;

use verbatim_format::Verdict;
use verbatim_replayer::component;

/// Ordered so that the greatest of several is the one to exit with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Yes,
    /// A command's own status, passed on.
    Passed(u8),
    Unproven,
    CouldNotRun,
    No,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Yes => 0,
            Exit::Passed(status) => status,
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
