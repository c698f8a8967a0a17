use std::path::PathBuf;

use anyhow::{Context, Result};
use verbatim_format::text::inert_line;
use verbatim_format::{Home, Report};
use verbatim_inspect::redact::{self, AttachedComponent, MatchedBody};
use verbatim_inspect::view::byte_size;

use super::verify;
use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::{journals, output, secrets};

/// Write a copy of a journal with all its components inside, so that it replays on another machine
#[derive(clap::Args)]
#[command(after_help = "\
It warns of what looks like a secret. To erase anything, redact the packed copy.

Example: verbatim pack last -o incident.vbj")]
pub struct Arguments {
    /// The original, which is left as it is
    #[arg(value_name = "JOURNAL")]
    journal: PathBuf,
    /// The copy, which must not exist yet
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    trust: TrustArguments,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct PackReport {
    #[serde(flatten)]
    report: Report,
    added: Vec<AttachedComponent>,
    likely_secrets: Vec<MatchedBody>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let trust = arguments.trust.trust(&home)?;
    let path = home.find_journal(&arguments.journal)?;
    let copy = arguments.output;
    let (report, added) = redact::pack(&journals::load(&path)?, &copy, &trust, |digest| home.component(digest))
        .with_context(|| format!("cannot pack {}", path.display()))?;
    if !added.is_empty() && !report.erasures.is_empty() {
        output::note("warning: the added components were not searched for what was erased; redact this copy again");
    }
    // The copy is scanned, since a component can hold a secret too.
    let likely_secrets = secrets::warn_of_secrets(&journals::load(&copy)?)?;
    if arguments.json {
        output::print_report(&copy, &PackReport { report, added, likely_secrets })?;
        return Ok(Exit::Yes);
    }
    for AttachedComponent { component, bytes, .. } in &added {
        output::print(format!("Added {} ({})", inert_line(component), byte_size(*bytes)))?;
    }
    if added.is_empty() {
        output::print("No component had to be added")?;
    }
    output::print(verify::describe(&copy, &report))?;
    Ok(Exit::Yes)
}
