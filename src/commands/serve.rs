use std::path::PathBuf;

use anyhow::Result;
use verbatim_recorder::approvals::Consent;
use verbatim_recorder::mcp::{self, Offer};
use verbatim_recorder::process::block_on;

use crate::exit::Exit;
use crate::output;

/// Offer a spec's tools, confined, as an MCP server on stdio
///
/// Inside `verbatim record` it writes to that journal; inside `verbatim replay` it answers from the journal and runs
/// no component.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim serve /work/agent.toml --approve files:write")]
pub struct Arguments {
    /// The spec. It needs no [model]
    spec: PathBuf,
    /// Write the journal here, and not in Verbatim's home
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Approve without asking on the terminal: load, call, write, http or all, for one component or all. May be repeated
    #[arg(long, value_name = "[COMPONENT:]GATE")]
    approve: Vec<Consent>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let (offer, path) = (Offer::new(&arguments.spec, arguments.approve)?, arguments.output.as_deref());
    let served = block_on(mcp::serve(path, offer, |text| output::note(format!("warning: {text}"))))??;
    Ok(super::mcp::conclude(served, path))
}
