//! The command line. Commands parse arguments and print; the work is in the other crates.

mod arguments;
mod commands;
mod console;
mod error;
mod exit;
mod files;
mod folders;
mod journals;
mod keys;
mod output;
mod policy;
mod reports;
mod secrets;
mod sessions;
mod snapshots;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use clap::Parser;

/// A flight recorder for AI agents.
#[derive(Parser)]
#[command(
    name = "verbatim",
    version,
    after_help = "\
Start with: verbatim demo

JOURNAL is a .vbj file, a session id or the start of one, or `last`.
Exit status: 0 yes; 1 no; 2 could not run; 3 cannot be proven."
)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    Arguments::parse().command.run().unwrap_or_else(|error| error::report(&error)).into()
}
