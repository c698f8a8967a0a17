use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use verbatim_format::text::inert_line;
use verbatim_recorder::mcp::{self, Remote, Served, Server};
use verbatim_recorder::process::{CommandLine, block_on};

use crate::exit::Exit;
use crate::policy::PolicyArguments;
use crate::{output, sessions};

/// Stand in front of an MCP server, and record what passes
///
/// Give this command to an MCP client in place of the server's own. Inside `verbatim record` it writes to that
/// journal; inside `verbatim replay` it answers from the journal and starts no server.
#[derive(clap::Args)]
#[command(after_help = "\
Examples: verbatim mcp -- python server.py
          verbatim mcp --url https://mcp.example.com/mcp --header 'Authorization: Bearer ${TOKEN}'")]
pub struct Arguments {
    /// Write the journal here, and not in Verbatim's home
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The endpoint of a streamable HTTP server
    #[arg(long, conflicts_with = "server")]
    url: Option<String>,
    /// Send this with each request to --url. ${NAME} is replaced by that variable. May be repeated
    #[arg(long = "header", value_name = "NAME: VALUE", conflicts_with = "server")]
    headers: Vec<String>,
    #[command(flatten)]
    policy: PolicyArguments,
    /// The program and arguments of a stdio server
    #[arg(last = true, required_unless_present = "url", value_name = "SERVER")]
    server: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    arguments
        .policy
        .refuse_observed("name the server under [tools.NAME] of a spec, and use `verbatim record --spec`")?;
    let server = match &arguments.url {
        Some(url) => Server::Remote(Remote::new(url, &arguments.headers)?),
        None => Server::Program(CommandLine(arguments.server)),
    };
    let path = arguments.output.as_deref();
    Ok(report_end(block_on(mcp::stand_in_front(path, server))??, path))
}

/// Says where the calls were recorded. `requested` is the file that `-o` named.
pub fn report_end(served: Served, requested: Option<&Path>) -> Exit {
    match (&served.journal, requested) {
        (Some(path), _) => sessions::note_journal(path),
        (None, Some(path)) => output::note(format!(
            "verbatim: joined the enclosing session; {} was not written",
            inert_line(&path.to_string_lossy())
        )),
        (None, None) => {}
    }
    Exit::Forwarded(served.status)
}
