use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use verbatim_format::{Home, Trust, UserError};
use verbatim_tui::App;

use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::files;

/// Step through a session in the terminal
#[derive(clap::Args)]
#[command(after_help = "Press ? inside for the keys.\n\nExample: verbatim view last --step 42")]
pub struct Arguments {
    /// Without one, choose from a list of this home's sessions
    #[arg(value_name = "JOURNAL")]
    journal: Option<PathBuf>,
    /// Open at this step
    #[arg(long, requires = "journal", value_parser = clap::value_parser!(u64).range(1..))]
    step: Option<u64>,
    #[command(flatten)]
    trust: TrustArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let trust = arguments.trust.trust(&home)?;
    let path = arguments.journal.map(|name| home.find_journal(&name)).transpose()?;
    show(home, trust, path.as_deref(), arguments.step)
}

/// Opens a journal as `verbatim view JOURNAL` does.
pub fn open(path: &Path) -> Result<Exit> {
    let home = Home::from_environment()?;
    let trust = home.trust()?;
    show(home, trust, Some(path), None)
}

fn show(home: Home, trust: Trust, path: Option<&Path>, step: Option<u64>) -> Result<Exit> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    let next_step: String = match (path, step) {
        (None, _) => "`verbatim ls` lists the sessions, and `verbatim log JOURNAL` prints one".into(),
        (Some(_), None) => "`verbatim log JOURNAL` prints the steps".into(),
        (Some(_), Some(step)) => format!("`verbatim log JOURNAL step:{step} --full` prints that step"),
    };
    ensure!(io::stdout().is_terminal() && !is_dumb, UserError::new("view needs a terminal", next_step));
    let app = match path {
        Some(path) => App::of_journal(home, trust, path, step).with_context(files::cannot_read(path))?,
        None => App::of_home(home, trust),
    };
    verbatim_tui::run(app)?;
    Ok(Exit::Yes)
}
