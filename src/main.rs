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
use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue, ErrorKind};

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
    let arguments = Arguments::try_parse().unwrap_or_else(|error| with_tip(error).exit());
    arguments.command.run().unwrap_or_else(|error| error::report(&error)).into()
}

/// Adds the next step for common mistakes that clap only calls an unexpected argument.
fn with_tip(mut error: clap::Error) -> clap::Error {
    let word = match error.get(ContextKind::InvalidArg) {
        Some(ContextValue::String(word)) if error.kind() == ErrorKind::UnknownArgument => word.clone(),
        _ => return error,
    };
    let command = std::env::args_os().nth(1).unwrap_or_default();
    let tip = match command.to_str() {
        Some("record") if word.ends_with(".toml") => "name a spec with '--spec'",
        Some("record" | "mcp") if !word.starts_with('-') => {
            "put '--' before the program, and Verbatim's options before that"
        }
        Some("run") if word == "--preset" => "a preset is for 'verbatim record'",
        _ => return error,
    };
    error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![StyledStr::from(tip)]));
    error
}
