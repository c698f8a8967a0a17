use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use verbatim_format::Home;
use verbatim_format::text::{count, inert_line};
use verbatim_recorder::process::gateway::{SetInFile, providers_set_in_files};
use verbatim_recorder::process::{self, CommandLine};

use super::record_contained;
use crate::exit::Exit;
use crate::output;
use crate::policy::PolicyArguments;

const NO_CALLS: &str = "\
warning: no call was recorded. Verbatim sees model calls that go to OPENAI_BASE_URL or ANTHROPIC_BASE_URL, and MCP
  servers that are started through `verbatim mcp`. The command may have made no call, may set its own base URL in code
  or in a settings file, may use another provider's API, or may run in a container or a process that was already there.
  To record all of its HTTP, pass --intercept.";
pub const NONE_INTERCEPTED: &str = "\
warning: no call was recorded. The command may have made no request, may use a client that ignores HTTPS_PROXY, or may
  run in a container or a process that was already there.";

/// Record any agent process, in a sandbox or as it is
///
/// With --spec or --preset, the command can reach only what is granted, and every request and program is recorded.
///
/// Without them, the command is only observed, and runs as you. Its OPENAI_BASE_URL and ANTHROPIC_BASE_URL point at a
/// gateway on loopback, which passes calls on to what those variables held before, or else to the providers. With
/// --intercept, it keeps its own URLs and keys, and all its HTTP and HTTPS goes through a proxy on loopback.
#[derive(clap::Args)]
#[command(after_help = "\
Example: verbatim record --preset claude-code -- claude
         verbatim record --intercept -o run.vbj -- python agent.py")]
pub struct Arguments {
    /// Write the journal here, and not in Verbatim's home
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Record all of the command's HTTP and HTTPS, through proxy and certificate variables
    #[arg(long, conflicts_with = "grants")]
    intercept: bool,
    /// The program and its arguments. A spec or a preset may give them
    #[arg(last = true, required_unless_present = "grants", value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyArguments,
    #[command(flatten)]
    contained: record_contained::Arguments,
}

pub fn run(Arguments { output, intercept, command, policy, contained }: Arguments) -> Result<Exit> {
    let status = match contained.spec(&command)? {
        Some(spec) => contained.record(spec, &command, output.as_deref(), &policy),
        None => {
            policy.refuse_observed("contain it with --spec or --preset")?;
            record(output.as_deref(), &CommandLine(command), intercept)
        }
    };
    status.map(Exit::Forwarded)
}

/// Records a command, and returns its exit status.
fn record(path: Option<&Path>, line: &CommandLine, intercept: bool) -> Result<u8> {
    let home = Home::from_environment()?;
    if !intercept {
        for SetInFile { variable, file, .. } in providers_set_in_files(&line.words()) {
            let cause =
                format!("{variable} is set in {}, and not in the environment", inert_line(&file.to_string_lossy()));
            output::note_labelled("warning", format!("{cause}, so those calls are recorded only with --intercept"));
        }
    }
    let recorded = process::block_on(process::record(&home, path, line, intercept))??;
    let others = if intercept { format!(", {}", count(recorded.http_calls, "other request")) } else { String::new() };
    let calls = format!(
        "{}{others} and {}",
        count(recorded.model_calls, "model call"),
        count(recorded.mcp_calls, "MCP request")
    );
    output::note(format!("verbatim: recorded {calls} in {}", inert_line(&recorded.path.to_string_lossy())));
    if let Some(what) = &recorded.unrecorded {
        output::note_labelled(
            "warning",
            format!("what passed through {} is not recorded, and cannot be replayed", inert_line(what)),
        );
    }
    if let Some(cause) = &recorded.refusal {
        output::note_labelled("warning", format!("a call was not made: {cause}"));
    } else if recorded.model_calls + recorded.http_calls + recorded.mcp_calls == 0 && recorded.unrecorded.is_none() {
        output::note(if intercept { NONE_INTERCEPTED } else { NO_CALLS });
    }
    Ok(recorded.status)
}
