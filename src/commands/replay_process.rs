//! The part of `replay` that runs an outside command.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use verbatim_format::Home;
use verbatim_format::text::{count, inert_line};
use verbatim_recorder::process::sandboxed::{ChangeKind, ChangedFile, Sandbox};
use verbatim_recorder::process::{CommandLine, block_on};
use verbatim_replayer::process::{self, Miss, PRESETS, Report, Rules, Verdict};

use verbatim_egress::credentials;
use verbatim_replayer::suite::Test;

use super::replay_record;
use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::{files, journals, output};

/// The most missed calls that are shown. Later misses mostly follow from the first.
const SHOWN_MISSES: usize = 3;
/// The most changed files, and the most refused calls, that are shown.
const SHOWN_EFFECTS: usize = 20;
const IN_SANDBOX: &str = "The command ran in a sandbox with no network.";
const NO_SANDBOX: &str = "The command ran with --no-sandbox, so its file changes and other connections were real.";

#[derive(clap::Args)]
#[group(id = "process")]
#[command(next_help_heading = "With a command")]
pub struct Arguments {
    /// Let this part of a request differ: a path such as '$.metadata.user_id', 'PATH ~ REGEX', 'uuids', 'timestamps', 'header NAME', 'order' or 'credentials'. May be repeated
    #[arg(long, value_name = "RULE")]
    ignore: Vec<String>,
    /// Take ignore rules from this file, one a line. May be repeated
    #[arg(long, value_name = "FILE")]
    ignore_file: Vec<PathBuf>,
    /// Take the ignore rules that come with Verbatim for this agent
    #[arg(long, value_name = "AGENT", requires = "command", value_parser = PRESETS.iter().map(|preset| preset.0).collect::<Vec<_>>())]
    ignore_preset: Vec<String>,
    #[command(flatten)]
    recording: replay_record::Arguments,
    /// Keep a recording although a call failed, as with status 401 or 500
    #[arg(long, requires = "recording")]
    keep_errors: bool,
    /// Keep what the command writes to this file or folder, which need not exist. May be repeated
    #[arg(long, value_name = "PATH", requires = "command")]
    writable: Vec<PathBuf>,
    /// Let the command change files and use the network for real
    #[arg(long, requires = "command")]
    no_sandbox: bool,
    /// Run this with no network, answer its calls from the journal, and throw its file changes away
    #[arg(last = true, conflicts_with = "shard", value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Arguments {
    pub fn is_given(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn rules(&self) -> Result<Rules> {
        let mut rules = Rules::default();
        for (_, text) in PRESETS.iter().filter(|(name, _)| self.ignore_preset.iter().any(|wanted| wanted == name)) {
            rules.add_lines(text)?;
        }
        for path in &self.ignore_file {
            let text = files::read_small(path)?;
            rules.add_lines(&text).with_context(|| format!("in {}", path.display()))?;
        }
        self.ignore.iter().try_for_each(|rule| rules.add(rule))?;
        Ok(rules)
    }
}

pub fn run(arguments: Arguments, names: &[PathBuf], trust: &TrustArguments, json: bool) -> Result<Exit> {
    let [name] = names else { bail!("a command is replayed against one journal, but {} were named", names.len()) };
    let rules = arguments.rules()?;
    let line = CommandLine(arguments.command);
    let home = Home::from_environment()?;
    let test = Test {
        journal: name.clone(),
        mode: arguments.recording.mode(),
        words: line.words(),
        rules: rules.clone(),
        keeps_errors: arguments.keep_errors,
        credentials: credentials::of_this_process(&line.words()),
    };
    if test.is_live()? {
        return replay_record::run(test, &line, trust, json);
    }
    let path = home.find_journal(name)?;
    let journal = journals::load(&path)?;
    let keys = trust.trust(&home)?;
    let sandbox = (!arguments.no_sandbox).then_some(Sandbox { home, writable: arguments.writable });
    let report = block_on(process::replay(journal, &keys, trust.is_given(), rules, &line, sandbox.as_ref()))??;
    if json {
        output::print_report(&path, &report)?;
    } else {
        // The report goes to stderr, because the replayed command writes to stdout.
        output::note(describe(&path, &report));
    }
    Ok(match report.verdict {
        Verdict::Matched => Exit::Forwarded(report.status.unwrap_or_default()),
        verdict => verdict.into(),
    })
}

fn describe(path: &Path, report: &Report) -> String {
    let mut lines = vec![output::headline(report.verdict.into_str(), path)];
    let Some(status) = report.status else {
        lines.extend(report.reason.as_deref().map(|reason| inert_line(reason).into_owned()));
        return format!("{}\n  The command was not run.", lines.join("\n  "));
    };
    lines.extend(describe_calls(report));
    lines.extend(describe_changes(&report.changes));
    lines.extend(report.ignore.iter().map(|rule| format!("ignoring {}", inert_line(rule))));
    if let Some(earlier) = report.recorded_status.filter(|earlier| *earlier != u64::from(status)) {
        lines.push(format!("the command exited with {status}, and with {earlier} when it was recorded"));
    }
    if !report.trusted {
        lines.push("the journal's signer is not trusted".into());
    }
    lines.push(if report.sandbox { IN_SANDBOX } else { NO_SANDBOX }.into());
    lines.join("\n  ")
}

/// The lines of a report that tell how the calls compared.
pub fn describe_calls(report: &Report) -> Vec<String> {
    let mut lines = Vec::from_iter(report.reason.as_deref().map(|reason| inert_line(reason).into_owned()));
    let recorded = count(report.recorded_calls, "recorded call");
    lines.push(format!("{} of {recorded} made again, compared outwardly", report.answered_calls));
    lines.extend(describe_misses(&report.misses));
    lines.extend(
        report
            .unused
            .iter()
            .map(|unused| format!("step {} was never asked for: {}", unused.step, inert_line(&unused.call))),
    );
    let unlisted = [
        (report.missed_calls - report.misses.len().min(SHOWN_MISSES) as u64, "more missed call"),
        (report.recorded_calls - report.answered_calls - report.unused.len() as u64, "more unused call"),
    ];
    lines.extend(
        unlisted.iter().filter(|(more, _)| *more > 0).map(|(more, noun)| format!("and {}", count(*more, noun))),
    );
    lines.extend(describe_refusals(report));
    lines
}

pub fn describe_misses(misses: &[Miss]) -> Vec<String> {
    misses.iter().take(SHOWN_MISSES).map(|miss| miss.to_string().replace('\n', "\n  ")).collect()
}

fn describe_refusals(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    let mut unlisted = report.refused_calls;
    for refused in report.refused.iter().take(SHOWN_EFFECTS) {
        let times = if refused.count > 1 { format!(", {} times", refused.count) } else { String::new() };
        lines.push(format!("refused: {}{times}", inert_line(&refused.call)));
        unlisted -= refused.count;
    }
    lines.extend((unlisted > 0).then(|| format!("and {}", count(unlisted, "more refused call"))));
    lines
}

fn describe_changes(changes: &[ChangedFile]) -> Vec<String> {
    let folder = std::env::current_dir().unwrap_or_default();
    let thrown_away = changes.iter().filter(|changed| !changed.kept && changed.change != ChangeKind::Modified);
    let thrown_away: HashSet<_> = thrown_away.map(|changed| &*changed.path).collect();
    // A folder that is new or gone stands for all that is in it.
    let is_implied = |changed: &ChangedFile| changed.path.parent().is_some_and(|parent| thrown_away.contains(parent));
    let mut sorted: Vec<_> = changes.iter().filter(|changed| changed.kept || !is_implied(changed)).collect();
    // Agents write many files in their home, which matter less than those of the project.
    sorted.sort_by_key(|changed| (!changed.path.starts_with(&folder), changed.kept));
    let describe = |changed: &ChangedFile| {
        let fate = if changed.kept { "kept" } else { "thrown away" };
        let path = changed.path.strip_prefix(&folder).unwrap_or(&changed.path).to_string_lossy();
        format!("{fate}: {} {}", <&str>::from(changed.change), inert_line(&path))
    };
    let mut lines: Vec<_> = sorted.into_iter().take(SHOWN_EFFECTS).map(describe).collect();
    let unlisted = (changes.len() - lines.len()) as u64;
    lines.extend((unlisted > 0).then(|| format!("and {}, which --json lists", count(unlisted, "more file change"))));
    lines
}
