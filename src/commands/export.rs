use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use verbatim_archive::export::html;
use verbatim_archive::export::otlp::{self, Collector};
use verbatim_format::text::count;
use verbatim_format::{Home, Verdict, os};
use verbatim_inspect::redact::SecretMasker;
use verbatim_recorder::Spec;

use super::{audit, verify};
use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::{error, files, journals, output, secrets};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// An incident report in one file
    Html,
    /// An OpenTelemetry trace, as OTLP JSON
    Otlp,
}

/// Write a session as an incident report or as an OpenTelemetry trace
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  verbatim export last -o report.html
  verbatim export last --to otlp -o trace.json
  verbatim export last --endpoint http://localhost:4318")]
pub struct Arguments {
    #[arg(value_name = "JOURNAL")]
    journal: PathBuf,
    /// What to write. An output that ends in .html, or an endpoint, implies it
    #[arg(long, value_name = "FORMAT")]
    to: Option<Format>,
    /// Write to this file instead of stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Send the trace to this OTLP/HTTP collector, with the headers in OTEL_EXPORTER_OTLP_HEADERS
    #[arg(long, value_name = "URL", conflicts_with = "output")]
    endpoint: Option<String>,
    /// Put messages, tool arguments and results in the trace
    #[arg(long)]
    full: bool,
    /// Do not mask what looks like a key, token or password
    #[arg(long)]
    keep_secrets: bool,
    /// In the report, judge the session against this spec's grants instead of its own
    #[arg(long)]
    spec: Option<PathBuf>,
    #[command(flatten)]
    trust: TrustArguments,
}

impl Arguments {
    fn format(&self) -> Result<Format> {
        let names_page = self.output.as_ref().is_some_and(|path| path.extension() == Some("html".as_ref()));
        let implied = names_page.then_some(Format::Html).or(self.endpoint.as_ref().map(|_| Format::Otlp));
        self.to.or(implied).context("choose a format with --to html or --to otlp")
    }
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let is_html = arguments.format()? == Format::Html;
    ensure!(!is_html || (arguments.endpoint.is_none() && !arguments.full), "--endpoint and --full go with --to otlp");
    ensure!(
        !is_html || arguments.output.is_some() || !io::stdout().is_terminal(),
        "name a file for the report, as in -o report.html"
    );
    ensure!(is_html || arguments.spec.is_none(), "--spec goes with --to html");
    let grants = arguments.spec.as_deref().map(Spec::load).transpose()?.map(|spec| spec.grants());
    let collector = arguments.endpoint.as_deref().map(Collector::new).transpose()?;
    let home = Home::from_environment()?;
    let trust = arguments.trust.trust(&home)?;
    let path = home.find_journal(&arguments.journal)?;
    let journal = journals::load(&path)?;
    let report = journal.report(&trust);
    if report.verdict != Verdict::Intact {
        output::note(verify::describe(&path, &report));
    }
    let exit = if report.verdict == Verdict::Broken { Exit::No } else { Exit::Yes };
    if arguments.keep_secrets {
        secrets::warn_of_secrets(&journal)
            .map(drop)
            .or_else(|error| if exit == Exit::No { Ok(()) } else { Err(error) })?;
    }
    let masker = (!arguments.keep_secrets).then(|| secrets::masker(&journal)).transpose()?;
    let masker = masker.as_ref();
    let export = || {
        let mut out = destination(arguments.output.as_deref())?;
        if is_html {
            let spec = arguments.spec.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy());
            let audit = audit::check(&journal, &trust, grants.as_deref());
            writeln!(out, "{}", html::report(&journal, &report, &audit, spec.as_deref(), masker)?)?;
        } else if let Some(collector) = collector {
            let spans = otlp::trace(&journal, &report, arguments.full, masker, |request| collector.send(&request))?;
            output::note(format!("sent {}", count(spans, "span")));
        } else {
            otlp::trace(&journal, &report, arguments.full, masker, |request| Ok(writeln!(out, "{request}")?))?;
        }
        if let Some(masks) = masker.map(SecretMasker::masks).filter(|masks| *masks > 0) {
            output::note(format!("masked likely secrets in {}; --keep-secrets keeps them", count(masks, "place")));
        }
        anyhow::Ok(())
    };
    Ok(export()
        .with_context(|| format!("cannot export {}", path.display()))
        .map_or_else(|error| exit.max(error::report(&error)), |()| exit))
}

/// Opens the file to write, or stdout. Only its owner can read a new file, and an earlier export is replaced.
fn destination(path: Option<&Path>) -> Result<Box<dyn Write>> {
    let Some(path) = path else { return Ok(Box::new(io::stdout())) };
    files::check_replaceable(path)?;
    let file = if path.exists() { File::create(path) } else { os::create_private_file(path) };
    Ok(Box::new(file.with_context(|| format!("cannot write {}", path.display()))?))
}
