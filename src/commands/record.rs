use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use verbatim_format::Home;
use verbatim_format::text::{count, inert_line};
use verbatim_recorder::process::{self, CommandLine, Purpose};

use crate::exit::Exit;
use crate::{output, secrets};

const NO_CALLS: &str = "\
warning: no call was recorded. Verbatim sees model calls that go to OPENAI_BASE_URL or ANTHROPIC_BASE_URL, and MCP
  servers that are started through `verbatim mcp`. The command may have made no call, may set its own base URL in code
  or in a settings file, may use another provider's API, or may run in a container or a process that was already there.";

/// Record the model and MCP calls of any agent process
///
/// The command's OPENAI_BASE_URL and ANTHROPIC_BASE_URL point at a gateway on loopback, which passes calls on to what
/// those variables held before, or else to the providers. The command is not confined: it runs as you.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim record -o run.vbj -- python agent.py")]
pub struct Arguments {
    /// Write the journal here, and not in Verbatim's home
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    record(arguments.output.as_deref(), &CommandLine(arguments.command), Purpose::Private).map(Exit::Forwarded)
}

/// Records a command, and returns its exit status.
pub fn record(path: Option<&Path>, line: &CommandLine, purpose: Purpose) -> Result<u8> {
    let home = Home::from_environment()?;
    let recorded = process::block_on(process::record(&home, path, line, purpose))??;
    if purpose == Purpose::TestSuite {
        secrets::erase_from_confined_steps(&home, &recorded.path)
            .with_context(|| format!("{} may hold secrets, so do not commit it", recorded.path.display()))?;
    }
    let calls = [count(recorded.model_calls, "model call"), count(recorded.mcp_calls, "MCP request")].join(" and ");
    output::note(format!("verbatim: recorded {calls} in {}", inert_line(&recorded.path.to_string_lossy())));
    if let Some(cause) = &recorded.refusal {
        output::note_labelled("warning", format!("a call was not made: {cause}"));
    } else if recorded.model_calls + recorded.mcp_calls == 0 {
        output::note(NO_CALLS);
    }
    Ok(recorded.status)
}
