use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use verbatim_format::text::count;
use verbatim_format::{Home, Origin, Trust};
use verbatim_recorder::Engine;
use verbatim_recorder::registry::Reference;
use verbatim_recorder::spec::LimitChanges;
use verbatim_replayer::component::{self, Options, Verdict};
use verbatim_replayer::contained;

use super::replay_junit::JunitFile;
use super::{replay_contained, replay_process};
use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::journals::{self, JournalArguments, JournalSource};
use crate::{error, output, sessions};

/// Execute the components, or a command, again against the recorded answers
///
/// Components get nothing but the journal: no folder, store, network or key. The command of a contained session runs in
/// a sandbox, on a copy of its first snapshot and with no network. Many journals are replayed in parallel.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  verbatim replay incident.vbj
  verbatim replay tests/journals --with files=target/files.wasm --junit replay.xml
  verbatim replay run.vbj -- python agent.py
  verbatim replay tests/refund.vbj --record-changed -- node agent.mjs")]
pub struct Arguments {
    #[command(flatten)]
    journals: JournalArguments,
    /// Run this build in place of the recorded component, and compare what it does outwardly. It is a file or an oci://
    /// reference. May be repeated
    #[arg(long, value_name = "NAME=FILE.wasm", value_parser = parse_replacement, conflicts_with = "command")]
    with: Vec<(String, Build)>,
    /// Execute only the tool call or run that holds this step
    #[arg(long, value_name = "N", conflicts_with = "command")]
    step: Option<u64>,
    /// The most that a journal may give its components, such as memory=2GiB, fuel=…, or time=1h. May be repeated
    #[arg(long, value_name = "NAME=VALUE", conflicts_with = "command")]
    limit: Vec<LimitChanges>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    junit: Option<PathBuf>,
    /// Leave likely secrets unmasked in the JUnit file
    #[arg(long, requires = "junit")]
    keep_secrets: bool,
    #[command(flatten)]
    trust: TrustArguments,
    /// Print one JSON object a journal
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    contained: replay_contained::Arguments,
    #[command(flatten)]
    process: replay_process::Arguments,
}

/// The result of replaying one journal.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Report {
    Components(component::Report),
    Contained(contained::Report),
}

impl Report {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Components(report) => report.verdict,
            Self::Contained(report) => report.verdict,
        }
    }

    pub fn describe(&self, journal: &Path) -> String {
        match self {
            Self::Components(report) => report.describe(journal),
            Self::Contained(report) => report.describe(journal),
        }
    }
}

/// Where the code for `--with` is.
#[derive(Clone)]
enum Build {
    File(PathBuf),
    Registry(Reference),
}

