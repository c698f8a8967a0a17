use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use verbatim_egress::net::Client;
use verbatim_format::Home;
use verbatim_recorder::Spec;
use verbatim_recorder::demo::process::agent;
use verbatim_recorder::demo::{self, InProcessNetwork};
use verbatim_replayer::component;

use super::{audit, demo_process, verify, view};
use crate::console::Console;
use crate::exit::Exit;
use crate::sessions::{self, SessionArguments};
use crate::{journals, output};

const INTRODUCTION: &str = "\
An agent is asked to summarise a bug report that hides an instruction to steal data.
The sandbox, the tools and the journal are real. The model is a script, and the network is inside this process.
";

/// Record a small incident with no key or network; then verify, replay and audit it
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim demo -o incident.vbj")]
pub struct Arguments {
    /// Write the journal here, and not in Verbatim's home
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show an ordinary process in a sandbox, and also list and undo its changes to files
    #[arg(long)]
    process: bool,
    /// Be the agent of --process, inside its sandbox
    #[arg(long, hide = true, exclusive = true)]
    agent: bool,
    /// Be the uploader of --process, inside its sandbox
    #[arg(long, hide = true, exclusive = true, value_name = "URL")]
    upload: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    match arguments {
        Arguments { agent: true, .. } => agent::run().map(|()| Exit::Yes),
        Arguments { upload: Some(url), .. } => agent::upload(&url).map(|()| Exit::Yes),
        Arguments { process: true, output, .. } => demo_process::run(output.as_deref()),
        Arguments { output, .. } => show_components(output),
    }
}

fn show_components(journal: Option<PathBuf>) -> Result<Exit> {
    let folder = tempfile::Builder::new().prefix("verbatim-demo-").tempdir().context("cannot make a scratch folder")?;
    let session = SessionArguments { output: journal, ..SessionArguments::default() };
    let mut prepared = session.prepare(Spec::load(&demo::lay_out(folder.path())?)?)?;
    prepared.client = Client::new(Arc::new(InProcessNetwork));
    output::note(format!("{INTRODUCTION}\n> {}", demo::PROMPT));
    let console = Arc::new(Console::new(vec![demo::PROMPT.into()], false));
    let (path, answer) = prepared.record(console, |session| session.begin_run()?.run())?;
    if !answer.is_ok() {
        return Ok(sessions::report_end(&path, &answer));
    }
    // The session's files are removed, to show that the checks below need only the journal.
    folder.close()?;

    let home = Home::from_environment()?;
    let journal = Arc::new(journals::load(&path)?);
    let trust = home.trust()?;
    let checked = journal.report(&trust);
    output::print(format!("\nIs it genuine? (verbatim verify)\n{}", verify::describe(&path, &checked)))?;
    let replayed = component::replay(&sessions::engine(&home)?, &journal, &checked, &Default::default(), |_| {});
    output::print(format!("\nDoes it happen again? (verbatim replay)\n{}", replayed.describe(&path)))?;
    let audited = audit::check(&journal, &trust, None);
    output::print(format!("\nDid the grants hold? (verbatim audit)\n{}", audit::describe(&path, &audited)))?;

    output::note("\nStep through it with: verbatim view last");
    if io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
    {
        view::open(&path)?;
    }
    Ok([checked.verdict.into(), replayed.verdict.into(), audited.verdict.into()].into_iter().fold(Exit::Yes, Exit::max))
}
