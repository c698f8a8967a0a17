//! The settings in a contained session's start, which tell a replay what the journal does not hold.

use std::io::{self, IsTerminal};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::spec::ProcessSpec;

/// The command's standard input was at its end from the start.
pub const EMPTY_INPUT: &str = "empty_input";
/// Files were written into a fresh home, of which there is no snapshot.
pub const HOME_FILES: &str = "home_files";

/// Those that hold for a session of this process that starts now.
pub(super) fn of(process: &ProcessSpec) -> impl Iterator<Item = (String, String)> {
    let has_kept_home = process.grants.process.as_ref().is_some_and(|grant| grant.kept_home.is_some());
    let settings = [(EMPTY_INPUT, is_input_at_end()), (HOME_FILES, !has_kept_home && !process.home_files.is_empty())];
    settings.into_iter().filter(|(_, holds)| *holds).map(|(name, _)| (name.into(), "true".into()))
}

/// A read would not wait, and would give nothing.
fn is_input_at_end() -> bool {
    let input = io::stdin();
    let is_ready = poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
    !input.is_terminal() && is_ready && rustix::io::ioctl_fionread(&input) == Ok(0)
}
