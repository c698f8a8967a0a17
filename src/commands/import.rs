//! `verbatim import`: makes journals of other tools' logs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use serde_json::json;
use verbatim_archive::import::{self, Destination, Found, Imported, Importer, NotImportable, Outcome, Rejected};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{ErrorKind, Home, UserError};

use crate::exit::Exit;
use crate::{error, output};

const SHOWN_TYPES: usize = 6;

/// Make journals of coding agents' transcripts, VCR.py cassettes and OpenTelemetry traces
#[derive(clap::Args)]
#[command(after_help = "\
The format is told from the content. Such a journal proves only that nothing has changed since the import.

The home takes nothing twice, and a transcript that has grown supersedes its earlier import.

Example: verbatim import ~/.claude/projects")]
pub struct Arguments {
    /// Files or folders. With none, those of Claude Code, Codex and Gemini CLI
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write to this file or folder instead of the home, even what was imported before
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Print one JSON object a session, and one a file that is passed over
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { paths, output: journal, json } = arguments;
    let destination = destination(journal, &paths);
    let paths = if paths.is_empty() { agent_folders()? } else { paths };
    let home = Home::from_environment()?;
    let search = output::item_progress("Looking at files");
    let Found { inputs, rejected } = import::find(&paths, &mut || search.inc(1));
    drop(search);
    let is_one_file = matches!(destination, Destination::File(_));
    ensure!(
        !is_one_file || inputs.len() <= 1,
        UserError::new("-o names one journal", "import one file, or give -o a folder, as in `-o out/`")
    );
    let bar = match &inputs[..] {
        [input] => output::byte_progress("Importing", input.size()),
        _ => output::count_progress("Importing"),
    };
    let is_single = inputs.len() == 1;
    if !is_single {
        bar.set_length(inputs.len() as u64);
    }
    let mut reporter = Reporter::new(json, is_one_file, bar.clone());
    let mut importer = Importer::new(&home, destination);
    let import_all = || {
        rejected.into_iter().try_for_each(|rejected| reporter.reject(rejected))?;
        for input in &inputs {
            let mut progress = |bytes| bar.inc(if is_single { bytes } else { 0 });
            let imported =
                importer.import(input, &mut progress, &mut |imported| reporter.accept(&imported, input.is_named));
            if let Err(error) = imported {
                reporter.reject(Rejected { path: input.path().into(), is_named: input.is_named, error })?;
            }
            bar.inc(1);
        }
        anyhow::Ok(())
    };
    let imported = import_all();
    bar.finish_and_clear();
    importer.finish().and(imported)?;
    if !json && (inputs.len() > 1 || paths.iter().any(|path| path.is_dir())) {
        output::print(reporter.totals())?;
    }
    ensure!(!is_one_file || reporter.imported > 0 || reporter.failed > 0, "no file of a known format was found");
    Ok(reporter.exit)
}

/// `-o` means a folder if it is one or ends as one, or if there may be many journals and it is not named as one is.
fn destination(output: Option<PathBuf>, paths: &[PathBuf]) -> Destination {
    let Some(output) = output else { return Destination::Home };
    let may_be_many = !matches!(paths, [path] if !path.is_dir());
    let is_folder = output.is_dir()
        || output.to_string_lossy().ends_with('/')
        || may_be_many && output.extension().is_none_or(|extension| extension != "vbj");
    if is_folder { Destination::Folder(output) } else { Destination::File(output) }
}

fn agent_folders() -> Result<Vec<PathBuf>> {
    let (present, absent): (Vec<_>, Vec<_>) = import::agent_folders().into_iter().partition(|folder| folder.is_dir());
    let absent: Vec<_> = absent.iter().map(|folder| folder.to_string_lossy()).collect();
    let cause = format!("no agent's folder was found (looked for {})", absent.join(", "));
    ensure!(!present.is_empty(), UserError::new(cause, "name the files or folders to import"));
    Ok(present)
}

/// Prints what becomes of each file. Of the files in folders, those that need no attention are only counted.
struct Reporter {
    json: bool,
    /// Whether the user expects one journal, so that an empty file is an error too.
    is_one_file: bool,
    bar: ProgressBar,
    exit: Exit,
    imported: u64,
    unchanged: u64,
    failed: u64,
    /// The number of files that were passed over, by what they are.
    passed_over: BTreeMap<&'static str, u64>,
}

