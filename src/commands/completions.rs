use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;

use crate::exit::Exit;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim completions bash > ~/.local/share/bash-completion/completions/verbatim")]
pub struct Arguments {
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    // The script is built in memory, because the generator panics if it writes to a closed pipe.
    let mut script = Vec::new();
    // The generator would offer hidden commands too.
    let all = crate::Arguments::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command = clap::Command::new("verbatim").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    clap_complete::generate(arguments.shell, &mut command, "verbatim", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Yes)
}
