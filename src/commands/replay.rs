use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use verbatim_format::text::{count, inert, inert_line};
use verbatim_format::{Home, Trust};
use verbatim_recorder::Engine;
use verbatim_recorder::spec::LimitChanges;
use verbatim_replayer::component::{self, Options, Report, Verdict};

use super::replay_process;
use crate::exit::Exit;
use crate::journals::{self, JournalArguments, Source, TrustArguments};
use crate::{output, sessions};

/// Execute the components, or a command, again against the recorded answers
///
/// Components get nothing but the journal: no folder, store, network or key. Many journals are replayed in parallel.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  verbatim replay incident.vbj
  verbatim replay tests/journals --with files=target/files.wasm --junit replay.xml
  verbatim replay run.vbj -- python agent.py")]
pub struct Arguments {
    #[command(flatten)]
    journals: JournalArguments,
    /// Run this build in place of the recorded component, and compare what it does outwardly. May be repeated
    #[arg(long, value_name = "NAME=FILE.wasm", value_parser = replacement, conflicts_with = "command")]
    with: Vec<(String, PathBuf)>,
    /// Execute only the tool call or run that holds this step
    #[arg(long, value_name = "N", conflicts_with = "command")]
    step: Option<u64>,
    /// The most that a journal may give its components, such as memory=2GiB, fuel=…, or time=1h. May be repeated
    #[arg(long, value_name = "NAME=VALUE", conflicts_with = "command")]
    limit: Vec<LimitChanges>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustArguments,
    /// Print one JSON object a journal
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    process: replay_process::Arguments,
}

fn replacement(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("write NAME=FILE.wasm, with the component's name in the journal")?;
    Ok((name.into(), path.into()))
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    if arguments.process.is_given() {
        return replay_process::run(arguments.process, arguments.journals.local()?, &arguments.trust, arguments.json);
    }
    arguments.junit.as_deref().map_or(Ok(()), journals::check_replaceable)?;
    let home = Home::from_environment()?;
    let (engine, trust) = (sessions::engine(&home)?, arguments.trust.trust(&home)?);
    let mut options = Options { step: arguments.step, needs_trust: arguments.trust.is_given(), ..Options::default() };
    options.ceiling = arguments.limit.iter().fold(options.ceiling, |limits, change| change.apply(limits));
    arguments.with.iter().try_for_each(|(name, path)| options.replace(&engine, name, path))?;

    let (sources, mut exit) = arguments.journals.select(&home);
    let (mut suite, mut verdicts) = (TestSuite::new("verbatim replay"), BTreeMap::<_, u64>::new());
    if exit != Exit::Yes {
        suite.add_test_case(test_case(
            "the journals that were named",
            &Err(anyhow::anyhow!("some cannot be found")),
            Duration::ZERO,
        ));
    }
    let progress = output::count_progress("Replaying");
    progress.set_length(sources.len() as u64);
    in_order(
        &sources,
        |source| replay_one(source, &home, &engine, &trust, &options),
        |source, report, time| {
            progress.inc(1);
            suite.add_test_case(test_case(&source.name.to_string_lossy(), &report, time));
            *verdicts.entry(report.as_ref().map_or("unreadable", |report| report.verdict.into_str())).or_default() += 1;
            exit = exit.max(report.as_ref().map_or(Exit::CouldNotRun, |report| report.verdict.into()));
            progress.suspend(|| match report {
                Ok(report) if arguments.json => output::print_report(&source.name, &report),
                Ok(report) => output::print(report.describe(&source.name)),
                Err(error) => {
                    output::report_error(&error);
                    Ok(())
                }
            })
        },
    )?;
    drop(progress);
    if sources.len() > 1 {
        let tally: Vec<_> = verdicts.iter().map(|(verdict, number)| format!("{number} {verdict}")).collect();
        output::note(format!("{}: {}", count(sources.len() as u64, "journal"), tally.join(", ")));
    }
    if let Some(path) = &arguments.junit {
        let xml = quick_junit::Report::new("verbatim replay").add_test_suite(suite).to_string()?;
        std::fs::write(path, xml).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(exit)
}

fn replay_one(source: &Source, home: &Home, engine: &Engine, trust: &Trust, options: &Options) -> Result<Report> {
    let copy = source.fetch()?;
    let journal = Arc::new(journals::load(copy.as_deref().unwrap_or(&source.name))?);
    source.fetch_components(&journal, home)?;
    Ok(component::replay(engine, &journal, &journal.report(trust), options, |_| {}))
}

/// Works on every core, and reports in the order given. The threads are not rayon's, on which components are compiled.
fn in_order<T: Send>(
    sources: &[Source],
    work: impl Fn(&Source) -> T + Sync,
    mut report: impl FnMut(&Source, T, Duration) -> std::io::Result<()>,
) -> std::io::Result<()> {
    let (queue, (sender, finished)) = (Mutex::new(sources.iter().enumerate()), mpsc::channel());
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, std::thread::available_parallelism().map_or(1, usize::from)) {
            let (next, work) = (&next, &work);
            scope.spawn(move || {
                std::iter::from_fn(next).try_for_each(|(position, source)| {
                    let began = Instant::now();
                    sender.send((position, (work(source), began.elapsed()))).map_err(drop)
                })
            });
        }
        let (mut waiting, mut due) = (BTreeMap::new(), 0);
        for (position, result) in finished {
            waiting.insert(position, result);
            while let Some((result, time)) = waiting.remove(&due) {
                report(&sources[due], result, time)?;
                due += 1;
            }
        }
        Ok(())
    })
}

/// Only a match passes: what cannot be proven is an error, not a skipped test.
fn test_case(name: &str, report: &Result<Report>, time: Duration) -> TestCase {
    let failure = |kind, message: &str, description: String| {
        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(message).set_description(description);
        status
    };
    let status = match report {
        Ok(Report { verdict: Verdict::Matched, .. }) => TestCaseStatus::success(),
        Ok(report) => {
            let kind =
                if report.verdict == Verdict::Incomplete { NonSuccessKind::Error } else { NonSuccessKind::Failure };
            failure(kind, report.verdict.into_str(), report.describe(name.as_ref()))
        }
        Err(error) => failure(NonSuccessKind::Error, "could not run", inert(&format!("{error:#}")).into()),
    };
    let mut case = TestCase::new(&*inert_line(name), status);
    case.set_classname("verbatim.replay").set_time(time);
    case
}
