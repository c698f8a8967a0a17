use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::exit::Exit;

/// Print the manual page, or write one for each command into a folder
#[derive(clap::Args)]
#[command(after_help = "Example: verbatim man ~/.local/share/man/man1")]
pub struct Arguments {
    folder: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let command = crate::Arguments::command();
    match arguments.folder {
        None => clap_mangen::Man::new(command).render(&mut io::stdout())?,
        Some(folder) => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(command, &folder))
            .with_context(|| format!("cannot write to {}", folder.display()))?,
    }
    Ok(Exit::Yes)
}
