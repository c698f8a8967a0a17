use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use rayon::prelude::*;
use verbatim_archive::catalogue::{self, ListedSession, ListingSource, SessionListing};
use verbatim_archive::search;
use verbatim_format::text::{inert_json, inert_line};
use verbatim_format::{EndReason, Home};
use verbatim_inspect::view::{self, Filter, Summary};

use crate::arguments::FilterArguments;
use crate::exit::Exit;
use crate::{error, journals, output};

const DEFAULT_ROWS: usize = 20;
/// This many lines of JSON are made at a time, on every core.
const JSON_BATCH: usize = 2000;
const SHORT_ID_LENGTH: usize = 12;

/// List the sessions of this home, newest first
#[derive(clap::Args)]
#[command(after_help = "\
The filter is that of `verbatim log`. A session is listed if one of its steps matches.

Example: verbatim ls 'since:2d outcome:denied'")]
pub struct Arguments {
    #[command(flatten)]
    filter: FilterArguments,
    /// List at most this many [default: 20, or all with --json]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,
    /// List them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print one JSON object a session
    #[arg(long)]
    json: bool,
}

/// One line of JSON output.
#[derive(serde::Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let filter = arguments.filter.parse()?;
    let SessionListing { mut sessions, .. } = list(&Home::from_environment()?, &filter, ListingSource::Catalogue)?;
    let limit = arguments.limit.unwrap_or(if arguments.all || arguments.json { usize::MAX } else { DEFAULT_ROWS });
    if !catalogue::is_about_sessions(&filter) {
        sessions = keep_matching(sessions, &filter, limit.saturating_add(1));
    }
    let has_more = sessions.len() > limit;
    sessions.truncate(limit);
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    if arguments.json {
        let line = |session: &ListedSession| {
            let row = Row { summary: &session.summary, labels: session.labels() };
            inert_json(&output::JournalReport::new(&session.path, &row))
        };
        for batch in sessions.chunks(JSON_BATCH) {
            batch.par_iter().map(line).collect::<Vec<_>>().iter().try_for_each(|line| writeln!(out, "{line}"))?;
        }
    } else if !sessions.is_empty() {
        write_table(&mut out, &sessions)?;
    } else if !has_more {
        output::note(if filter.is_empty() { "no sessions yet; try `verbatim demo`" } else { "no session matches" });
    }
    out.flush()?;
    if has_more && arguments.limit.is_none() {
        output::note(format!("these are the newest {limit}; --all lists the rest"));
    }
    Ok(Exit::Yes)
}

/// Lists the home's sessions with a progress bar, and notes the journals that are unreadable or out of reach.
pub fn list(home: &Home, filter: &Filter, source: ListingSource) -> Result<SessionListing> {
    let progress = output::count_progress("Reading journals");
    let listing = catalogue::list(home, filter, source, |done, total| {
        progress.set_length(total);
        progress.set_position(done);
    })?;
    drop(progress);
    for (path, cause) in &listing.unreadable {
        output::note(format!("cannot read {}: {}", inert_line(&path.to_string_lossy()), inert_line(cause)));
    }
    journals::note_missing(&listing.missing);
    Ok(listing)
}

/// Keeps the first `wanted` sessions in which a step really matches. The catalogue can only rule sessions out.
fn keep_matching(candidates: Vec<ListedSession>, filter: &Filter, wanted: usize) -> Vec<ListedSession> {
    let paths: Vec<_> = candidates.iter().map(|session| session.path.clone()).collect();
    let confirmed = candidates.into_iter().zip(search::each(&paths, filter)).filter_map(|(session, searched)| {
        let searched = searched.map_err(|error| error::report(&error.context(session.path.display().to_string())));
        searched.is_ok_and(|searched| searched.has_hits()).then_some(session)
    });
    confirmed.take(wanted).collect()
}

fn cells(summary: &Summary) -> [String; 9] {
    [
        summary.session.to_string()[..SHORT_ID_LENGTH].into(),
        summary.time.to_seconds(),
        view::one_line(&summary.name, 24),
        summary.origin.into_str().into(),
        match summary.end {
            Some(EndReason::Completed) => view::duration(summary.duration_us),
            Some(EndReason::Failed) => "failed".into(),
            Some(EndReason::Interrupted) => "interrupted".into(),
            None => "no end".into(),
        },
        summary.model_calls.to_string(),
        summary.tool_calls.to_string(),
        summary.usage.input_tokens.saturating_add(summary.usage.output_tokens).to_string(),
        summary.refusals.to_string(),
    ]
}

fn write_table(out: &mut impl Write, sessions: &[ListedSession]) -> io::Result<()> {
    let heading = ["SESSION", "BEGAN (UTC)", "NAME", "ORIGIN", "TOOK", "MODEL", "TOOLS", "TOKENS", "REFUSED"];
    let rows: Vec<_> = std::iter::once(heading.map(String::from))
        .chain(sessions.iter().map(|session| cells(&session.summary)))
        .collect();
    let widths: [usize; 9] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max));
    let prompts =
        sessions.iter().map(|session| view::one_line(&catalogue::prompt(&session.path).unwrap_or_default(), 48));
    for (row, prompt) in rows.iter().zip(std::iter::once("PROMPT".into()).chain(prompts)) {
        let padded = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| match column {
            ..4 => format!("{cell:width$}  "),
            _ => format!("{cell:>width$}  "),
        });
        writeln!(out, "{}", padded.chain([prompt]).collect::<String>().trim_end())?;
    }
    Ok(())
}
