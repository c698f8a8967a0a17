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

mod call;
mod demo;
mod diff;
mod fork;
mod init;
mod mcp;
mod record;
mod replay;
mod replay_process;
mod resume;
mod run;
mod serve;

mod verify;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Arguments),
    Init(init::Arguments),
    Run(run::Arguments),
    Call(call::Arguments),
    Record(record::Arguments),
    Mcp(mcp::Arguments),
    Serve(serve::Arguments),
    Replay(replay::Arguments),
    Fork(fork::Arguments),
    Resume(resume::Arguments),
    Diff(diff::Arguments),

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
            Self::Demo(arguments) => demo::run(arguments),
            Self::Init(arguments) => init::run(arguments),
            Self::Run(arguments) => run::run(arguments),
            Self::Call(arguments) => call::run(arguments),
            Self::Fork(arguments) => fork::run(arguments),
            Self::Resume(arguments) => resume::run(arguments),
            Self::Diff(arguments) => diff::run(arguments),
            Self::Record(arguments) => record::run(arguments),
            Self::Mcp(arguments) => mcp::run(arguments),
            Self::Serve(arguments) => serve::run(arguments),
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
