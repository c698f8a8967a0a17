//! One file a command. Each has `Arguments`, whose doc comment is its help, and `run`.

use crate::exit::Exit;

mod key;
mod ledger;

mod log;

mod verify;

#[derive(clap::Subcommand)]
pub enum Command {
    Verify(verify::Arguments),

    Log(log::Arguments),

    Key(key::Arguments),
    Ledger(ledger::Arguments),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Verify(arguments) => verify::run(arguments),

            Self::Log(arguments) => log::run(arguments),

            Self::Key(arguments) => key::run(arguments),
            Self::Ledger(arguments) => ledger::run(arguments),
        }
    }
}
