use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use verbatim_format::UserError;

use crate::console::Console;
use crate::exit::Exit;
use crate::output;
use crate::sessions::{self, SessionArguments};

/// Run a confined agent session, and record it
///
/// The answer goes to standard output. Ctrl-C ends the session and seals its journal.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim run verbatim.toml 'Summarise the notes' -o session.vbj")]
pub struct Arguments {
    /// The workload's spec
    spec: PathBuf,
    /// Without one: a conversation on a terminal, and else all of standard input
    prompt: Option<String>,
    #[command(flatten)]
    session: SessionArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let spec = arguments.session.load_spec(&arguments.spec)?;
    spec.ensure_harness()?;
    let prepared = arguments.session.prepare(spec)?;
    let console = match arguments.prompt {
        Some(prompt) => Console::new(vec![prompt], false),
        None if io::stdin().is_terminal() => {
            output::note("Type a message. Ctrl-D ends the conversation.");
            Console::new(Vec::new(), true)
        }
        None => {
            let prompt = io::read_to_string(io::stdin()).context("cannot read the prompt from standard input")?;
            ensure!(
                !prompt.trim().is_empty(),
                UserError::new("there is no prompt", "give one after the spec, or on standard input")
            );
            Console::new(vec![prompt.trim_end().into()], false)
        }
    };
    let (journal, answer) = prepared.record(Arc::new(console), |session| session.begin_run()?.run())?;
    Ok(sessions::report_end(&journal, &answer))
}
