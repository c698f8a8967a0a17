use std::fs::{File, TryLockError};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use verbatim_format::{Home, UserError};
use verbatim_replayer::fork::Plan;

use super::fork::{self, ContinuationArguments};
use crate::exit::Exit;

/// Carry a crashed or interrupted session on, into a new journal
///
/// No finished effect is made again. For a call that may or may not have happened, you are asked.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim resume last --spec verbatim.toml")]
pub struct Arguments {
    journal: PathBuf,
    #[command(flatten)]
    continuation: ContinuationArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let path = Home::from_environment()?.find_journal(&arguments.journal)?;
    // The lock is held until the command ends, so that two commands cannot resume one session at once.
    let file = File::open(&path)?;
    let is_free = !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    ensure!(
        is_free,
        UserError::new(format!("{} is still being recorded or resumed", path.display()), "stop that first")
    );
    let (journal, checked) = fork::load_parent(&path)?;
    arguments.continuation.run_plan(Plan::resume(journal, &checked)?, true)
}
