use std::fs::{File, TryLockError};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use verbatim_format::Home;
use verbatim_replayer::fork::Plan;

use super::fork::{self, OnwardArguments};
use crate::exit::Exit;

/// Carry a crashed or interrupted session on, into a new journal
///
/// No finished effect is made again. For a call that may or may not have happened, you are asked.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim resume last --spec verbatim.toml")]
pub struct Arguments {
    journal: PathBuf,
    #[command(flatten)]
    onward: OnwardArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    // Held to the end, so that the session is not carried on twice at once either.
    let path = Home::from_environment()?.find_journal(&arguments.journal)?;
    let file = File::open(&path)?;
    let is_free = !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    ensure!(is_free, "{} is still being recorded or resumed; stop that first", path.display());
    let (journal, checked) = fork::open(&path)?;
    arguments.onward.go_on(Plan::resume(journal, &checked)?, true)
}