impl Reporter {
    fn new(json: bool, is_one_file: bool, bar: ProgressBar) -> Self {
        let passed_over = BTreeMap::new();
        Self { json, is_one_file, bar, exit: Exit::Yes, imported: 0, unchanged: 0, failed: 0, passed_over }
    }

    fn accept(&mut self, imported: &Imported, is_named: bool) -> Result<()> {
        let is_new = imported.outcome == Outcome::Imported;
        self.imported += u64::from(is_new);
        self.unchanged += u64::from(!is_new);
        if self.json {
            self.bar.suspend(|| output::print_report(&imported.journal, imported))?;
        } else if is_new || is_named || !imported.supersedes.is_empty() {
            self.bar.suspend(|| output::print(describe(imported)))?;
        }
        Ok(())
    }

    /// Fails only if nobody reads the output any more.
    fn reject(&mut self, Rejected { path, is_named, error }: Rejected) -> Result<()> {
        if error::to_user_error(&error).kind == ErrorKind::ClosedPipe {
            return Err(error);
        }
        let is_expected = |cause: &&NotImportable| !is_named || **cause == NotImportable::Empty && !self.is_one_file;
        let Some(cause) = error.downcast_ref::<NotImportable>().filter(is_expected) else {
            let error = error.context(format!("cannot import {}", path.display()));
            self.exit = self.exit.max(self.bar.suspend(|| error::report(&error)));
            self.failed += 1;
            return Ok(());
        };
        let kind = match cause {
            NotImportable::Empty => "empty",
            NotImportable::OtherTool(_) => "of another tool",
            NotImportable::FolderLink => "linking to a folder",
            NotImportable::Unlike(_) | NotImportable::Unknown => "of no known format",
        };
        *self.passed_over.entry(kind).or_default() += 1;
        if self.json {
            let report = json!({"outcome": "skipped", "file": path.to_string_lossy(), "cause": cause.to_string()});
            self.bar.suspend(|| output::print_json(&report))?;
        } else if is_named {
            self.bar.suspend(|| output::print(format!("{}\n  {cause}", output::headline("skipped", &path))))?;
        }
        Ok(())
    }

    fn totals(&self) -> String {
        let mut sentences = vec![format!("Imported {}.", count(self.imported, "session"))];
        if self.unchanged > 0 {
            sentences.push(format!("The home already had {}.", count(self.unchanged, "session")));
        }
        if !self.passed_over.is_empty() {
            let kinds: Vec<_> = self.passed_over.iter().map(|(kind, number)| format!("{number} {kind}")).collect();
            sentences.push(format!(
                "Skipped {}: {}.",
                count(self.passed_over.values().sum(), "file"),
                kinds.join(", ")
            ));
        }
        if self.failed > 0 {
            sentences.push(format!("Could not import {}.", count(self.failed, "file")));
        }
        sentences.join(" ")
    }
}

fn describe(imported: &Imported) -> String {
    let verdict = if imported.outcome == Outcome::Imported { "imported" } else { "unchanged" };
    let mut source = format!("from {}, {}", inert_line(&imported.file), imported.format.description());
    let counts = &imported.counts;
    source += &format!(" with {}", count(counts.records, "record"));
    if !imported.subagent_files.is_empty() {
        source += &format!(", including {}", count(imported.subagent_files.len() as u64, "subagent file"));
    }
    let mut lines = vec![output::headline(verdict, &imported.journal), format!("session {}", imported.session), source];
    if counts.unrecognised > 0 {
        let mut types: Vec<_> = counts.unrecognised_types.iter().collect();
        types.sort_by_key(|(_, number)| std::cmp::Reverse(**number));
        let shown = types.iter().take(SHOWN_TYPES).map(|(kind, number)| format!("{number} {}", inert_line(kind)));
        let shown: Vec<_> = shown.chain((types.len() > SHOWN_TYPES).then(|| "…".into())).collect();
        lines.push(format!("{} unrecognised and kept unchanged: {}", counts.unrecognised, shown.join(", ")));
    }
    lines.extend(imported.left_out.iter().map(|(what, number)| format!("left out {what}: {number}")));
    lines.extend(imported.supersedes.iter().map(|session| format!("supersedes session {session}, which is retired")));
    lines.extend(imported.kept.iter().map(|kept| format!("the earlier import {} stays: {}", kept.session, kept.cause)));
    lines.join("\n  ")
}