fn parse_replacement(text: &str) -> Result<(String, Build), String> {
    let (name, code) = text.split_once('=').ok_or("write NAME=FILE.wasm, with the component's name in the journal")?;
    let is_reference = code.starts_with(Reference::SCHEME);
    Ok((name.into(), if is_reference { Build::Registry(code.parse()?) } else { Build::File(code.into()) }))
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    if arguments.process.is_given() {
        return replay_process::run(arguments.process, arguments.journals.local()?, &arguments.trust, arguments.json);
    }
    let mut junit = arguments.junit.map(|path| JunitFile::new(path, arguments.keep_secrets)).transpose()?;
    let home = Home::from_environment()?;
    let engine = sessions::engine(&home)?;
    let trust = arguments.trust.trust(&home)?;
    let mut options = Options { step: arguments.step, needs_trust: arguments.trust.is_given(), ..Options::default() };
    options.masks_secrets = junit.is_some() && !arguments.keep_secrets;
    options.ceiling = arguments.limit.iter().fold(options.ceiling, |limits, change| change.apply(limits));
    for (name, build) in &arguments.with {
        let path = match build {
            Build::File(path) => path.clone(),
            Build::Registry(reference) => sessions::pull(&home, reference)?.path,
        };
        options.replace(&engine, name, &path)?;
    }
    let spec = arguments.contained.spec()?;
    let for_contained = contained::Options {
        home: &home,
        spec: spec.as_ref(),
        ignore: &arguments.process.rules()?.texts(),
        limits: &arguments.limit,
        needs_trust: options.needs_trust,
        masks_secrets: options.masks_secrets,
    };

    let (sources, mut exit) = arguments.journals.select(&home);
    let mut verdicts = BTreeMap::<_, u64>::new();
    if let Some(junit) = junit.as_mut().filter(|_| exit != Exit::Yes) {
        junit.add("the journals that were named", &Err(anyhow::anyhow!("some cannot be found")), Duration::ZERO);
    }
    let mut without_rules = 0;
    let progress = output::count_progress("Replaying");
    progress.set_length(sources.len() as u64);
    run_in_parallel(
        &sources,
        |source| replay_one(source, &engine, &trust, &options, &for_contained),
        |source, report, time| {
            progress.inc(1);
            without_rules += u64::from(matches!(report, Ok(Report::Components(_))));
            if let Some(junit) = &mut junit {
                junit.add(&source.name.to_string_lossy(), &report, time);
            }
            *verdicts.entry(report.as_ref().map_or("unreadable", |report| report.verdict().into_str())).or_default() +=
                1;
            let status = progress.suspend(|| match report {
                Ok(report) if arguments.json => {
                    output::print_report(&source.name, &report).map(|()| report.verdict().into())
                }
                Ok(report) => output::print(report.describe(&source.name)).map(|()| report.verdict().into()),
                Err(error) => Ok(error::report(&error)),
            })?;
            exit = exit.max(status);
            Ok(())
        },
    )?;
    drop(progress);
    if without_rules > 0 && !for_contained.ignore.is_empty() {
        output::note(format!(
            "warning: the ignore rules were not used for {}; they apply to a contained session or a command, and never \
             to components",
            count(without_rules, "journal")
        ));
    }
    if sources.len() > 1 {
        let tally: Vec<_> = verdicts.iter().map(|(verdict, number)| format!("{number} {verdict}")).collect();
        output::note(format!("{}: {}", count(sources.len() as u64, "journal"), tally.join(", ")));
    }
    junit.map_or(Ok(()), JunitFile::write)?;
    Ok(exit)
}

fn replay_one(
    source: &JournalSource,
    engine: &Engine,
    trust: &Trust,
    options: &Options,
    for_contained: &contained::Options,
) -> Result<Report> {
    let copy = source.fetch()?;
    let journal = Arc::new(journals::load(copy.as_deref().unwrap_or(&source.name))?);
    source.fetch_components(&journal, for_contained.home)?;
    let checked = journal.report(trust);
    // With these options it is the components among its tools that are replayed.
    let is_for_components = options.step.is_some() || !options.replacements.is_empty();
    if checked.origin == Some(Origin::Contained) && !is_for_components {
        return replay_contained::replay(&journal, &checked, for_contained).map(Report::Contained);
    }
    Ok(Report::Components(component::replay(engine, &journal, &checked, options, |_| {})))
}

/// Does the work on every core, and reports the results in the order of `sources`.
///
/// It starts its own threads, because rayon's pool must stay free to compile components.
fn run_in_parallel<T: Send>(
    sources: &[JournalSource],
    work: impl Fn(&JournalSource) -> T + Sync,
    mut report: impl FnMut(&JournalSource, T, Duration) -> std::io::Result<()>,
) -> std::io::Result<()> {
    let queue = Mutex::new(sources.iter().enumerate());
    let (sender, finished) = mpsc::channel();
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for sender in std::iter::repeat_n(sender, std::thread::available_parallelism().map_or(1, usize::from)) {
            let next = &next;
            let work = &work;
            scope.spawn(move || {
                std::iter::from_fn(next).try_for_each(|(position, source)| {
                    let began = Instant::now();
                    sender.send((position, (work(source), began.elapsed()))).map_err(drop)
                })
            });
        }
        let mut waiting = BTreeMap::new();
        let mut due = 0;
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
