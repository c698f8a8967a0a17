use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use verbatim_archive::catalogue::ListingSource;
use verbatim_archive::search::{self, JournalSearch};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{ErrorKind, Home, SessionId, Trust, Verdict};
use verbatim_inspect::view::{self, Description, Filter, Matches, Time, View};

use super::{log, ls};
use crate::arguments::{FilterArguments, TrustArguments};
use crate::exit::Exit;
use crate::{error, journals, output};

/// The most hits that are shown for one session.
const SHOWN_HITS: u64 = 8;

/// Find the steps that match a filter, in every session of this home
#[derive(clap::Args)]
#[command(after_help = "\
The filter is that of `verbatim log`: text, and terms such as host:, path:, tool:, outcome: and since:.
Exit status: 0 found; 1 nothing found; 3 nothing found, but a journal was out of reach or could not be searched to its end.

Example: verbatim search 'host:example.com outcome:denied'")]
pub struct Arguments {
    #[command(flatten)]
    filter: FilterArguments,
    /// Read every journal, instead of trusting the catalogue to say which cannot match
    #[arg(long)]
    verify: bool,
    /// Search this journal or folder instead of the home. May be repeated
    #[arg(long = "in", value_name = "JOURNAL")]
    journals: Vec<PathBuf>,
    /// Print one JSON object a step
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    trust: TrustArguments,
}

#[derive(Serialize)]
struct Hit<'a> {
    session: SessionId,
    name: &'a str,
    verdict: Verdict,
    /// The session that the step belongs to, if this one is a fork that only carries it.
    #[serde(skip_serializing_if = "Option::is_none")]
    ancestor: Option<SessionId>,
    #[serde(flatten)]
    step: Description,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let filter = arguments.filter.parse()?;
    ensure!(!filter.is_empty(), "give something to search for, such as a word or host:example.com");
    let home = Home::from_environment()?;
    let trust = arguments.trust.trust(&home)?;
    let (paths, mut is_complete): (Vec<_>, _) = if arguments.journals.is_empty() {
        let listing = ls::list(
            &home,
            &filter,
            if arguments.verify { ListingSource::Journals } else { ListingSource::Catalogue },
        )?;
        let is_complete = listing.unreadable.is_empty() && listing.missing.is_empty();
        (listing.sessions.into_iter().map(|session| session.path).collect(), is_complete)
    } else {
        let (paths, exit) = journals::find_all(&home, &arguments.journals)?;
        (paths, exit == Exit::Yes)
    };
    let progress = output::count_progress("Searching");
    progress.set_length(paths.len() as u64);
    let mut is_found = false;
    for (path, searched) in paths.iter().zip(search::each(&paths, &filter)) {
        let shown = searched.and_then(|searched| {
            is_found |= searched.has_hits();
            progress.suspend(|| print_hits(path, searched, &filter, &trust, arguments.json))
        });
        match shown.with_context(|| format!("cannot search all of {}", path.display())) {
            Err(error) if error::to_user_error(&error).kind == ErrorKind::ClosedPipe => return Err(error),
            Err(error) => {
                progress.suspend(|| error::report(&error));
                is_complete = false;
            }
            Ok(()) => {}
        }
        progress.inc(1);
    }
    drop(progress);
    if is_found {
        return Ok(Exit::Yes);
    }
    output::note(if is_complete { "no step matches" } else { "no step matches in what could be searched" });
    Ok(if is_complete { Exit::No } else { Exit::Unproven })
}

/// A line and an excerpt for each prompt and call that matches in a step, or else for the step.
fn hit_lines(
    view: &mut View,
    number: u64,
    matches: &Matches,
    filter: &Filter,
) -> Result<Vec<(String, Option<String>)>> {
    let mut step = view.describe(number)?;
    matches.narrow(&mut step);
    if (step.prompts.is_empty() && step.sub.is_empty()) || (matches.step && filter.phrases().next().is_none()) {
        return Ok(vec![(log::step_line(&step, None), search::excerpt(view, number, filter)?)]);
    }
    let mark = log::proof_mark(&step);
    let branch = step.branch.label().map(|label| format!(" ({label})")).unwrap_or_default();
    let prompts =
        step.prompts.iter().map(|prompt| (log::prompt_line(prompt), search::excerpt_of("prompt", prompt, filter)));
    let calls = step.sub.iter().map(|call| {
        let in_result = call.result.as_ref().and_then(|result| search::excerpt_of("result", result, filter));
        (
            log::call_line(call),
            in_result.or_else(|| search::excerpt_of("arguments", &call.arguments.to_string(), filter)),
        )
    });
    Ok(prompts.chain(calls).map(|(line, excerpt)| (format!("{mark}{line}{branch}"), excerpt)).collect())
}

/// Prints the hits in one journal. It fails if part of the journal could not be searched.
fn print_hits(path: &Path, mut searched: JournalSearch, filter: &Filter, trust: &Trust, is_json: bool) -> Result<()> {
    let report = searched.journal.report(trust);
    let start = searched.journal.start().context("it does not begin as a journal does")?;
    let width = report.steps.to_string().len();
    let mut hits = 0;
    searched.for_each_hit(|view, step, matches, ancestor| {
        hits += 1;
        if is_json {
            let hit = Hit {
                session: start.session,
                name: &start.name,
                verdict: report.verdict,
                ancestor,
                step: log::describe_matching(view, step, matches)?,
            };
            return Ok(output::print_report(path, &hit)?);
        }
        if hits == 1 {
            let name = view::one_line(&start.name, 60);
            let origin = report.origin.unwrap_or(start.origin).into_str();
            let began = Time(start.time).to_seconds();
            let verdict = report.verdict.into_str();
            output::print(format!("{}  {began}  {verdict}, {origin}  {name}", start.session))?;
            if path.file_stem().is_none_or(|stem| *stem != *start.session.to_string()) {
                output::print(format!("  in {}", inert_line(&path.to_string_lossy())))?;
            }
        }
        if hits <= SHOWN_HITS {
            let owner = ancestor.map(|session| format!("of the ancestor {session}: ")).unwrap_or_default();
            for (line, excerpt) in hit_lines(view, step, matches, filter)? {
                output::print(format!("  {step:>width$}  {owner}{line}"))?;
                if let Some(excerpt) = excerpt {
                    output::print(format!("  {:width$}    {excerpt}", ""))?;
                }
            }
        }
        Ok(())
    })?;
    if hits > SHOWN_HITS && !is_json {
        let flags = if start.parent.is_some() { " --full --all" } else { "" };
        output::print(format!("  and {}, which `verbatim log{flags}` lists", count(hits - SHOWN_HITS, "more step")))?;
    }
    match report.problem.filter(|_| report.verdict != Verdict::Unsealed) {
        Some(problem) => anyhow::bail!("it is {} after step {}", report.verdict.into_str(), problem.place.step),
        None if hits == 0 && !report.erasures.is_empty() => anyhow::bail!("part of it is erased"),
        None => Ok(()),
    }
}
