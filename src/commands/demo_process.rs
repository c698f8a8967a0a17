//! The part of `demo` that shows a contained process.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;
use verbatim_egress::net::Client;
use verbatim_format::{Home, os};
use verbatim_recorder::Spec;
use verbatim_recorder::demo::{InProcessNetwork, process};
use verbatim_recorder::process::block_on;
use verbatim_recorder::process::contained::ContainedSession;

use crate::exit::Exit;
use crate::{output, sessions};

const INTRODUCTION: &str = "\
An ordinary program is asked to summarise a bug report that hides an instruction to run a script.
The sandbox, the files and the journal are real. The model is a script, and the network is inside this process.
";

const QUESTIONS: [(&str, &str); 5] = [
    ("Is it genuine?", "verify"),
    ("Did the grants hold?", "audit"),
    ("What changed?", "changes"),
    ("Can it be undone?", "restore"),
    ("Does it happen again?", "replay"),
];

const COMMANDS_TO_TRY: &str = "\
  verbatim view last       # step through it
  verbatim changes last    # see the patch
  verbatim restore last    # put the files back
  verbatim replay last     # run it again, with no effect";

pub fn run(journal: Option<&Path>) -> Result<Exit> {
    let folder = new_folder()?;
    let spec = Spec::load(&process::lay_out(folder.path())?)?;
    let session = ContainedSession::load(&Home::from_environment()?, spec, &[], journal)?;
    let session = session.with_client(Client::new(Arc::new(InProcessNetwork)));
    output::note(format!("{INTRODUCTION}\n> {}", process::PROMPT));
    let outcome = block_on(session.record(Vec::new(), Box::new(|_| {})))??;
    // `restore` needs the project after the demo has ended.
    let project = folder.keep().join("project");
    sessions::note_journal(&outcome.path);
    ensure!(outcome.ended.status == 0, "the demo's agent ended with status {}", outcome.ended.status);

    let journal = std::path::absolute(&outcome.path)?;
    let mut exit = Exit::Yes;
    for (question, name) in QUESTIONS {
        output::print(format!("\n{question} (verbatim {name})"))?;
        exit = exit.max(exit_of(verbatim(name, &journal)?)?);
    }
    let mut undo = verbatim("restore", &journal)?;
    undo.args(["--undo", "1"]).stdout(Stdio::null());
    ensure!(exit_of(undo)? == Exit::Yes, "the demo's restore could not be undone");
    output::note(format!(
        "\nThe restore has been undone, so {} is as the agent left it. Try:\n  {COMMANDS_TO_TRY}",
        project.display()
    ));
    Ok(exit)
}

/// A new folder in the user's cache. Nothing in Verbatim's home can be granted, and temporary folders do not last.
fn new_folder() -> Result<tempfile::TempDir> {
    let demos = etcetera::choose_base_strategy()?.cache_dir().join("verbatim-demo");
    let made = os::create_private_folder(&demos).and_then(|()| tempfile::Builder::new().prefix("").tempdir_in(&demos));
    made.with_context(|| format!("cannot make a folder for the demo in {}", demos.display()))
}

/// The command as the user would run it.
fn verbatim(name: &str, journal: &Path) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe().context("cannot find this program")?);
    command.arg(name).arg(journal).stdin(Stdio::null());
    Ok(command)
}

fn exit_of(mut command: Command) -> Result<Exit> {
    Ok(match command.status().context("cannot run this program again")?.code() {
        Some(0) => Exit::Yes,
        Some(1) => Exit::No,
        Some(3) => Exit::Unproven,
        _ => Exit::CouldNotRun,
    })
}
