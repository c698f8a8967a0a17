//! One file a command. Each has `Arguments`, whose doc comment is its help, and `run`.

use crate::exit::Exit;

mod key;

mod verify;

#[derive(clap::Subcommand)]
pub enum Command {
    Verify(verify::Arguments),

    Key(key::Arguments),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Verify(arguments) => verify::run(arguments),

            Self::Key(arguments) => key::run(arguments),
        }
    }
}
