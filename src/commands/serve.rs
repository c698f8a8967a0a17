use std::path::{Path, PathBuf};

use anyhow::Result;
use verbatim_format::UserError;
use verbatim_recorder::mcp::{self, Enclosing, Offer};
use verbatim_recorder::process::block_on;

use crate::exit::Exit;
use crate::output;
use crate::sessions::SessionArguments;

/// Offer a spec's tools, confined, as an MCP server on stdio
///
/// Inside `verbatim record` it writes to that journal; inside `verbatim replay` it answers from the journal and runs
/// no component. In a contained session it offers the tools of that session's spec.
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim serve /srv/agent.toml --approve files:write")]
pub struct Arguments {
    /// The spec. It needs no [model], and is not read in a contained session
    spec: Option<PathBuf>,
    #[command(flatten)]
    session: SessionArguments,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { spec, session } = arguments;
    let path = session.output.as_deref();
    let warn = |text: &str| output::note_labelled("warning", text);
    let serving = async {
        match Enclosing::find().await? {
            Some(enclosing) if enclosing.is_contained() => {
                if !session.consents.is_empty() || session.stores_from.is_some() {
                    warn("--approve and --stores-from do nothing in a contained session");
                }
                mcp::serve_contained(enclosing, spec.as_deref(), warn).await
            }
            enclosing => mcp::serve(enclosing, path, offer(spec.as_deref(), &session)?, warn).await,
        }
    };
    Ok(super::mcp::report_end(block_on(serving)??, path))
}

fn offer(spec: Option<&Path>, session: &SessionArguments) -> Result<Offer> {
    let spec =
        spec.ok_or_else(|| UserError::new("no spec is named, and this is not a contained session", "name a spec"))?;
    if session.stores_from.is_some() {
        // Otherwise the spec is not read here, because a replay does without it.
        session.load_spec(spec)?;
    }
    Offer::new(spec, session.consents.clone(), session.policy.policies()?)
}
