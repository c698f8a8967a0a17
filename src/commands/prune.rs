//! `verbatim prune`: retires sessions and frees what only they needed.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use verbatim_archive::prune::{self, PruneReport, RetiredSession, Selection};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, UserError};
use verbatim_inspect::view::{self, Filter};

use crate::exit::Exit;
use crate::output;

/// Retire sessions, and free the stored files and components that no other session needs
///
/// The retirement is signed into the ledger first, so that `ledger verify` tells it from a deletion. A journal that was
/// written with -o is no longer listed, and its file stays. With no selection, no session is retired.
#[derive(clap::Args)]
#[command(after_help = "\
It exits with 3 if a session had to be kept or something could not be freed, and says why.

Example: verbatim prune --older-than 30d --dry-run")]
pub struct Arguments {
    /// Retire these sessions, even if their journals are gone or damaged
    #[arg(value_name = "JOURNAL", conflicts_with_all = ["older_than", "filter"])]
    names: Vec<PathBuf>,
    /// Retire the sessions that ended at least this long ago, such as 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Retire the sessions that `verbatim ls` lists for this filter. With --older-than, both must hold
    #[arg(long, value_name = "FILTER", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Also retire every session whose journal is gone
    #[arg(long)]
    missing: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { names, older_than, filter, missing, dry_run, json } = arguments;
    let filter = filter.as_deref().map(Filter::parse).transpose()?;
    ensure!(
        !filter.as_ref().is_some_and(Filter::is_empty),
        UserError::new("the filter is empty", "to retire every session, pass --older-than 0s")
    );
    let selection = Selection { names, older_than, filter, missing };
    let bar = output::count_progress("");
    let report = prune::prune(&Home::from_environment()?, &selection, dry_run, &|action, done, total| {
        bar.set_message(action);
        bar.set_length(total);
        bar.set_position(done);
    });
    drop(bar);
    let report = report?;
    if json {
        output::print_json(&report)?;
    } else {
        output::print(describe(&report))?;
    }
    if selection.is_empty() {
        output::note("To retire sessions, name them or pass --older-than, --filter or --missing.");
    }
    Ok(if report.kept.is_empty() && report.not_freed.is_empty() { Exit::Yes } else { Exit::Unproven })
}

fn describe(report: &PruneReport) -> String {
    let PruneReport { dry_run, retired, kept, freed, not_freed } = report;
    let verb = if *dry_run { "would retire" } else { "retired" };
    let mut lines: Vec<_> = retired.iter().map(|session| format!("{verb}  {}", describe_session(session))).collect();
    lines.extend(kept.iter().map(|kept| format!("kept  session {}: {}", kept.session, inert_line(&kept.cause))));
    lines.extend(not_freed.iter().map(|cause| inert_line(cause).into_owned()));
    let sessions = count(retired.len() as u64, "session");
    let bytes = HumanBytes(retired.iter().map(|session| session.bytes).sum::<u64>() + freed.bytes);
    let stored = format!("{} and {}", count(freed.contents, "stored file"), count(freed.components, "component"));
    lines.push(match dry_run {
        true => format!("Would retire {sessions} and free {bytes}, with {stored}"),
        false => format!("Retired {sessions} and freed {bytes}, with {stored}"),
    });
    lines.join("\n")
}

fn describe_session(retired: &RetiredSession) -> String {
    let mut text = format!("session {}", retired.retirement.session);
    if let Some((time, name)) = retired.time.zip(retired.name.as_ref()) {
        text += &format!("  {}  {}", time.to_seconds(), view::one_line(name, 48));
    }
    if retired.retirement.was_lost {
        text += "\n  its journal was already gone, damaged or changed";
    }
    if retired.file_stays {
        text += &format!(
            "\n  the file {} stays, but the home keeps nothing for this session",
            inert_line(&retired.journal)
        );
    }
    text
}
