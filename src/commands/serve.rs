use std::path::PathBuf;

use anyhow::Result;
use verbatim_recorder::mcp::{self, Offer};
use verbatim_recorder::process::block_on;

use crate::exit::Exit;
use crate::output;
use crate::sessions::SessionArguments;

/// Offer a spec's tools, confined, as an MCP server on stdio
///
/// Inside `verbatim record` it writes to that journal; inside `verbatim replay` it answers from the journal and runs
/// no component.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim serve /srv/agent.toml --approve files:write")]
pub struct Arguments {
    /// The spec. It needs no [model]
    spec: PathBuf,
    #[command(flatten)]
    session: SessionArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    if arguments.session.stores_from.is_some() {
        // Otherwise the spec is not read here, because a replay does without it.
        arguments.session.load_spec(&arguments.spec)?;
    }
    let offer = Offer::new(&arguments.spec, arguments.session.consents, arguments.session.policy.policies()?)?;
    let path = arguments.session.output.as_deref();
    let served = block_on(mcp::serve(path, offer, |text| output::note_labelled("warning", text)))??;
    Ok(super::mcp::report_end(served, path))
}
