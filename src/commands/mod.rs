//! Each command has its own file, with `Arguments`, whose doc comment is its help, and `run`.

mod audit;
mod call;
mod changes;
mod completions;
mod demo;
mod demo_process;
mod diff;
mod doctor;
mod export;
mod fork;
mod import;
mod init;
mod key;
mod ledger;
mod log;
mod ls;
mod man;
mod mcp;
mod pack;
mod prune;
mod pull;
mod push;
mod record;
mod record_contained;
mod redact;
mod replay;
mod replay_contained;
mod replay_junit;
mod replay_process;
mod replay_record;
mod restore;
mod resume;
mod run;
mod search;
mod serve;
mod test_server;
mod verify;
mod view;

use crate::arguments::Labelled;
use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Arguments),
    Init(init::Arguments),
    Doctor(doctor::Arguments),
    Run(Labelled<run::Arguments>),
    Call(Labelled<call::Arguments>),
    Serve(Labelled<serve::Arguments>),
    Record(Labelled<record::Arguments>),
    Mcp(Labelled<mcp::Arguments>),
    Verify(verify::Arguments),
    Replay(Labelled<replay::Arguments>),
    Audit(audit::Arguments),
    View(view::Arguments),
    Log(log::Arguments),
    Ls(ls::Arguments),
    Search(search::Arguments),
    Diff(diff::Arguments),
    Changes(changes::Arguments),
    #[command(visible_alias = "undo")]
    Restore(restore::Arguments),
    Fork(Labelled<fork::Arguments>),
    Resume(Labelled<resume::Arguments>),
    Redact(redact::Arguments),
    Pack(pack::Arguments),
    Import(Labelled<import::Arguments>),
    Export(export::Arguments),
    Push(push::Arguments),
    Pull(pull::Arguments),
    Prune(prune::Arguments),
    Key(key::Arguments),
    Ledger(ledger::Arguments),
    Completions(completions::Arguments),
    Man(man::Arguments),
    TestServer(test_server::Arguments),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Demo(arguments) => demo::run(arguments),
            Self::Init(arguments) => init::run(arguments),
            Self::Doctor(arguments) => doctor::run(arguments),
            Self::Run(arguments) => run::run(arguments.apply()?),
            Self::Call(arguments) => call::run(arguments.apply()?),
            Self::Serve(arguments) => serve::run(arguments.apply()?),
            Self::Record(arguments) => record::run(arguments.apply()?),
            Self::Mcp(arguments) => mcp::run(arguments.apply()?),
            Self::Verify(arguments) => verify::run(arguments),
            Self::Replay(arguments) => replay::run(arguments.apply()?),
            Self::Audit(arguments) => audit::run(arguments),
            Self::View(arguments) => view::run(arguments),
            Self::Log(arguments) => log::run(arguments),
            Self::Ls(arguments) => ls::run(arguments),
            Self::Search(arguments) => search::run(arguments),
            Self::Diff(arguments) => diff::run(arguments),
            Self::Changes(arguments) => changes::run(arguments),
            Self::Restore(arguments) => restore::run(arguments),
            Self::Fork(arguments) => fork::run(arguments.apply()?),
            Self::Resume(arguments) => resume::run(arguments.apply()?),
            Self::Redact(arguments) => redact::run(arguments),
            Self::Pack(arguments) => pack::run(arguments),
            Self::Import(arguments) => import::run(arguments.apply()?),
            Self::Export(arguments) => export::run(arguments),
            Self::Push(arguments) => push::run(arguments),
            Self::Pull(arguments) => pull::run(arguments),
            Self::Prune(arguments) => prune::run(arguments),
            Self::Key(arguments) => key::run(arguments),
            Self::Ledger(arguments) => ledger::run(arguments),
            Self::Completions(arguments) => completions::run(arguments),
            Self::Man(arguments) => man::run(arguments),
            Self::TestServer(arguments) => test_server::run(arguments),
        }
    }
}
