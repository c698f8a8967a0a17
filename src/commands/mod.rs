//! One file a command. Each has `Arguments`, whose doc comment is its help, and `run`.

use crate::exit::Exit;

pub mod audit;

mod key;
mod ledger;
mod pack;
mod redact;

mod log;
pub mod view;

mod export;
mod import;
mod ls;
mod pull;
mod push;
mod search;

mod mcp;
mod record;
mod replay;
mod replay_process;

mod verify;

#[derive(clap::Subcommand)]
pub enum Command {
    Record(record::Arguments),
    Mcp(mcp::Arguments),
    Replay(replay::Arguments),

    Verify(verify::Arguments),

    Audit(audit::Arguments),

    View(view::Arguments),
    Log(log::Arguments),

    Ls(ls::Arguments),
    Search(search::Arguments),
    Import(import::Arguments),
    Export(export::Arguments),
    Push(push::Arguments),
    Pull(pull::Arguments),

    Redact(redact::Arguments),
    Pack(pack::Arguments),
    Key(key::Arguments),
    Ledger(ledger::Arguments),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Record(arguments) => record::run(arguments),
            Self::Mcp(arguments) => mcp::run(arguments),
            Self::Replay(arguments) => replay::run(arguments),

            Self::Verify(arguments) => verify::run(arguments),

            Self::Audit(arguments) => audit::run(arguments),

            Self::View(arguments) => view::run(arguments),
            Self::Log(arguments) => log::run(arguments),

            Self::Ls(arguments) => ls::run(arguments),
            Self::Search(arguments) => search::run(arguments),
            Self::Import(arguments) => import::run(arguments),
            Self::Export(arguments) => export::run(arguments),
            Self::Push(arguments) => push::run(arguments),
            Self::Pull(arguments) => pull::run(arguments),

            Self::Redact(arguments) => redact::run(arguments),
            Self::Pack(arguments) => pack::run(arguments),
            Self::Key(arguments) => key::run(arguments),
            Self::Ledger(arguments) => ledger::run(arguments),
        }
    }
}
