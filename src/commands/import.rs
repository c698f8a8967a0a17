use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use verbatim_archive::import::{self, Imported};
use verbatim_format::text::{count, inert_line};
use verbatim_format::{Home, UserError};

use crate::exit::Exit;
use crate::{error, output};

const SHOWN_TYPES: usize = 6;

/// Make journals of Claude Code transcripts, Codex rollouts and VCR.py cassettes
#[derive(clap::Args)]
#[command(after_help = "\
The format is told from the content. Such a journal proves only that nothing has changed since the import.

Example: verbatim import ~/.claude/projects/*/*.jsonl")]
pub struct Arguments {
    /// Each becomes one session
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write the journal here instead of in the home
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print one JSON object a file
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let Arguments { files, output: journal, json } = arguments;
    ensure!(
        journal.is_none() || files.len() == 1,
        UserError::new("-o names one journal", "import one file, or leave -o out")
    );
    let home = Home::from_environment()?;
    let mut exit = Exit::Yes;
    for file in &files {
        let progress = output::byte_progress("Importing", file.metadata().map_or(0, |metadata| metadata.len()));
        let imported = import::import(&home, file, journal.as_deref(), |done| progress.set_position(done));
        drop(progress);
        match imported.with_context(|| format!("cannot import {}", file.display())) {
            Ok(imported) if json => output::print_report(&imported.journal, &imported)?,
            Ok(imported) => output::print(describe(file, &imported))?,
            Err(error) => exit = exit.max(error::report(&error)),
        }
    }
    Ok(exit)
}

fn describe(file: &Path, imported: &Imported) -> String {
    let counts = &imported.counts;
    let file = file.to_string_lossy();
    let mut lines = vec![
        output::headline("imported", &imported.journal),
        format!("session {}", imported.session),
        format!(
            "from {}, {} with {}",
            inert_line(&file),
            imported.format.description(),
            count(counts.records, "record")
        ),
    ];
    if counts.unrecognised > 0 {
        let mut types: Vec<_> = counts.unrecognised_types.iter().collect();
        types.sort_by_key(|(_, number)| std::cmp::Reverse(**number));
        let shown = types.iter().take(SHOWN_TYPES).map(|(kind, number)| format!("{number} {}", inert_line(kind)));
        let shown: Vec<_> = shown.chain((types.len() > SHOWN_TYPES).then(|| "…".into())).collect();
        lines.push(format!("{} unrecognised and kept unchanged: {}", counts.unrecognised, shown.join(", ")));
    }
    lines.join("\n  ")
}
