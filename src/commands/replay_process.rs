//! The part of `replay` that runs an outside command.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, UserError};
use verbatim_recorder::process::{CommandLine, Purpose, block_on};
use verbatim_replayer::process::{self, PRESETS, Report, Rules, Verdict};

use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::policy::PolicyArguments;
use crate::{files, journals, output};

/// The most missed calls that are shown. Later misses mostly follow from the first.
const SHOWN_MISSES: usize = 3;
const RAN_AGAIN: &str =
    "Only model and MCP calls came from the journal. Tools inside the command's own process ran for real.";

#[derive(clap::Args)]
#[group(id = "process")]
#[command(next_help_heading = "With a command")]
pub struct Arguments {
    /// Let this part of a request differ: a path such as '$.metadata.user_id', 'PATH ~ REGEX', 'header NAME', 'order' or 'credentials'. May be repeated
    #[arg(long, value_name = "RULE", requires = "command")]
    ignore: Vec<String>,
    /// Take ignore rules from this file, one a line. May be repeated
    #[arg(long, value_name = "FILE", requires = "command")]
    ignore_file: Vec<PathBuf>,
    /// Take the ignore rules that come with Verbatim for this agent
    #[arg(long, value_name = "AGENT", requires = "command", value_parser = PRESETS.iter().map(|preset| preset.0).collect::<Vec<_>>())]
    ignore_preset: Vec<String>,
    /// Record the command if the journal's file does not exist, unless the variable CI is set
    #[arg(long, requires = "command")]
    record_if_missing: bool,
    /// Run this, and answer its model and MCP calls from the journal. Tools inside its own process do run again
    #[arg(last = true, conflicts_with = "shard", value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Arguments {
    pub fn is_given(&self) -> bool {
        !self.command.is_empty()
    }

    fn rules(&self) -> Result<Rules> {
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
    if arguments.record_if_missing && !name.try_exists().with_context(files::cannot_read(name))? {
        return record(name, &line);
    }
    let home = Home::from_environment()?;
    let path = home.find_journal(name)?;
    let journal = journals::load(&path)?;
    let report = block_on(process::replay(journal, &trust.trust(&home)?, trust.is_given(), rules, &line))??;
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

/// Records the journal that `--record-if-missing` did not find.
fn record(path: &Path, line: &CommandLine) -> Result<Exit> {
    PolicyArguments::default().refuse_observed("record the journal where no policy applies")?;
    ensure!(
        std::env::var_os("CI").is_none_or(|value| value.is_empty()),
        UserError::new(
            format!("{} does not exist, and nothing is recorded while CI is set", path.display()),
            "record it on your own machine and commit it"
        )
    );
    let folder = verbatim_format::os::folder_of(path);
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let status = super::record::record(Some(path), line, Purpose::TestSuite)?;
    if status != 0 {
        output::note("The command failed, and the next run will replay that. Remove the journal to record again.");
    }
    Ok(Exit::Forwarded(status))
}

fn describe(path: &Path, report: &Report) -> String {
    let mut lines = vec![output::headline(report.verdict.into_str(), path)];
    lines.extend(report.reason.as_deref().map(|reason| inert_line(reason).into_owned()));
    let Some(status) = report.status else { return format!("{}\n  The command was not run.", lines.join("\n  ")) };
    let recorded = count(report.recorded_calls, "recorded call");
    lines.push(format!("{} of {recorded} made again, compared outwardly", report.answered_calls));
    lines.extend(report.misses.iter().take(SHOWN_MISSES).map(|miss| miss.to_string().replace('\n', "\n  ")));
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
    lines.extend(report.ignore.iter().map(|rule| format!("ignoring {}", inert_line(rule))));
    if let Some(earlier) = report.recorded_status.filter(|earlier| *earlier != u64::from(status)) {
        lines.push(format!("the command exited with {status}, and with {earlier} when it was recorded"));
    }
    if !report.trusted {
        lines.push("the journal's signer is not trusted".into());
    }
    lines.push(RAN_AGAIN.into());
    lines.join("\n  ")
}
