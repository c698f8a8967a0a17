use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::replay_process;
use crate::exit::Exit;
use crate::journals::TrustArguments;

/// Execute again against the recorded answers
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim replay run.vbj -- python agent.py")]
pub struct Arguments {
    #[arg(required = true, value_name = "JOURNAL")]
    journals: Vec<PathBuf>,
    #[command(flatten)]
    trust: TrustArguments,
    /// Print one JSON object a journal
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    process: replay_process::Arguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    ensure!(arguments.process.is_given(), "name the command to replay, after `--`");
    replay_process::run(arguments.process, &arguments.journals, &arguments.trust, arguments.json)
}
